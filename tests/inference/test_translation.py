"""Using a finished run in other ways than it was trained."""

import json
import math
import shutil
from pathlib import Path

import pytest

import locant
from locant.errors import InputError
from locant.inference.restore import restore_run
from locant.inference.translation import translations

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
    model = restore_run(run, STRETCHED).config.model
    assert (model.positions, getattr(model, f"{own}_positions")) == (STRETCHED, "none")
    assert f"The {own} keeps its own scheme, none." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("asked", "message"),
    [("sinusoidal", "the schemes must be the same"), ("sinusoidal+shaw(clip=3)", "clip is fixed")],
)
def test_what_the_weights_were_not_trained_for_is_refused(finished_run, asked, message):
    with pytest.raises(InputError, match=message):
        locant.translate(finished_run, ["the dog"], positions=asked)


def test_an_added_term_must_fit_the_model(run_copy):
    run = with_schemes(run_copy, positions="rotary", cross_positions="rotary")
    with pytest.raises(InputError, match="log_n does not relate a target to its source"):
        restore_run(run, "rotary+log_n")


def test_the_optimizer_state_is_not_read(run_copy, capsys):
    for folder in run_copy.glob("checkpoints/*/optimizer"):
        shutil.rmtree(folder)
    assert restore_run(run_copy).steps == [15, 20]
    assert "warning" not in capsys.readouterr().err


def test_forcing_the_references_gives_the_runs_perplexity(finished_run, command):
    source, given = (finished_run / f"translations/test.{x}.txt" for x in ("source", "reference"))
    _, out, _ = command("translate", finished_run, "--input", source, "--force", given)
    _, log_probabilities, tokens = zip(
        *(map(float, x.split()) for x in out.splitlines()), strict=True
    )
    recorded = json.loads((finished_run / "results.json").read_text())["test"]["perplexity"]
    assert math.exp(-sum(log_probabilities) / sum(tokens)) == pytest.approx(recorded, rel=1e-4)


def test_a_sample_depends_on_its_seed_and_line_and_on_no_batch(finished_run, command, tmp_path):
    lines, options = ["the dog sees a cat", ""] * 4, {"sample": True, "temperature": 2}
    texts = locant.translate(finished_run, lines, **options)
    assert len(set(texts[::2])) == 4 and texts[1::2] == [""] * 4
    (tmp_path / "input").write_text("".join(f"{line}\n" for line in lines))
    words = "translate", finished_run, "--input", tmp_path / "input", "--sample", "--temperature", 2
    assert command(*words)[1].splitlines() == texts
    status, out, _ = command(*words, "--seed", 1)
    assert status == 0 and out.splitlines() != texts
    stretches = translations(restore_run(finished_run, **options), lines, "lines", at_once=2)
    assert [each.text for stretch in stretches for each in stretch] == texts


def test_a_run_that_samples_can_still_search(run_copy):
    config = json.loads((run_copy / "config.json").read_text())
    expected = locant.translate(run_copy, ["the dog sees a cat"])
    config["decode"] |= {"sample": True, "top_k": 5}
    (run_copy / "config.json").write_text(json.dumps(config))
    assert locant.translate(run_copy, ["the dog sees a cat"], sample=False) == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--n-best 5", "Pass --beam 5"),
        ("--n-best 0", "at least 1"),
        ("--top-p 0.9", "--sample"),
        ("--passes 2", "non_autoregressive"),
        ("--force ../run.txt", "cannot read"),
        ("--force short.txt", "9 lines, and short.txt has 1"),
        ("--force dev.reference.txt --output dev.reference.txt", "overwrite"),
        ("--force dev.reference.txt --beam 2", "takes no --beam"),
        ("--seed 1", "--sample"),
    ],
)
def test_wrong_decoding_flags_are_refused(run_copy, command, monkeypatch, flags, cause):
    monkeypatch.chdir(run_copy / "translations")
    Path("short.txt").write_text("a line\n")
    status, _, err = command("translate", "..", "--input", "dev.source.txt", *flags.split())
    assert status == 2 and cause in " ".join(err.split())
