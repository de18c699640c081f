import re
from pathlib import Path

import pytest

import locant
from locant.cli.arguments import parse
from locant.config.keys import flatten, freeze
from locant.config.load import resolve, shipped
from locant.config.schema import Config
from locant.errors import InputError
from locant.sweeps.experiment import load_experiment, plan
from locant.tasks.model_checks import check_model

DOCS = Path(__file__).parents[2] / "docs"


def test_overrides_are_spelled_as_in_ml_collections():
    words = "--config.seed 3 --noconfig.model.bias --config.train.steps=1e3 --config toy --json"
    words += " --config.model.positions=shaw(clip=4) --config.model.tie_embeddings=false"
    arguments = parse(["prepare", *words.split(), "--config.model.scale_attention"])
    config = resolve(arguments.config, arguments.overrides)
    assert (config.seed, config.train.steps, config.model.positions) == (3, 1000, "shaw(clip=4)")
    model = config.model
    assert (model.bias, model.tie_embeddings, model.scale_attention) == (False, False, True)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.dropuot", 0.1, "Did you mean 'model.dropout'"),
        ("steps", 5, "Did you mean 'train.steps'"),
        ("model", 5, "unknown config key 'model'"),
        ("train.steps", "1.5", "train.steps must be a whole number"),
        ("train.steps", True, "train.steps must be a whole number"),
        ("train.steps", 0, "train.steps must be at least 1"),
        ("train.learning_rate", "nan", "must be a finite number"),
        ("model.dropout", 1, "below 1"),
        ("model.bias", "maybe", "True or False"),
        ("train.parallel", "pmpa", "one of jit, pmap"),
        ("data.train", True, "must be text"),
        ("model.heads", 7, "does not divide"),
        ("train.batch_tokens", 10, "cannot hold one row"),
    ],
)
def test_bad_settings_are_refused_by_name(key, value, message):
    with pytest.raises(InputError, match=message):
        freeze({key: value})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", r"defines no get_config\(\)"),
        ("def get_config(): pass", "must return the config"),
        ("def get_config(:", "SyntaxError.*line 1"),
        (
            "import locant\ndef get_config():\n c = locant.load_config()\n c.model.hedas = 2",
            r"mine\.py, line 4: .*hedas",
        ),
    ],
)
def test_a_broken_config_file_is_named_with_its_line(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        locant.load_config(tmp_path / "mine.py")


def test_all_that_ships_is_valid():
    configs = [resolve(name) for name in shipped("config")]
    for name in shipped("experiment"):
        configs += [run.config for run in plan(load_experiment(name), {})]
    assert len(configs) > 20
    for config in configs:
        check_model(config)


def test_the_docs_list_every_key_with_its_default():
    rows = re.findall(
        r"^\| `([\w.]+)` \| `?(.*?)`? \|", (DOCS / "configuration.md").read_text(), re.M
    )
    documented = {key: value.strip('"') for key, value in rows}
    assert documented.keys() == flatten(Config()).keys()
    assert freeze(documented) == Config()


def test_the_docs_list_the_public_api():
    documented = re.findall(r"^\| `(\w+)", (DOCS / "reference/api.md").read_text(), re.M)
    assert sorted(documented) == sorted(locant.__all__)
    assert all(getattr(locant, name).__name__ == name for name in documented)
