import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from locant.metrics.metric import References
from locant.metrics.translation import METRICS, score

WORDS = [
    "a",
    "b",
    "c.",
    "1",
    "2,5",
    "1-",
    ".",
    ",x",
    "&quot;",
    "<skipped>",
    "ü",
    "\t",
    "\xa0",
    "中",
]
LINES = st.lists(st.sampled_from([*WORDS, " ", " ", " "]), max_size=14).map("".join)


@given(
    st.lists(st.tuples(LINES, LINES, LINES), min_size=1, max_size=6), st.sampled_from(["de", "zh"])
)
def test_summed_counts_give_sacrebleus_scores(rows, language):
    hypotheses, *texts = zip(*rows, strict=True)
    expected, references = score(hypotheses, texts, language), References(tuple(texts), language)
    for name, metric in METRICS.items():
        if name not in expected and "中中中" in repr(texts):
            continue  # a paper's BLEU refuses text without spaces
        ours = metric.score(metric.counts(hypotheses, references).sum(axis=0))
        theirs = expected if name in expected else score(hypotheses, texts, language, name)
        assert ours == pytest.approx(theirs[name], abs=1e-9)
    assert METRICS["bleu"].signature(references) == expected["signature"]


def test_exact_match_ignores_only_spacing():
    hypotheses = ["I_JUMP  I_RUN", "i_jump", "I_RUN", "I_RUN I_RUN"]
    references = [["I_JUMP I_RUN", "I_JUMP", "I_WALK", "I_RUN"], ["", "", "I_RUN", ""]]
    assert score(hypotheses, references, "")["exact_match"] == 50


@pytest.mark.parametrize("system", ["Facebook-AI", "ICL", "Online-W", "UEdin"])
@pytest.mark.parametrize(("name", "letters"), [("A", "A"), ("all", "ACD")])
def test_the_wmt21_organisers_scores(real_data, command, system, name, letters):
    folder = real_data("wmt21")
    with (folder / "automatic-scores.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["pair"] == "en-de"]
    published = {row["metric"]: float(row["score"]) for row in rows if row["system"] == system}
    output = folder / f"newstest2021.en-de.hyp.{system}.de"
    references = [folder / f"newstest2021.en-de.ref.{letter}.de" for letter in letters]
    ours = json.loads(command("score", output, "--reference", *references, "--json")[1])
    for metric in ("bleu", "chrf"):
        assert ours[metric] == pytest.approx(published[f"{metric}-{name}"], abs=1e-6)
