"""A size past its limit is refused by name, and real sizes stay legal."""

import re
from pathlib import Path
from typing import get_args

import flax.linen as nn
import pytest

import locant
from locant.config.keys import freeze
from locant.config.load import resolve
from locant.config.schema import FIELDS
from locant.config.values import Limit
from locant.errors import InputError
from locant.positions.parser import catalogue
from locant.positions.registry import SCHEMES, option_types
from locant.sweeps.experiment import plan
from locant.tasks import model_checks
from locant.tasks.model_checks import check_model

LARGE_DECODER = {
    "task": "language_model",
    "model": {"d_model": 4096, "d_ff": 18_432, "heads": 32, "decoder_layers": 32},
    "data.max_length": 131_072,
    "train.batch_tokens": 2**24,
}


def limits_of(annotations):
    rules = ((name, rule) for name, each in annotations.items() for rule in get_args(each))
    return {name: rule.maximum for name, rule in rules if isinstance(rule, Limit)}


LIMITS = limits_of({name: field.type for name, field in FIELDS.items()})
LIMITS["data.eval_lengths"] = LIMITS["data.max_length"]


@pytest.mark.parametrize("key", LIMITS)
def test_a_key_past_its_limit_is_named(key):
    over = LIMITS[key] + 2
    with pytest.raises(InputError, match=f"{key} is {over:,}, which is over its limit"):
        freeze({key: str(over)})


@pytest.mark.parametrize("scheme", ["rotary", "learned(max_length=131072)", "shaw(clip=1024)"])
def test_seven_billion_weights_and_long_rows_are_legal(scheme, monkeypatch):
    config = freeze(LARGE_DECODER, {"model.positions": scheme})
    check_model(config)
    machine = {"SC_PAGE_SIZE": 1000, "SC_PHYS_PAGES": 128 * 10**6}
    monkeypatch.setattr(model_checks.os, "sysconf", machine.__getitem__)
    model_checks.check_layers(config)
    machine["SC_PHYS_PAGES"] //= 2
    with pytest.raises(InputError, match=r"6,979,321,856 weights.*83\.8 GB.*has 64\.0 GB"):
        model_checks.check_layers(config)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("translate RUN --beam 100000", "decode.beam is 100,000"),
        ("translate RUN --sample --n-best 1000000000", "--n-best is 1,000,000,000"),
        ("generate RUN --max-tokens 1000000000", "max_tokens is 1,000,000,000"),
        ("check shaw(clip=1000000000)", "shaw's option clip is 1,000,000,000"),
        ("train NEW --config.model.d_model=1000000", "model.d_model is 1,000,000"),
        ("train NEW --config.train.steps=" + "9" * 400, "train.steps must be a whole number"),
        (
            "train NEW --config.model.d_model=60000 --config.model.decoder_layers=1000",
            "over the limit of 100,000,000,000. Lower model.decoder_layers (1,000) or model.d_m",
        ),
        ("sweep NEW --seeds 500000", "seeds is 500,000"),
        ("sweep NEW --seeds 6000 --vary model.heads 1 2", "6,000 seeds for 2 variants"),
        (
            "sweep NEW"
            + "".join(f" --vary model.{key} MANY" for key in ("d_model", "d_ff", "d_k")),
            "the grid over model.d_model, model.d_ff, model.d_k needs 1,000,000 runs",
        ),
    ],
    ids=lambda text: text[:40],
)
def test_a_command_past_a_limit_writes_nothing(
    micro, finished_run, tmp_path, command, words, message
):
    meanings = {
        "RUN": [finished_run, "--input", micro.with_name("dev.en")],
        "NEW": ["--config", micro, "--workdir", tmp_path / "new"],
        "MANY": range(1, 101),
    }
    status, output, errors = command(*(w for x in words.split() for w in meanings.get(x, [x])))
    assert (status, output) == (2, "") and message in errors and len(errors) < 400
    assert not (tmp_path / "new").exists()


def test_an_endless_grid_is_not_listed(micro):
    with pytest.raises(InputError, match=r"values of model\.d_ff are over the limit"):
        plan(locant.Experiment(base=micro, grid={"model.d_ff": range(1, 10**12)}), {})


def test_every_whole_number_option_has_a_limit():
    """One that sizes a table is held to less than one that only numbers positions."""
    tables = {"clip", "max_length", "max_digits", "width", "buckets", "span", "hidden_layers"}
    for name, entry in catalogue().items():
        task = "translation" if SCHEMES[name].needs_trees else "language_model"
        for option in (key for key, default in entry.options.items() if type(default) is int):
            scheme = f"{name}({option}={10**9 if option in tables else 10**10})"
            with pytest.raises(InputError, match=option):
                check_model(freeze({"task": task, "model.positions": scheme}))


@pytest.fixture
def plug_in(scratch_registry):
    @locant.register("mine")
    class Mine(locant.PositionScheme):
        rows: int = 4
        width: int = 4
        salt: int = 0

        def setup(self):
            self.table = self.param("table", nn.initializers.zeros, (self.rows, self.rows))
            self.up, self.down = nn.Dense(self.width), nn.Dense(self.stack.d_model)

        def embed(self, x, positions):
            return x + self.down(self.up(x))


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ("mine(rows=1e9)", r"rows is 1,000,000,000, which gives weights of shape \(1000000000, "),
        ("mine(rows=1e5)", "rows is 100,000, which gives 10,000,000,000 weights"),
        ("mine(rows=1e30)", "rows is 1.0+e\\+30, which"),
        ("mine(width=1e10)", r"over the limit .* Lower the options of 'mine\(width=1e10\)'"),
    ],
)
def test_a_plug_in_is_judged_by_its_shapes(micro, tmp_path, plug_in, scheme, message):
    check_model(resolve(micro, {"model.positions": "mine(salt=1e12)"}))
    with pytest.raises(InputError, match=message):
        locant.train(resolve(micro, {"model.positions": scheme}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_weights_that_fill_the_device_are_blamed_on_their_sizes(micro, tmp_path, monkeypatch):
    def full(*_):
        raise MemoryError

    monkeypatch.setattr("locant.training.devices.DataParallel.place", full)
    with pytest.raises(locant.LocantError, match=r"out of memory.*Lower model\.d_model"):
        locant.train(micro, tmp_path)


def test_a_config_that_holds_itself_is_refused():
    settings = {}
    settings["model"] = settings["dropout"] = settings
    with pytest.raises(InputError, match="unknown config key"):
        freeze(settings)


def test_the_manual_gives_every_limit():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| (.*) \| ([\d,]+) \|$", page, re.MULTILINE)
    figures = [(what, int(figure.replace(",", ""))) for what, figure in rows]
    stated = {name: most for what, most in figures for name in re.findall("`(.*?)`", what)}
    options = {
        f"{name}({option})": annotation
        for name, entry in catalogue().items()
        for option, annotation in option_types(SCHEMES[name]).items()
    }
    assert (LIMITS | limits_of(options)).items() <= stated.items()
    others = {model_checks.MAX_WEIGHTS, model_checks.MAX_SCHEME_WEIGHTS, model_checks.LONGEST_AXIS}
    assert others <= {most for _, most in figures}
