"""A sweep's folder is the whole study, and nothing that changes outside it joins its results."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import locant
from locant.config.load import resolve
from locant.errors import InputError
from locant.plugins.loading import load
from locant.plugins.registry import PLUGINS
from locant.positions.registry import SCHEMES
from locant.runs.identity import can_average
from locant.runs.sweep import SweepFolder
from locant.sweeps.jobs import JobQueue, execute_here
from locant.sweeps.launch import Launch
from locant.sweeps.status import headline, progress_in
from locant.sweeps.workers import Worker
from tests.support.micro import assert_same_state, contents
from tests.sweeps.support import manifest, read, starts, table

RELEASED = Path(__file__).parents[1] / "fixtures/sweep_format_2"
COMMAND = "--config base.py --plugin slope.py --vary model.positions none slope"
pytestmark = pytest.mark.usefixtures("no_figures", "scratch_registry")


@pytest.fixture
def sweep(tmp_path, monkeypatch, command):
    """Runs `locant sweep` beside a study that the second release made with COMMAND."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "project"))
    Path("sweep/results.csv").unlink()  # each test compares a new one with the release's

    def call(words, status=0):
        forget_plugins()
        found, out, errors = command("sweep", *words.split())
        assert found == status, errors
        return errors if status else out

    return call


def forget_plugins():
    """As a new process would."""
    PLUGINS.clear()
    SCHEMES.pop("slope", None)


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new, 1))


def scores(folder):
    columns = "variant", "seed", "status", "steps", "test_chrf", "test_perplexity"
    return [[row[name] for name in columns] for row in table(Path(folder, "results.csv"))]


def test_a_sweep_of_the_second_release_has_no_work_left(sweep, no_training):
    before = contents(Path("sweep/runs")) | contents(Path("sweep/scorings"))
    for words in (COMMAND, "--plugin slope.py", ""):
        sweep(f"{words} --workdir sweep")
        assert scores("sweep") == scores(RELEASED / "sweep")
    assert contents(Path("sweep/runs")) | contents(Path("sweep/scorings")) == before
    assert manifest(Path("sweep"))["format_version"] == 3
    assert not SweepFolder("sweep").read().afterwards


def test_its_weights_score_as_they_did(sweep):
    load("slope.py")
    for run in SweepFolder("sweep").read().runs:
        stored = read(Path("sweep", run.folder, "results.json"))["test"]
        again = locant.evaluate(Path("sweep", run.folder))
        assert again["chrf"] == stored["chrf"]
        assert again["perplexity"] == pytest.approx(stored["perplexity"], rel=1e-5)


@pytest.mark.slow
def test_it_resumes_and_takes_a_seed_without_its_config(sweep):
    Path("base.py").unlink()
    sweep("--plugin slope.py --workdir sweep --seeds 2 --config.train.steps=6")
    assert [row[:4] for row in scores("sweep")] == [
        [label, seed, "finished", "6"] for seed in "01" for label in ("none", "slope")
    ]
    assert [starts(Path(f"sweep/runs/slope/seed-{seed}")) for seed in (0, 1)] == [[0, 4], [0]]
    assert headline(progress_in("sweep")) == "8 finished"


@pytest.mark.slow
def test_a_study_runs_again_after_its_files_are_gone_and_its_folder_has_moved(sweep, tmp_path):
    edit("slope.py", "import locant\n", "import locant\nfrom rates import HALF\n")
    edit("slope.py", "0.5 *", "HALF *")
    Path("rates.py").write_text("HALF = 0.5\n")
    sweep(f"{COMMAND} --baseline slope --metric chrf --workdir first")
    first = shutil.move("first", tmp_path / "moved")
    for name in ("base.py", "slope.py", "rates.py"):
        Path(name).unlink()
    forget_plugins()
    locant.sweep(first, "second")
    assert scores("second") == scores(first)
    assert_same_state(Path("second/runs/slope/seed-0"), first / "runs/slope/seed-0")
    for key in ("baseline", "metric", "comparisons", "plugins", "planned"):
        assert manifest(Path("second"))[key] == manifest(first)[key]
    shutil.rmtree(first)
    assert "To train: 2 of 4" in sweep("--workdir second --seeds 2 --dry-run")


