import numpy as np
import pytest

from locant.metrics.translation import bleu, score
from locant.report import figures, tables
from locant.report.caveats import caveats
from locant.report.lengths import ByLength
from locant.report.run_rows import run_rows
from locant.report.study import Study
from tests.support.made_up_sweep import sentences, write_sweep

RATES = {"base": 0.3, "new": 0.2}
REFERENCES = sentences(100, longest=8)


def study_of(folder, changes=None, seeds=2, **manifest):
    return Study(write_sweep(folder, RATES, seeds, REFERENCES, changes, **manifest))


def test_a_sound_study_has_no_caveat(tmp_path):
    assert caveats(study_of(tmp_path)) == []


@pytest.mark.parametrize(
    ("changes", "caveat"),
    [
        ({"target_tokens": 300_000}, "token budget: 0.20 to 0.30 million"),
        ({"vocabulary": "other"}, "differ in their vocabulary"),
        ({"settings": {"decode.beam": 1}}, "differ in their search"),
        ({"dev_curve": (10, 18, 19, 20, 21)}, "still rising at the end for new,"),
        ({"dev_curve": (20,)}, "too few validations to tell if dev BLEU had levelled off for new"),
        (
            {"settings": {"model.decoder_positions": "shaw+learned"}},
            "table of new keeps its random",
        ),
        ({"test": {"cut": 7}}, "Of 400 test translations in all, 14 were cut"),
        ({"test": {"synthetic": True}}, "synthetic"),
        ({"hypotheses": REFERENCES}, "For new, test BLEU is at its floor or its ceiling"),
    ],
)
def test_each_caveat(tmp_path, changes, caveat):
    (found,) = caveats(study_of(tmp_path, {"new": changes}))
    assert caveat in found


def test_caveats_that_take_two_runs(tmp_path):
    same = {"dev": {"sha256": "same"}, "test": {"sha256": "same"}}
    changes = {label: same | {"user_schemes": {"mine": label}} for label in RATES}
    dev_is_test, edited = caveats(study_of(tmp_path, changes))
    assert "The dev set is the test set" in dev_is_test and "mine was edited" in edited


def test_a_mean_never_pools_runs_of_different_lengths(tmp_path):
    study = study_of(tmp_path / "fewer seeds", {("new", 1): {"settings": {"train.steps": 5}}})
    assert study.arms["new"].seeds == "1, 1 with another number of steps"
    study = study_of(tmp_path / "midway", planned={"runs/1/seed-0": {"train.steps": 200_000}})
    assert study.arms["new"].seeds == "1, 1 unfinished"


def test_a_band_of_one_sentence_gets_no_interval(tmp_path):
    study = Study(write_sweep(tmp_path, RATES, 2, [*REFERENCES, "word " * 30]))
    *_, differences = tables.by_length(study, ByLength.of(study, "test"))
    first, *_, last = (cell.text for cell in differences.rows[0][3:])
    assert "±" in first and "±" not in last


def test_figures_tell_long_labels_apart(tmp_path):
    labels = [f"train.learning_rate={rate} model.dropout=0.1" for rate in (0.001, 0.003)]
    study = Study(write_sweep(tmp_path, dict.fromkeys(labels, 0.2), 1, REFERENCES))
    ticks = figures.differences(study).axes[0].get_yticklabels()
    assert [tick.get_text().replace("\n", " ") for tick in ticks] == labels


def test_a_dev_score_that_only_recovers_is_not_rising(tmp_path):
    assert caveats(study_of(tmp_path, {"new": {"dev_curve": (10, 21, 19, 18, 21)}})) == []


