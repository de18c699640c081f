"""A paper's figures beside ours."""

import csv
from dataclasses import replace

import pytest

import locant

EXPERIMENT = """
import dataclasses, locant

def get_experiment():
    raise SystemExit("the whole one was asked for")

def get_scaled_down():
    return locant.Experiment(
        base={base!r},
        variants={{"a": {{}}, "b": {{"train.learning_rate": 0.02}}}},
        metric="compound_split_bleu",
        published={{"a": {{"compound_split_bleu": 25.8, "parameters": 65e6, "perplexity": 4.92}}}},
        published_in="Table 3",
    )
"""


@pytest.mark.slow
def test_the_report_shows_both_and_says_that_ours_is_scaled_down(micro, tmp_path, command):
    (file := tmp_path / "paper.py").write_text(EXPERIMENT.format(base=str(micro)))
    flags = "--scaled-down", "--config.train.steps=10", "--config.train.log_every=5"
    status, out, _ = command("sweep", file, *flags, "--workdir", folder := tmp_path / "sweep")
    assert status == 0 and "The launch changed train.steps, so" in out
    with (folder / "results.csv").open() as results:
        ours = next(csv.DictReader(results))
    assert "test_compound_split_bleu" in ours
    table = (folder / "tables/published.md").read_text()
    a, b = (
        [cell.strip() for cell in line.split("|")]
        for line in table.splitlines()
        if "| 1 " in line or " 1 |" in line
    )
    assert a[3::2][:3] == ["25.8", "65", "4.92"] and b[3] == "-"
    assert a[8] == f"{float(ours['test_perplexity']):.2f}"
    assert "Scaled down" in (folder / "tables/scores.tex").read_text()
    page = (folder / "report.html").read_text()
    assert "Scaled down: " in page and "scaled down" in page.partition("Models were trained")[2]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"published_in": ""}, "published_in"),
        ({"published": {"c": {"bleu": 1}}}, "unknown variant"),
        ({"published": {"a": {"blue": 1}}}, "bleu"),
        ({"published": {"a": 25.8}}, "must be a dict"),
    ],
)
def test_figures_that_fit_no_row_are_refused(micro, tmp_path, changes, cause):
    figures = {"published": {"a": {"bleu": 1}}, "published_in": "a paper"}
    experiment = locant.Experiment(base=micro, variants={"a": {}}, **figures)
    with pytest.raises(locant.LocantError, match=cause):
        locant.sweep(replace(experiment, **changes), tmp_path / "sweep")
