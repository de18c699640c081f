"""A run is known by its config, whatever its label and whoever launches it."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import locant
from locant.config.schema import Config
from locant.errors import InputError
from locant.runs.sweep import SweepFolder, SweepRun
from locant.sweeps import checks
from locant.sweeps.jobs import claim
from tests.support.micro import contents
from tests.sweeps.support import manifest, read, wait_for

FIXTURES = Path(__file__).parents[1] / "fixtures"
ONE, FOUR = {"model.heads": 1}, {"model.heads": 4}


@pytest.fixture
def sweep(micro, tmp_path, trainer):
    def launch(variants, seeds=1, **overrides):
        experiment = locant.Experiment(base=micro, variants=variants, seeds=seeds)
        rows = locant.sweep(experiment, tmp_path, overrides=overrides)
        return {(row["variant"], row["seed"]): row["folder"] for row in rows}

    return launch


def test_a_renamed_variant_keeps_its_runs_and_frees_its_name(sweep, trainer):
    before = sweep({"old": ONE}, seeds=2)
    assert sweep({"new": ONE}) == {("new", seed): before["old", seed] for seed in (0, 1)}
    assert len(trainer.configs) == 2
    assert len(set(sweep({"new": ONE, "old": FOUR}).values())) == 3
    assert [config.model.heads for config in trainer.configs] == [1, 1, 4]


def test_two_labels_share_a_run_until_their_configs_differ(sweep, trainer, capsys):
    shared = sweep({"a": ONE, "b": ONE})
    assert shared["a", 0] == shared["b", 0] and len(trainer.configs) == 1
    assert "'a' and 'b' have the same config" in capsys.readouterr().err
    apart = sweep({"a": ONE | {"train.steps": 30}, "b": ONE})
    assert apart["a", 0] != apart["b", 0] == shared["b", 0]
    assert [config.train.steps for config in trainer.configs] == [20, 30]


def test_more_steps_go_on_in_the_same_folder(sweep, trainer):
    assert sweep({"a": ONE}) == sweep({"a": ONE}, **{"train.steps": 30})
    assert [config.train.steps for config in trainer.configs] == [20, 30]


def test_data_is_read_once_a_variant_but_checked_for_every_run(sweep, tmp_path, monkeypatch):
    folders, calls = sweep({"a": ONE, "b": FOUR}, seeds=3), []
    real = checks.build_task
    monkeypatch.setattr(checks, "build_task", lambda *given: calls.append(1) or real(*given))
    sweep({"a": ONE, "b": FOUR}, seeds=3)
    assert len(calls) == 2

    last = tmp_path / folders["b", 2] / "run.json"
    last.write_text(last.read_text().replace(read(last)["data"]["train"]["sha256"], "other"))
    with pytest.raises(InputError, match=r"data\.train has changed"):
        sweep({"a": ONE, "b": FOUR}, seeds=3)


def test_two_launchers_share_the_work(sweep, trainer, tmp_path):
    # Each run waits for a partner, so the launchers get through only by training side by side.
    partner = threading.Barrier(2, timeout=300)

    def fails(config):
        partner.wait()
        return config.model.heads == 4 and config.seed == 1

    trainer.fails = fails
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(sweep, {"a": ONE, "b": FOUR}, seeds=2)
        second = threads.submit(sweep, {"a": ONE, "b": FOUR}, seeds=2)
    assert first.result() == second.result()
    assert len(trainer.configs) == len(set(trainer.configs)) == 4
    assert ["error" in entry for entry in manifest(tmp_path)["runs"]] == [False] * 3 + [True]


def test_a_launcher_takes_over_a_run_that_another_lets_go(sweep, trainer, tmp_path):
    SweepFolder(tmp_path).update(lambda record: record)
    with ThreadPoolExecutor(1) as thread:
        with claim(tmp_path / "runs/a/seed-0"):
            launcher = thread.submit(sweep, {"a": ONE}, seeds=2)
            wait_for(lambda: trainer.configs or launcher.done())
        launcher.result()
    assert [config.seed for config in trainer.configs] == [1, 0]


def test_no_edit_of_the_manifest_is_lost(tmp_path):
    def add(seed):
        config = Config(seed=seed)
        run = SweepRun(variant="a", kind="final", config=config, training=config)
        run = replace(run, folder=str(seed), weights=str(seed))
        SweepFolder(tmp_path).update(lambda record: replace(record, runs=(*record.runs, run)))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(16)))
    assert sorted(entry["seed"] for entry in manifest(tmp_path)["runs"]) == list(range(16))


def test_a_sweep_of_the_first_release_opens_and_grows(tmp_path, monkeypatch, trainer, command):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "sweep_format_1", tmp_path / "copy"))
    for name in ("train.tsv", "dev.tsv"):
        shutil.copy(FIXTURES / "format_1" / name, name)
    stored = SweepFolder.open("sweep").read()
    assert (stored.baseline, stored.metric) == ("none", "bleu")
    assert stored.comparisons == (("shaw(clip=2)", "none"),)
    assert "2 finished." in command("status", "sweep")[1]

    before = contents(Path("sweep/runs"))
    variants = {name: {"model.positions": name} for name in ("none", "learned")}
    variants["renamed"] = {"model.positions": "shaw(clip=2)"}
    experiment = locant.Experiment(base="base.py", variants=variants)
    rows = locant.sweep(experiment, "sweep", overrides={"data.test": "dev.tsv"})
    assert [row["variant"] for row in rows] == ["none", "renamed", "learned"]
    assert [config.model.positions for config in trainer.configs] == ["learned"]
    assert before.items() <= contents(Path("sweep/runs")).items()


def test_a_new_label_with_more_steps_goes_on_in_the_same_folder(sweep, trainer):
    before = sweep({"old": ONE})
    assert sweep({"new": ONE}, **{"train.steps": 30}) == {("new", 0): before["old", 0]}


def test_a_new_variant_keeps_the_sweeps_metric(micro, tmp_path, trainer, command):
    sweep = "sweep", "--config", micro, "--workdir", tmp_path, "--vary", "model.heads"
    command(*sweep, 1, "--metric", "chrf")
    command(*sweep, 1, 4)
    assert manifest(tmp_path)["metric"] == "chrf" and "afterwards" not in manifest(tmp_path)
    command(*sweep, 1, 4, "--metric", "bleu", "--baseline", "model.heads=4")
    assert manifest(tmp_path)["afterwards"] == [
        "the metric was changed from chrf to bleu",
        "the baseline was changed from model.heads=1 to model.heads=4",
    ]
