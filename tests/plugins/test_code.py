"""A plug-in's hash follows all of the user's code that it can reach, and nothing else."""

import shutil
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


METRIC = """
import functools, logging, os, re, sys
from pathlib import Path
import jax, numpy as np, sacrebleu, locant
{}
@locant.register_metric("mine", lower_is_better=False)
def metric(output, reference):
    return {}
"""
CUSTOM_DERIVATIVE = "f = jax.custom_vjp(lambda x: x)\nf.defvjp(print, lambda _, g: (g * 1,))"
# What precedes the metric, what it returns, and an edit. The file words.txt holds "one".
INDIRECT = {
    "direction": ("", "1", "False", "True"),
    "library_object": ("M = sacrebleu.BLEU(tokenize='13a')", "M", "13a", "char"),
    "library_argument": ("M = [sacrebleu.CHRF(word_order=1)]", "M", "=1", "=2"),
    "library_wrapper": ("AXIS = 0\nf = jax.vmap(abs, AXIS)", "f", "AXIS = 0", "AXIS = 1"),
    "custom_derivative": (CUSTOM_DERIVATIVE, "f", "g * 1", "g * 2"),
    "private_constant": ("class C:\n    _k = 1", "C", "_k = 1", "_k = 2"),
    "private_property": ("class C:\n    _k = property(lambda _: 1)", "C", "_: 1", "_: 2"),
    "slots": ("class C:\n    __slots__ = ('k',)\nc = [C()]\nc[0].k = 1", "c", "k = 1", "k = 2"),
    "environment": ("os.environ['LOCANT_K'] = '1'", "os.environ['LOCANT_K']", "'1'", "'2'"),
    "late_import": ("def f():\n    from helpers import K\n    return K", "f()", "K = 1", "K = 2"),
    "file_read_at_once": ("W = Path('words.txt').read_text()", "W", "one", "two"),
    "file_read_later": ("", "open('words.txt').read()", "one", "two"),
    "file_beside": ("HERE = Path(__file__).parent", "open(HERE / 'words.txt')", "one", "two"),
    "folder_beside": (
        "sys.path.append(str(Path(__file__).parents[1] / 'common'))\n"
        "import shared\nsys.path.pop()\nlog = logging.getLogger(__name__)",
        "shared.K, log",
        "K = 1",
        "K = 2",
    ),
}


@pytest.mark.parametrize("case", INDIRECT)
def test_an_indirect_edit_is_noticed_and_a_copy_needs_no_original(
    case, scratch_registry, tmp_path, monkeypatch
):
    before, result, old, new = INDIRECT[case]
    project = tmp_path / "project"
    monkeypatch.setenv("LOCANT_K", "0")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    files = {"study/plugin.py": METRIC.format(before, result), "study/words.txt": "one"}
    files |= dict.fromkeys(["study/helpers.py", "common/shared.py"], "K = 1")

    def loaded(new):
        for name, text in files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text.replace(old, new))
        monkeypatch.chdir(project / "study")
        loading.load("plugin.py")
        sys.modules.pop("shared", None)
        return registry.PLUGINS["metric", "mine"].code()

    edited, original = loaded(new), loaded(old)
    assert not edited.matches(original)
    entries = loading.store(tmp_path / "sweep")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    registry.PLUGINS.clear()
    loading.load_stored(tmp_path / "sweep", entries)
    sys.modules.pop("shared", None)
    assert registry.PLUGINS["metric", "mine"].code() == original
    assert loading.store(tmp_path / "repeat") == entries


def test_a_log_does_not_count_and_a_hidden_file_is_not_copied(
    scratch_registry, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".token").write_text("secret")
    (tmp_path / "plugin.py").write_text(
        METRIC.format("open('.token').close()", "open('a.log', 'a')")
    )
    hashes = set()
    for log in ("first", "second"):
        (tmp_path / "a.log").write_text(log)
        loading.load("plugin.py")
        hashes.add(registry.PLUGINS["metric", "mine"].code())
    [entry] = loading.store(tmp_path / "sweep")
    assert len(hashes) == 1
    assert [file.name for file in (tmp_path / "sweep" / entry).parent.iterdir()] == ["plugin.py"]


def test_a_copy_registers_its_plug_in_after_reading_a_base_that_is_gone(
    scratch_registry, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    start = "import locant\ndef get_config():\n"
    (tmp_path / "base.py").write_text(start + "    return locant.load_config('toy')")
    (tmp_path / "config.py").write_text(
        start + "    locant.load_config('base.py')\n    locant.register_metric('mine')(min)"
    )
    loading.load("config.py")
    entries = loading.store(tmp_path / "sweep")
    (tmp_path / "base.py").unlink()
    registry.PLUGINS.clear()
    loading.load_stored(tmp_path / "sweep", entries)
    [source] = registry.sources()
    registry.PLUGINS.clear()
    loading.load_again(source)
    assert registry.is_plugin("metric", "mine")


def test_a_copy_does_not_run_its_edited_base(scratch_registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = "\ndef get_config():\n    return locant.load_config({!r})"
    (tmp_path / "base.py").write_text(METRIC.format("", "1") + config.format("toy"))
    (tmp_path / "config.py").write_text(
        "import locant\nlocant.register_loss('mine')(min)" + config.format("base.py")
    )
    loading.load("config.py")
    entries = sorted(loading.store(tmp_path / "sweep"), key=lambda entry: "config" in entry)
    (tmp_path / "base.py").write_text(METRIC.format("", "2") + config.format("toy"))
    loading.load_stored(tmp_path / "sweep", entries)
    assert registry.PLUGINS["metric", "mine"].definition("", "") == 1


def test_a_global_that_a_script_sets_counts_and_the_codes_own_counter_does_not(
    scratch_registry, tmp_path
):
    before = "K, calls = 1, 0\ndef count():\n    global calls\n    calls += 1"
    (tmp_path / "plugin.py").write_text(METRIC.format(before, "count() or K"))
    loading.load(str(tmp_path / "plugin.py"))
    plugin = registry.PLUGINS["metric", "mine"]
    original = plugin.code()
    plugin.definition("", "")
    assert plugin.code() == original
    plugin.definition.__globals__["K"] = 2
    assert not plugin.code().matches(original)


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