@pytest.mark.slow
def test_it_names_its_data_and_accepts_only_the_same_text_in_a_new_place(sweep, no_training):
    sweep(f"{COMMAND} --workdir sweep")
    Path("data").mkdir()
    for file in list(Path().glob("*.tsv")):
        shutil.move(file, "data")
    errors = sweep("sweep --workdir new", status=2)
    train = read(Path("sweep/runs/none/seed-0/run.json"))["data"]["train"]["sha256"]
    assert all(text in errors for text in ("train.tsv", "other.tsv", train[:12], "--moved"))
    assert "reads nothing at elsewhere" in sweep("sweep --workdir new --moved elsewhere data", 2)

    keys = " ".join(f"--config.data.{split}=data/{split}.tsv" for split in ("train", "dev", "test"))
    for pointer in ("--moved . data", f"{keys} --moved other.tsv data/other.tsv"):
        assert "To train: 2 of 2" in sweep(f"sweep --workdir new --dry-run {pointer}")
        for name in ("train", "test", "other"):
            edit(f"data/{name}.tsv", "some", "every")
            assert "has changed" in sweep(f"sweep --workdir new {pointer}", status=2)
            shutil.copy(RELEASED / f"{name}.tsv", "data")
    assert not Path("new").exists()

    for _ in range(2):  # as when a stopped command is repeated
        sweep("--workdir sweep --moved . data")
    sweep("--workdir sweep")
    assert scores("sweep") == scores(RELEASED / "sweep")
    assert not SweepFolder("sweep").read().afterwards


def test_relative_paths_are_found_from_another_directory(sweep, monkeypatch, tmp_path):
    sweep(f"{COMMAND} --workdir sweep")
    monkeypatch.chdir(tmp_path)
    assert "To train: 2 of 2" in sweep("project/sweep --workdir new --dry-run")


EDITS = {
    "the scheme 'slope'": ("slope.py", "0.5", "0.6"),
    "data.train": ("train.tsv", "some", "every"),
    "data.dev": ("dev.tsv", "old", "brave"),
    "data.test": ("test.tsv", "old", "brave"),
}


@pytest.mark.parametrize("what", EDITS)
def test_a_change_before_a_launch_is_refused(sweep, what):
    edit(*EDITS[what])
    before = contents(Path("sweep"))
    assert f"{what} has changed" in sweep(f"{COMMAND} --config.seed=1 --workdir sweep", status=2)
    assert contents(Path("sweep")) == before


def test_a_new_variant_cannot_give_a_schemes_name_to_other_code(sweep):
    edit(*EDITS["the scheme 'slope'"])
    words = "--config base.py --plugin slope.py --vary model.positions rotary+slope --workdir sweep"
    assert "'slope' has changed" in sweep(words, status=2)
    assert "To train: 1" in sweep(f"{words} --dry-run --config.train.allow_edited_scheme")


def test_code_that_is_restored_after_an_allowed_edit_is_accepted(sweep, no_training):
    edit("slope.py", "0.5", "0.6")
    sweep(f"{COMMAND} --workdir sweep --config.train.allow_edited_scheme")
    assert "'slope' has changed" in sweep(f"{COMMAND} --workdir sweep", status=2)
    edit("slope.py", "0.6", "0.5")
    sweep(f"{COMMAND} --workdir sweep")


def queued():
    """A launch of a second seed that is stored, and whose jobs have not begun."""
    load("slope.py")
    experiment = locant.Experiment(base="base.py", grid={"model.positions": ["slope"]}, seeds=2)
    launch = Launch(experiment, "sweep", {})
    launch.register()
    return launch


@pytest.mark.parametrize("what", EDITS)
def test_a_change_during_a_launch_fails_the_job(sweep, what, no_training):
    launch = queued()
    edit(*EDITS[what])
    load("slope.py")
    JobQueue(launch.sweep, launch.work).run(execute_here)
    assert f"{what} has changed" in launch.sweep.read().runs[-1].error
    assert not Path("sweep/runs/slope/seed-1/run.json").exists()


@pytest.mark.slow
def test_a_worker_reads_only_the_stored_config_and_plug_in(sweep):
    launch = queued()
    edit("slope.py", "0.5", "0.6")
    Path("base.py").unlink()
    with closing(Worker()) as worker:
        JobQueue(launch.sweep, launch.work).run(worker.execute)
    launch.sweep.require_sound_runs()
    assert headline(progress_in("sweep")) == "6 finished"


@pytest.mark.slow
def test_edited_code_scores_nothing_and_restored_code_scores_as_before(sweep, command):
    shutil.copy("other.tsv", "third.tsv")
    edit("third.tsv", "brave", "old")
    edit("slope.py", "0.5", "5.0")
    words = "evaluate", "sweep", "--plugin", "slope.py", "--data", "third.tsv", "--json"
    before = contents(Path("sweep"))
    status, _, errors = command(*words)
    assert status == 2 and "'slope' has changed" in errors and contents(Path("sweep")) == before
    edit("slope.py", "5.0", "0.5")
    scored = json.loads(command(*words)[1])["runs"][1]
    assert (
        scored["perplexity"]
        == locant.evaluate("sweep/runs/slope/seed-0", "third.tsv")["perplexity"]
    )