def test_edited_translations_are_noticed(tmp_path):
    write_sweep(tmp_path, RATES, 2, REFERENCES)
    (tmp_path / "runs/1/seed-0/translations/test.hypothesis.txt").write_text("x\n" * 100)
    assert "new, seed 0, score 0.00" in caveats(Study(tmp_path))[0]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"references": sentences(100, seed=1)}, "another test set"),
        ({"references": sentences(90)}, "another test set"),
        ({"test": {"signature": "tok:intl"}}, "another metric signature"),
    ],
)
def test_runs_scored_differently_are_not_compared(tmp_path, changes, why):
    study = study_of(tmp_path / "arm", {"new": changes})
    assert study.declared == study.exploratory == [] and not study.winners
    assert f"new is not compared with base: {why}." in caveats(study)
    assert list(ByLength.of(study, "test").samples) == ["base"]

    study = study_of(tmp_path / "seed", {("new", 2): changes}, seeds=3)
    assert study.arms["new"].seeds == f"2, 1 with {why}" and study.samples["new"].seeds == 2


def test_only_the_declared_comparisons_are_corrected(tmp_path):
    rates = RATES | {"third": 0.25, "fourth": 0.3}
    pairs = [["new", "third"], ["third", "base"]]
    study = Study(write_sweep(tmp_path, rates, 2, REFERENCES, comparisons=pairs, metric="chrf"))
    assert [[each.system, each.against] for each in study.declared] == pairs
    assert min(each.p for each in study.declared) == min(
        c.difference.p_apart(2) for c in study.declared
    )
    assert len(study.exploratory) == 4 and all(c.p == c.difference.p for c in study.exploratory)
    outputs = study.arms["new"].runs[0].text("test", "hypothesis")
    chrf = score(outputs, [REFERENCES], "de")["chrf"]
    assert study.samples["new"].scores[0] == pytest.approx(chrf)


def test_bands_hold_each_sentence_once_and_end_at_the_training_limit(tmp_path):
    references = sentences(400)
    halves = [" ".join(line.split()[:10]) for line in references]
    study = Study(write_sweep(tmp_path, RATES, 1, references, {"new": {"hypotheses": halves}}))
    lengths = ByLength.of(study, "test")
    assert (np.sum([band.members for band in lengths.bands], axis=0) == 1).all()
    assert {10, 20} < {band.longest for band in lengths.bands} and lengths.limits == [10]
    for band, sample, ratio in zip(
        lengths.bands, lengths.samples["new"], lengths.ratios["new"][0], strict=True
    ):
        inside = [
            i for i, s in enumerate(references) if band.shortest <= len(s.split()) <= band.longest
        ]
        outputs, wanted = ([text[i] for i in inside] for text in (halves, references))
        assert sample.scores[0] == pytest.approx(bleu(outputs, wanted, "de"))
        assert ratio == pytest.approx(
            len(" ".join(outputs).split()) / len(" ".join(wanted).split())
        )

    coarse = tables.scores(study, ByLength.of(study, "test", fine=False))
    assert coarse.titles[-3:] == ["4-10 words", "11-20 words", "21-24 words"]
    row = run_rows(tmp_path)[1]
    bands = [row[f"test_bleu_{band}"] for band in ("within", "up_to_twice", "over_twice")]
    assert [cell.numbers[""] for cell in coarse.rows[1][-3:]] == bands and bands[
        0
    ] == pytest.approx(100)


def test_the_tuning_table_gives_dev_scores_and_flags_the_edge(tmp_path):
    trials = [
        {"variant": "base", "learning_rate": 0.001, "seed": 9, "folder": "runs/0/seed-0"},
        {"variant": "base", "learning_rate": 0.01, "seed": 9, "folder": "none", "error": "killed"},
    ]
    tuning = {"learning_rates": [0.001, 0.01], "runs": trials, "chosen": {"base": 0.001}}
    study = study_of(tmp_path, tuning=tuning | {"at_edge": ["base"]})
    dev = run_rows(tmp_path)[0]["dev_bleu"]
    assert [c.text for c in tables.tuning(study).rows[0]] == [
        "base",
        f"{dev:.2f}",
        "failed",
        "0.001",
    ]
    assert any("edge of the grid" in caveat for caveat in caveats(study))
    assert study.arms["new"].seeds == "0, 2 unfinished"  # it has no chosen rate yet
