"""The variants through the commands, once each has learned its toy sentences."""

import pytest

import locant
from locant.inference.restore import restore_run
from locant.inference.translation import translations
from tests.support.micro import assert_same_state

pytestmark = pytest.mark.slow

STEPS = 200
COMMON = {"model.positions": "sinusoidal", "model.dropout": 0.0, "decode.max_output_extra": 8}
COMMON |= {"model.d_model": 32, "train.warmup_steps": 100, "train.clip_norm": 1.0}
COMMON |= {"train.eval_every": 1000, "train.checkpoint_every": 1000, "train.log_every": 50}
COMMON |= {"data.test": "", "decode.beam": 1, "decode.batch_size": 16}
VARIANTS = {
    "lstm": {"model.architecture": "lstm", "model.location_aware": True},
    "conv": {"model.architecture": "conv"},
    "parallel": {"model.architecture": "non_autoregressive", "train.steps": 8 * STEPS},
    "changed": {
        "model.copy_source": True,
        "model.encoder_view": "learned",
        "train.guided_attention": 0.5,
        "train.scheduled_sampling": 0.2,
        "train.scheduled_sampling_steps": STEPS,
        "train.input_noise": 0.05,
    },
}


@pytest.fixture(scope="module")
def study(micro, tmp_path_factory):
    variants = {name: {"train.steps": STEPS} | changes for name, changes in VARIANTS.items()}
    folder, experiment = (
        tmp_path_factory.mktemp("s"),
        locant.Experiment(base=micro, variants=variants),
    )
    return folder, {
        row["variant"]: row for row in locant.sweep(experiment, folder, overrides=COMMON)
    }


@pytest.mark.parametrize("name", VARIANTS)
def test_it_learns_its_toy_sentences_and_resumes_bit_for_bit(study, name, tmp_path):
    """The dev set is part of the training set. experiments/results has held-out scores."""
    folder, rows = study
    run = folder / rows[name]["folder"]
    assert rows[name]["dev_bleu"] > 50
    config = locant.load_config(run / "config.json")
    for part, config.train.steps in [("stopped", 3), ("stopped", 8), ("whole", 8)]:
        locant.train(config, tmp_path / part)
    assert_same_state(tmp_path / "stopped", tmp_path / "whole")


def test_the_report_names_each_search(study):
    page = (study[0] / "report.html").read_text()
    assert "10 passes of Mask-Predict at 1 length" in page and "greedy" in page
    assert "differ in the search" in page
    assert study[1]["parallel"]["search"] == "10 passes of Mask-Predict at 1 length"


def test_a_key_that_nothing_reads_gets_a_warning(study, micro, command, tmp_path):
    lstm = "--config.model.architecture=lstm", "--config.model.positions=none"
    sweep = "sweep", "--config", micro, *lstm, "--workdir", tmp_path, "--dry-run", "--vary"
    assert "nothing in them reads" in " ".join(command(*sweep, "model.d_ff", 8, 9)[2].split())
    assert "nothing" not in command(*sweep, "model.d_lstm", 8, 10)[2]
    run = study[0] / study[1]["parallel"]["folder"]
    assert "decode.alpha has no effect" in command("evaluate", run, "--alpha", 1)[2]


def test_a_length_limit_that_binds_the_parallel_model_is_counted(study):
    run, sources = study[0] / study[1]["parallel"]["folder"], ["the dog sees a cat", "a " * 140]
    model = restore_run(run, max_output_ratio=0.01, max_output_extra=2)
    [found] = translations(model, sources, "sources")
    # A limit is 1% of the source's tokens plus 2, and includes EOS.
    assert all(each.cut for each in found)
    assert all(len(each.text.split()) < limit for each, limit in zip(found, (2, 4), strict=True))


@pytest.fixture
def rows_of(study, command, tmp_path):
    def translate(name, *flags, lines=None):
        run = study[0] / study[1][name]["folder"]
        sources = lines or (run / "translations/dev.source.txt").read_text().splitlines()[:5]
        (tmp_path / "input").write_text("".join(f"{line}\n" for line in sources))
        status, out, err = command("translate", run, "--input", tmp_path / "input", *flags)
        assert status == 0, err
        return [line.split("\t") for line in out.splitlines()]

    return translate


@pytest.mark.parametrize(
    ("name", "flags"), [("conv", ("--beam", 4)), ("parallel", ("--beam", 4, "--passes", 1))]
)
def test_n_best_lists_start_with_the_translation_and_agree_with_forcing(
    rows_of, tmp_path, name, flags
):
    rows = rows_of(name, "--n-best", 3, *flags)
    assert [int(row[0]) for row in rows] == sorted([*range(1, 6)] * 3)
    assert [row[3:] for row in rows[::3]] == rows_of(name, *flags)
    for first in range(0, 15, 3):
        scores = [float(row[1]) for row in rows[first : first + 3]]
        assert scores[0] > scores[1] > scores[2]
    (tmp_path / "given").write_text("".join(f"{row[3]}\n" for row in rows[::3]))
    for (line, _, found, _), forced in zip(
        rows[::3], rows_of(name, "--force", tmp_path / "given"), strict=True
    ):
        assert forced[0] == line and float(forced[1]) == pytest.approx(float(found), abs=2e-3)


def test_the_windows_reach_changes_the_output(rows_of):
    wide, narrow = (rows_of("conv", "--monotonic-window", reach) for reach in (16, 1))
    assert narrow != wide and len(narrow) == 5


def test_inspect_says_what_it_draws(study, command):
    status, _, err = command("inspect", study[0] / study[1]["lstm"]["folder"], "--text", "a dog")
    assert status == 2 and "Transformer" in err


def test_the_parallel_model_does_not_sample(study, command):
    status, _, err = command("evaluate", study[0] / study[1]["parallel"]["folder"], "--sample")
    assert status == 2 and "has no such part" in " ".join(err.split())