def test_scores_that_the_second_release_made_with_edited_code_are_made_again(sweep, command):
    folder = Path("sweep", SweepFolder("sweep").read().further_runs[1].folder)
    right = read(folder / "results.json")
    wrong = right | {"test": right["test"] | {"perplexity": 1.0}}
    (folder / "results.json").write_text(json.dumps(wrong))
    record = read(folder / "run.json") | {"user_schemes": {"slope": "edited"}, "fingerprints": {}}
    (folder / "run.json").write_text(json.dumps(record))
    words = "evaluate", "sweep", "--plugin", "slope.py", "--data", "other.tsv", "--json"
    again = json.loads(command(*words)[1])["runs"][1]["perplexity"]
    assert again == pytest.approx(right["test"]["perplexity"], rel=1e-5)


@pytest.mark.slow
def test_a_seed_cannot_start_from_other_weights_than_the_first(micro, run_copy, tmp_path):
    def launch(seeds):
        experiment = locant.Experiment(base=run_copy, variants={"a": {}}, seeds=seeds)
        locant.sweep(experiment, tmp_path / "sweep", overrides={"train.steps": 1})

    launch(seeds=1)
    assert "only this stage" in (tmp_path / "sweep/report.html").read_text()
    config = locant.load_config(micro)
    config.train.steps = 25
    locant.train(config, run_copy)
    with pytest.raises(InputError, match="starting weights have changed"):
        launch(seeds=2)
    with pytest.raises(InputError, match="starting weights have changed"):
        locant.sweep(tmp_path / "sweep", tmp_path / "again")


def test_a_tuned_study_is_tuned_again_in_a_new_folder_and_not_in_its_own(micro, tmp_path, trainer):
    trainer.dev = lambda config: {"bleu": config.train.learning_rate}
    variants = {"a": {}, "b": {"model.heads": 1}}
    fields = {
        "learning_rates": [0.05, 0.1],
        "extend_rates": 1,
        "seeds": 2,
        "comparisons": [("a", "b")],
        "question": "?",
    }
    locant.sweep(locant.Experiment(base=micro, variants=variants, **fields), tmp_path / "first")
    configs = list(trainer.configs)
    locant.sweep(tmp_path / "first", tmp_path / "first")
    assert trainer.configs == configs and len(configs) == 10
    for _ in range(2):
        locant.sweep(tmp_path / "first", tmp_path / "second")
    assert trainer.configs == configs * 2
    assert manifest(tmp_path / "second") == manifest(tmp_path / "first")
    rows = locant.sweep(tmp_path / "first", tmp_path / "third", overrides={"seed": 5})
    assert [(row["seed"], row["learning_rate"]) for row in rows] == [(5, 0.2)] * 2 + [(6, 0.2)] * 2


@pytest.mark.slow
def test_a_sweep_of_the_first_release_takes_a_seed_without_its_config(
    tmp_path, command, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(RELEASED.with_name("sweep_format_1"), tmp_path / "copy"))
    for name in ("train.tsv", "dev.tsv"):
        shutil.copy(RELEASED.with_name("format_1") / name, name)
    Path("base.py").unlink()
    status, _, errors = command("sweep", "--workdir", "sweep", "--seeds", 2)
    assert status == 0, errors
    sweep = SweepFolder("sweep")
    first, _, second, _ = (sweep.folder_of(run).identity() for run in sweep.read().runs)
    assert can_average(first, second)


@pytest.mark.slow
def test_an_external_model_may_move_but_not_be_replaced(sweep):
    shutil.copytree("sweep/runs/none/seed-0", "models/one")
    words = "--vary evaluate.run models/one --config.data.test=test.tsv --workdir first"
    assert "to score" in sweep(f"{words} --dry-run")
    sweep(words)
    Path("models").rename("moved")
    assert "--moved" in sweep("first --workdir second", status=2)
    sweep("first --workdir second --moved models moved")
    assert scores("second")[0][1:] == scores("first")[0][1:]
    locant.train(resolve("moved/one/config.json", {"train.steps": 5}), "moved/one")
    assert "weights have changed" in sweep("first --workdir third --moved models moved", status=2)
