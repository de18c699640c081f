import json
import re

import pytest

import locant
from locant.benchmarking import records
from locant.benchmarking.launch import Benchmark
from locant.benchmarking.recording import record
from locant.sweeps.launch import Launch
from tests.benchmarking.support import first, made_up, revised

LEAKY = """
import locant

@locant.register("leaky")
class Leaky(locant.PositionScheme):
    def embed(self, x, positions):
        return x + x.mean(axis=1, keepdims=True)
"""


@pytest.mark.parametrize(
    "words, cause",
    [
        (["rotery"], "Did you mean 'rotary'"),
        (["none", "--tasks", "frist"], "Did you mean 'first'"),
        (["none", "--tasks", "short"], "no unseen lengths"),
        (["none", "--seeds", "0"], "seeds must be"),
        (["none", "--config.data.test=toy:test"], "sets data.test itself"),
        (["none", "--config.model.decoder_positions=t5"], "sets model.decoder_positions itself"),
        (["none", "--config.train.learning_rate=0.1"], "tuning chooses it"),
        (["coupling"], "in the task first, .*coupling"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(words, cause, suite, command, tmp_path):
    locant.register_generator("short", seen=[4])(first)
    status, out, err = command("benchmark", *words, "--workdir", tmp_path / "card")
    assert (status, out) == (2, "") and re.search(cause, err), err
    assert not (tmp_path / "card").exists()


def test_a_folder_of_other_files_is_refused(suite, command, tmp_path):
    (tmp_path / "report.html").touch()
    status, _, err = command("benchmark", "none", "--workdir", tmp_path)
    assert status == 2 and "holds other files" in err


@pytest.mark.slow
def test_a_scheme_that_fails_its_check_is_not_trained(suite, scratch_registry, command, tmp_path):
    (plugin := tmp_path / "leaky.py").write_text(LEAKY)
    flags = "--plugin", plugin, "--workdir", tmp_path / "card"
    status, _, err = command("benchmark", "leaky", *flags)
    assert status == 1 and "leaky breaks causality" in err and "nothing was trained" in err
    assert not (tmp_path / "card").exists()


@pytest.mark.slow
def test_recording_trains_only_what_lacks_seeds_and_keeps_the_rest(suite, checked, tmp_path):
    suite, folder = revised(suite, learning_rates=()), suite.generated.records
    old = {
        name: made_up(suite.task(name, {}), 1, 1, seeds=n)
        for name, n in (("first", 2), ("again", 1))
    }
    records.save(folder, "none", old)
    record(suite, ["none"], tmp_path / "work", seeds=2)
    new = records.load(folder)["none"]
    assert new["first"].to_json() | {"steps": ()} == old["first"].to_json()
    assert new["again"].steps == [60, 60]


@pytest.mark.slow
def test_a_scheme_is_set_among_recorded_baselines(suite, checked, command, tmp_path, monkeypatch):
    def benchmark(folder, *words):
        flags = "--tasks", "first", "--workdir", tmp_path / folder, "--json"
        status, out, err = command("benchmark", *words, *flags)
        assert status == 0, err
        return json.loads(out)

    one_task = {"first": suite.tasks["first"]}
    records.save(
        suite.generated.records,
        "learned",
        {"first": made_up(suite.task("first", {}), 1, 1, seeds=3)},
    )
    record(suite._replace(tasks=one_task), ["learned"], tmp_path / "recording")
    record(suite._replace(tasks=one_task), ["learned"], tmp_path / "unused")
    assert checked == ["learned"] and not (tmp_path / "unused").exists()

    twin = "learned(max_length=512)"
    card = benchmark("card", twin, "--config.seed=5")
    ours, recorded = (card["tasks"]["first"][name] for name in (twin, "learned"))
    assert (ours["seeds"], recorded["seeds"], card["changes"]) == ([*range(5, 10)], [*range(5)], {})
    assert recorded["recorded"] and not ours["recorded"] and not ours["against"]["learned"]["shown"]
    assert ours["step_seconds"] > 0 and recorded["step_seconds"] is None
    assert ours["flops_ratio"] == recorded["flops_ratio"] == 1
    assert ours["seen"] > 80 and ours["learning_rate"] == 2e-2
    results = sorted((tmp_path / "card/sweeps/first/runs").glob("*/seed-*/results.json"))
    for path, *scores in zip(results, ours["seen_by_seed"], ours["unseen_by_seed"], strict=True):
        rows = json.loads(path.read_text())["test"]["by_source_length"]
        for score, band in zip(scores, (rows[:2], rows[2:]), strict=True):
            assert score == pytest.approx(sum(x["exact_match"] * x["examples"] for x in band) / 50)

    # Nothing is left to check, train or submit.
    monkeypatch.setattr(Launch, "submit", None)
    times = [path.stat().st_mtime for path in results]
    assert benchmark("card", twin, "--config.seed=5", "--slurm") == card
    assert checked == ["learned", twin] and times == [path.stat().st_mtime for path in results]

    flags = "--tasks", "first", "--workdir", tmp_path / "card", "--config.train.steps=61"
    status, _, err = command("benchmark", twin, *flags)
    assert status == 2 and "was begun with train.steps=60, not 61" in err

    longer = benchmark("longer", twin, "--seeds", 1, "--config.train.steps=61")
    assert list(longer["tasks"]["first"]) == [twin] and longer["changes"] == {"train.steps": "61"}
    assert "no record of learned" in longer["notes"][0]

    # A run that diverged counts, and one that is missing leaves no score.
    results[0].write_text('{"status": "diverged", "cause": ""}')
    again = Benchmark(suite, [twin], tmp_path / "card", tasks=["first"], overrides={"seed": 5})
    assert again.scorecard().mean[twin].seen.scores.tolist() == [0, *ours["seen_by_seed"][1:]]
    results[0].unlink()
    assert again.scorecard().failures


def test_fresh_baselines_are_submitted_beside_the_scheme(
    suite, checked, command, tmp_path, monkeypatch
):
    def submit(launch, options, jobs):
        submitted[launch.sweep.path.name] = {variant for variant, _, _ in launch.keys}, options

    submitted = {}
    monkeypatch.setattr(Launch, "submit", submit)
    flags = "--fresh-baselines", "--slurm", "gpus=1", "--workdir", tmp_path / "card"
    status, out, err = command("benchmark", "alibi", *flags)
    assert (status, out, checked) == (0, "", ["alibi"]) and "run the same command" in err
    assert submitted == dict.fromkeys(suite.tasks, ({"alibi", "none", "learned"}, {"gpus": "1"}))

    monkeypatch.setattr("locant.benchmarking.suite.STANDARD", revised(suite, version=2))
    status, _, err = command("benchmark", "alibi", *flags)
    assert status == 2 and "holds runs of suite 1" in err
