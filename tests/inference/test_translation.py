"""Using a finished run in other ways than it was trained."""

import json
import shutil

import pytest

import locant
from locant.errors import InputError
from locant.inference.trained import TrainedModel

STRETCHED = "rotary(factor=4)"


def with_schemes(run, **schemes):
    """Rotary has no weights, so any run's will do."""
    config = json.loads((run / "config.json").read_text())
    config["model"] |= schemes
    (run / "config.json").write_text(json.dumps(config))
    return run


def test_evaluate_applies_and_records_other_options(run_copy, command):
    run = with_schemes(run_copy, positions="rotary")
    trained, stretched = (
        json.loads(command("evaluate", run, "--json", "--beam", 1, *flags)[1])
        for flags in ([], ["--positions", STRETCHED])
    )
    assert trained["positions"] == {"encoder": "rotary", "decoder": "rotary"}
    assert stretched["positions"] == {"encoder": STRETCHED, "decoder": STRETCHED}
    assert trained["perplexity"] != stretched["perplexity"]


@pytest.mark.parametrize("own", ["encoder", "decoder"])
def test_a_stack_with_another_scheme_keeps_it(run_copy, capsys, own):
    run = with_schemes(run_copy, positions="rotary", **{f"{own}_positions": "none"})
    model = TrainedModel(run, STRETCHED).config.model
    assert (model.positions, getattr(model, f"{own}_positions")) == (STRETCHED, "none")
    assert f"The {own} keeps its own scheme, none." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("asked", "message"),
    [("sinusoidal", "the schemes must be the same"), ("sinusoidal+shaw(clip=3)", "clip is fixed")],
)
def test_what_the_weights_were_not_trained_for_is_refused(finished_run, asked, message):
    with pytest.raises(InputError, match=message):
        locant.translate(finished_run, ["the dog"], positions=asked)


def test_the_optimizer_state_is_not_read(run_copy, capsys):
    for folder in run_copy.glob("checkpoints/*/optimizer"):
        shutil.rmtree(folder)
    assert TrainedModel(run_copy).steps == [15, 20]
    assert "warning" not in capsys.readouterr().err
