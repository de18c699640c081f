"""--dry-run and status."""

import json
import os
import re
import subprocess
import sys

import jax
import pytest

import locant
from locant.config.load import resolve
from locant.data.packing import Cursor
from locant.models.flops import step_flops
from locant.runs.folder import RunFolder
from locant.sweeps.dry_run import dry_run
from locant.sweeps.jobs import claim
from locant.sweeps.launch import Launch
from locant.sweeps.status import Progress, seconds_left
from locant.training.start import checked_task
from tests.support.micro import contents
from tests.sweeps.support import read


@pytest.mark.slow
def test_a_dry_run_foretells_a_real_one_and_opens_no_device(micro, finished_run, tmp_path):
    words = "sweep", "--config", micro, "--seeds", "2", "--workdir", tmp_path / "s", "--dry-run"
    output = subprocess.check_output(
        [sys.executable, "-m", "locant", *words],
        env=os.environ | {"JAX_PLATFORMS": "absent"},
        text=True,
    )
    results = read(finished_run / "results.json")
    assert output.splitlines()[2].split()[:7] == [
        *["base", "seed", "0", "to", "train"],
        *(f"{results[key]:,}" for key in ("parameters", "target_tokens")),
    ]
    assert "2 of 2 runs" in output and not (tmp_path / "s").exists()


@pytest.mark.parametrize("own", [{"d_ff": 768, "d_k": 96}, {"architecture": "conv"}])
def test_flops_against_xla(micro, tmp_path, own):
    model = {"positions": "none", "d_model": 512, "decoder_layers": 2} | own
    config = resolve(micro, {"model": model})
    task = checked_task(config, RunFolder(tmp_path))
    params = jax.eval_shape(task.objective.init, jax.random.key(0))
    gradient = jax.jit(jax.grad(task.objective.loss, has_aux=True))
    counted = gradient.lower(params, next(task.batches(Cursor()))[0]).cost_analysis()["flops"]
    # XLA also counts norms, softmaxes and sums, which are small beside products of this width.
    assert 1 <= counted / step_flops(config, len(task.data.vocabulary)) < 1.02


def test_an_lstms_flops_are_six_for_each_weight_and_slot_beside_its_attention(micro, tmp_path):
    """XLA counts a loop's body once, so it is no reference here."""
    model = {"architecture": "lstm", "positions": "none", "d_lstm": 24, "encoder_layers": 2}
    config = resolve(micro, {"model": model})
    task = checked_task(config, RunFolder(tmp_path))
    params = jax.eval_shape(task.objective.init, jax.random.key(0))
    weights = sum(x.size for x in jax.tree.leaves(params) if x.ndim == 2)
    attention = 3 * 24 * 16  # the source's mean, the logits and their mixture
    assert step_flops(config, len(task.data.vocabulary)) == 6 * (weights + attention) * 96


def test_status_gives_progress_and_time_left(micro, tmp_path, command):
    experiment = locant.Experiment(base=micro, variants={"a": {"train.steps": 100}}, seeds=3)
    Launch(experiment, tmp_path, {}).register()
    assert command("status", tmp_path)[1].endswith("3 unfinished.\n")

    run = tmp_path / "runs/a/seed-0"
    with claim(run):
        row = {"step": 40, "loss": 2.5, "target_tokens": 4000, "tokens_per_second": 50}
        (run / "metrics.jsonl").write_text(json.dumps(row) + '\n{"step": 5')
        output = command("status", tmp_path)[1]
        assert " ".join(output.splitlines()[2].split()) == "a seed 0 running 40/100 loss 2.500"
        assert "About 0:08:40 of training left" in output  # 260 steps of 2 seconds
        with claim(tmp_path / "runs/a/seed-1"):
            assert "About 0:04:20" in command("status", tmp_path)[1]
    assert "Nothing is running" in command("status", tmp_path)[1]


def test_the_time_left_takes_a_variants_own_pace_or_else_the_median():
    def run(variant, name, status, step, pace=None):
        return Progress(variant, name, variant + name, status, "", step, 100, pace)

    ended = [run(label, "0", "finished", 100, x) for label, x in {"a": 1, "b": 2, "c": 9}.items()]
    assert seconds_left(ended) == 0
    assert seconds_left([*ended, run("c", "1", "unfinished", 0)]) == 900
    assert seconds_left([*ended, run("d", "0", "unfinished", 0)]) == 200
    assert seconds_left([run("d", "0", "unfinished", 0)]) == 0


def test_a_dry_run_tells_a_resume_from_a_new_run_and_from_a_scoring(finished_sweep, micro):
    def states(**overrides):
        experiment = locant.Experiment(base=micro, variants={"a": {}}, seeds=2)
        lines = dry_run(Launch(experiment, finished_sweep, overrides)).splitlines()
        return [re.split(r"\s{2,}", line)[2:] for line in lines if line.startswith("a ")]

    before = contents(finished_sweep)
    assert [row[0] for row in states()] == ["ended", "to train"]
    assert [row[0] for row in states(decode={"beam": 1})] == ["to score", "to train"]
    resumed, new = states(train={"steps": 80})
    assert (resumed[0], new[0]) == ("to resume at step 20", "to train")
    assert float(resumed[-1]) == pytest.approx(0.75 * float(new[-1]), rel=0.01)
    assert contents(finished_sweep) == before


def test_status_of_one_run_needs_no_jax(finished_run):
    words = [sys.executable, "-X", "importtime", "-m", "locant", "status", finished_run]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "finished  20/20" in done.stdout
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "filelock" in imported and "jax" not in imported


@pytest.mark.parametrize("content", [None, "{}", '{"format_version": 1}', "{"])
def test_status_of_something_else(tmp_path, command, content):
    if content:
        (tmp_path / "sweep.json").write_text(content)
    status, _, errors = command("status", tmp_path)
    assert status == 2 and str(tmp_path) in errors
