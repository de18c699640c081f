"""Whatever a program could name in the release, it still can. Additions are free."""

import json
from pathlib import Path

import pytest

from locant.config.load import shipped
from tests.release.surface import surface

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/release_1/surface.json").read_text())


@pytest.fixture(scope="module")
def now():
    return surface()


def test_names_configs_and_experiments(now):
    assert set(RECORDED["names"]) <= set(now["names"])
    for kind in ("config", "experiment"):
        assert set(RECORDED[f"{kind}s"]) <= set(shipped(kind))


@pytest.mark.parametrize("name", RECORDED["arguments"])
def test_arguments_keep_their_places_and_defaults(name, now):
    def positional(arguments):
        return [each for each in arguments if " POSITIONAL" in each]

    old, new = RECORDED["arguments"][name], now["arguments"][name]
    assert set(old) <= set(new)
    assert positional(new)[: len(positional(old))] == positional(old)
    assert not [each for each in set(new) - set(old) if each.endswith(" required")]


def test_flags(now):
    for command, flags in RECORDED["flags"].items():
        assert set(flags) <= set(now["flags"][command]), command


def test_keys_and_options_keep_their_defaults(now):
    assert RECORDED["keys"].items() <= now["keys"].items()
    for scheme, options in RECORDED["schemes"].items():
        assert options.items() <= now["schemes"][scheme].items(), scheme
