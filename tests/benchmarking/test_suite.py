import runpy
from pathlib import Path

import pytest

import locant
from locant.benchmarking import records
from locant.benchmarking.recording import recorded_scorecard
from locant.benchmarking.suite import STANDARD
from locant.config.keys import freeze
from locant.tasks.model_checks import check_model
from tests.benchmarking.support import first, revised


def test_the_recipe_holds_all_that_moves_a_score_and_nothing_else(suite):
    def recipe(of=suite, **changes):
        return of.task("first", {k.replace("__", "."): x for k, x in changes.items()}).recipe

    assert recipe() == recipe(seed=7) == recipe(train__log_every=3) == recipe(train__steps="60")
    others = [recipe(), recipe(train__steps=61), recipe(model__dropout=0.1)]
    others += [recipe(revised(suite, version=2)), recipe(revised(suite, learning_rates=(1, 2)))]
    locant.register_generator(
        "first", seen=[3, 4], unseen=[5, 6], training_examples=401, held_out_examples=50
    )(first)
    assert len({*others, recipe()}) == 6


def test_a_row_grows_to_hold_a_generators_longest_example(suite):
    locant.register_generator("long", seen=[3, 40], unseen=[50], training_examples=50)(first)
    task = suite.task("long", {})
    assert (task.config.data.max_length, task.config.batch_rows) == (43, 16)
    assert set(task.lengths[task.unseen]) == {50} and task.unseen.sum() == 500


@pytest.mark.slow
def test_the_standard_suite_fits_its_baselines_and_its_records():
    tasks = [STANDARD.task(name, {}) for name in STANDARD.tasks]
    assert {round(task.config.train.batch_tokens, -2) for task in tasks} == {500}
    for scheme in STANDARD.generated.baselines:
        check_model(freeze(tasks[0].config, {"model.positions": scheme}))
    recorded = records.comparable(records.load(STANDARD.generated.records), tasks)
    complete = {scheme for scheme, by_task in recorded.items() if len(by_task) == len(tasks)}
    assert complete == set(STANDARD.generated.baselines), "run python scripts/record_baselines.py"


def test_every_baseline_on_the_books_is_recorded():
    task = STANDARD.task("books", {})
    recorded = records.comparable(records.recorded_for([task]), [task])
    assert set(recorded) == set(task.protocol.baselines), "run python scripts/record_baselines.py"
    assert len({each["books"].test_tokens for each in recorded.values()}) == 1


@pytest.mark.slow
def test_the_manuals_scorecards_are_those_of_the_records():
    def cells(line):
        return [float(x) if x[:1].isdigit() else x for x in line.split(",")]

    scripts = Path(__file__).parents[2] / "scripts"
    usual, doubled = (
        runpy.run_path(f"{scripts}/{x}.py") for x in ("record_baselines", "double_budget")
    )
    tables = usual["tables"](recorded_scorecard(STANDARD))
    for name, fresh in (tables | {"doubled_budget/results.csv": doubled["table"]()}).items():
        published = (usual["RESULTS"] / name).read_text("utf-8")
        for ours, theirs in zip(fresh.splitlines()[1:], published.splitlines()[1:], strict=True):
            assert cells(ours) == pytest.approx(cells(theirs))


def test_lengths_are_grouped_by_multiples_of_the_longest_seen_one(suite):
    locant.register_generator("far", seen=[5, 10], unseen=[11, 15, 16, 41, 170])(first)
    task = suite.task("far", {})
    found = {multiple: set(task.lengths[band]) for multiple, band in task.multiples.items()}
    assert found == {1: {5, 10}, 1.5: {11, 15}, 2: {16}, 8: {41}, 17: {170}}
