"""A plug-in's hash follows all of the user's code that it can reach, and nothing else."""

import subprocess
import sys

import pytest

from locant.plugins import loading, registry

HELPERS = "SCALE = 2.0\n\ndef scaled(x):\n    return SCALE * x\n\ndef unused():\n    return 1\n"
PLUGIN = """
import functools
import numpy as np
import helpers
import locant

WEIGHTS = np.array([1.0, 2.0])
TABLE = {"a": 1}

class Smoother:
    share = 0.1

    def __call__(self, x):
        return x * (1 - self.share)

def power(x, exponent=2):
    return x**exponent

def make(offset):
    square, smooth = functools.partial(power, exponent=3), Smoother()

    def metric(output, reference):
        '''A docstring.'''
        return helpers.scaled(smooth(square(len(output)))) * WEIGHTS[0] * TABLE["a"] + offset

    return metric

locant.register_metric("mine")(make(5))
"""


@pytest.fixture
def code(scratch_registry, tmp_path):
    def code(old="", new=""):
        assert old in PLUGIN + HELPERS
        (tmp_path / "helpers.py").write_text(HELPERS.replace(old, new))
        (tmp_path / "plugin.py").write_text(PLUGIN.replace(old, new))
        loading.load(str(tmp_path / "plugin.py"))
        return registry.PLUGINS["metric", "mine"].code()

    return code


@pytest.mark.parametrize(
    "edit",
    [
        ("+ offset", "- offset"),
        ("make(5)", "make(6)"),
        ("x**exponent", "x*exponent"),
        ("exponent=3", "exponent=4"),
        ("share = 0.1", "share = 0.2"),
        ("1 - self.share", "1 + self.share"),
        ("[1.0, 2.0]", "[1.5, 2.0]"),
        ('{"a": 1}', '{"a": 2}'),
        ("SCALE * x", "SCALE + x"),
        ("SCALE = 2.0", "SCALE = 3.0"),
    ],
    ids=lambda edit: edit[0],
)
def test_an_edit_that_the_function_can_reach_is_noticed(code, edit):
    assert not code().matches(code(*edit))


@pytest.mark.parametrize(
    "edit",
    [("A docstring.", "Another."), ("def power", "# A comment.\ndef power"), ("return 1", "pass")],
    ids=lambda edit: edit[0],
)
def test_other_edits_are_not(code, edit):
    assert code().matches(code(*edit))


def test_a_stored_copy_has_the_same_hash_in_another_process(code, tmp_path):
    expected, store = code().sha256, tmp_path / "store"
    for name in ("plugin.py", "helpers.py"):
        (tmp_path / name).unlink()
    entries = loading.store(store)
    program = (
        "from pathlib import Path; from locant.plugins import loading, registry;"
        f"loading.load_stored(Path({str(store)!r}), {entries!r});"
        "print(registry.PLUGINS['metric', 'mine'].code().sha256)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == expected
