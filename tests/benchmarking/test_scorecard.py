import csv
import json

import numpy as np
import pytest

from locant.benchmarking import records
from locant.benchmarking.figures import by_length
from locant.benchmarking.scorecard import Scorecard
from locant.benchmarking.writing import by_multiple, summary, write_scorecard
from locant.errors import InputError
from tests.benchmarking.support import made_up, revised


def on_all(tasks, unseen, seed=0, **options):
    return {
        t.name: made_up(t, 1, unseen, seed=2 * seed + i, **options) for i, t in enumerate(tasks)
    }


def card_of(suite, tasks, trained, recorded=None):
    return Scorecard(suite, tasks, list(trained), trained, recorded or {}, {})


def test_a_record_is_stored_exactly(suite, tasks):
    records.save(suite.generated.records, "shaw(clip=4)", stored := on_all(tasks, 0.5))
    np.testing.assert_equal(records.load(suite.generated.records), {"shaw(clip=4)": stored})
    (suite.generated.records / "other.json").write_text('{"scheme": "t5", "tasks": {"first": {}}}')
    with pytest.raises(InputError, match=r"other\.json is not the record"):
        records.load(suite.generated.records)


def test_a_rank_is_as_narrow_as_the_differences_that_are_shown(suite, tasks):
    recorded = {"low": on_all(tasks, 0.15, 1), "high": on_all(tasks, 0.85, 2)}
    recorded["twin"] = on_all(tasks, 0.5, 3)
    card = card_of(suite, tasks, trained := {"new": on_all(tasks, 0.5, 4)}, recorded)
    found = card.to_json()
    intervals = {name: each["rank_interval"] for name, each in found["mean"].items()}
    assert intervals == {"high": [1, 1], "new": [2, 3], "twin": [2, 3], "low": [4, 4]}
    assert sorted(each["rank"] for each in found["mean"].values()) == [1, 2, 3, 4]
    assert "It is shown to be better than low, and worse than high." in card.findings()[0]
    ours, rights = (
        found["tasks"]["first"]["new"],
        [x.counts[:, 50:, 0] for x in trained["new"].values()],
    )
    assert (ours["seen"], ours["recorded"]) == (100, False)
    assert ours["unseen"] == pytest.approx(100 * rights[0].mean())
    assert found["mean"]["new"]["unseen"] == pytest.approx(100 * np.mean(rights))
    assert not any("recorded baselines" in note for note in card.notes())


def test_one_seed_shows_no_difference(suite, tasks):
    card = card_of(suite, tasks, {"new": on_all(tasks, 0.8, seeds=1)}, {"low": on_all(tasks, 0.1)})
    assert card.mean["new"].ranking.interval == (1, 2)
    assert any("one seed" in note for note in card.notes())


def test_a_lead_that_the_exact_test_cannot_show_names_the_seeds_that_can(suite, tasks):
    recorded = {f"weak {i}": on_all(tasks, 0.02, i) for i in range(14)}

    def card(seeds):
        return card_of(suite, tasks, {"new": on_all(tasks, 1, seeds=seeds)}, recorded)

    assert "may take --seeds 8." in card(3).notes()[-1]
    assert [card(n).mean["new"].ranking.interval for n in (7, 8)] == [(1, 15), (1, 1)]
    assert not any("--seeds" in note for note in card(8).notes())


def test_a_scheme_is_seldom_called_different_from_itself(suite, tasks):
    def is_shown(trial):
        ours, again = (on_all(tasks, 0.5, 2 * trial + i, spread=0.15) for i in range(2))
        card = card_of(suite, tasks, {"ours": ours}, {"again": again})
        return card.mean["ours"].ranking.interval != (1, 2)

    assert sum(map(is_shown, range(200))) <= 17  # 5% is 10, with a deviation of 3


def test_records_of_another_recipe_are_not_mixed_in(suite, tasks):
    older = [revised(suite, version=0).task(name, {}) for name in suite.tasks]
    recorded = {"old": on_all(older, 0.5), "half": on_all([tasks[0], older[1]], 0.5)}
    card = card_of(suite, tasks, {"new": on_all(tasks, 0.5)}, recorded | {"new": on_all(tasks, 0)})
    assert {name: list(column) for name, column in card.columns.items()} == {
        "first": ["new", "half"],
        "again": ["new"],
    }
    assert list(card.mean) == ["new"] and card.mean["new"].unseen.mean > 30
    notes = " ".join(card.notes())
    assert "no record of old on first and again" in notes and "no record of half on again" in notes


def test_the_notes_say_what_is_missing(suite, tasks):
    weak = {"first": made_up(tasks[0], 0.5, 0)._replace(diverged=1)}
    notes = " ".join(card_of(suite, tasks, {"new": weak}).notes())
    for part in ("no score on again", "no recorded baselines", "diverged in 1 run,", "under 95"):
        assert part in notes


def test_a_task_that_was_not_learned_gives_no_evidence_about_length(suite, tasks):
    slow = {"first": made_up(tasks[0], 1, 0.9), "again": made_up(tasks[1], 0.8, 0)}
    card = card_of(suite, tasks, {"slow": slow, "new": on_all(tasks, 0.5)})
    found = card.to_json()
    assert found["tasks"]["first"]["slow"]["rank_interval"] == [1, 1]
    for column in found["tasks"]["again"], found["mean"]:
        assert (column["slow"]["learned"], column["slow"]["rank"]) == (False, None)
        assert (column["new"]["learned"], column["new"]["against"]) == (True, {})
    assert card.schemes == ["new", "slow"] and "has no rank" in card.findings()[0]
    assert "To rank it on the others: --tasks first." in " ".join(card.notes())
    again, mean, rank = (cell.text for cell in summary(card).rows[1][2:])
    assert again.endswith("/ -") and mean.endswith("/ -") and rank == "not learned"
    stored = [*csv.DictReader(summary(card).csv().splitlines())][1]
    assert (stored["again"], stored["mean"], stored["rank"]) == ("", "", "")
    assert float(stored["again seen"]) == pytest.approx(80, abs=10)
    assert [cell.text for cell in by_multiple(card, tasks[1]).rows[1][2:]] == ["-", "not learned"]
    assert [[x.facts["scheme"] for x in panel.series] for panel in by_length(card).blocks[0]] == [
        ["slow", "new"],
        ["new"],
    ]


@pytest.mark.slow
def test_the_files_follow_the_latest_scorecard(suite, tasks, tmp_path):
    trained = {"<b>": on_all(tasks, 0.5), "failed": {}}
    trained["slow"] = {task.name: made_up(task, 0.5, 0) for task in tasks}
    text = write_scorecard(card_of(suite, tasks, trained, {"t5": on_all(tasks, 0.1)}), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "t5 (recorded)" in text and page.count("<img") == 3 and "<b>" not in page
    assert "not learned" in text and "not learned" in page
    write_scorecard(card_of(suite, tasks, {"slow": trained["slow"]}), tmp_path)
    write_scorecard(card_of(suite, tasks, {"failed": {}}), tmp_path)
    assert not list(tmp_path.glob("tables/differences.*"))
    assert json.loads((tmp_path / "scorecard.json").read_text())["mean"] == {}
