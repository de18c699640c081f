import json
import sys

import pytest

import locant
from locant.errors import InputError
from locant.plugins import loading, registry
from locant.positions.parser import Term, parse
from locant.positions.registry import SCHEMES, all_schemes
from locant.runs.folder import RunFolder

SCHEME = '''import locant

@locant.register("mine")
class Mine(locant.PositionScheme):
    """Does little (Nobody 2024)."""

    size: int = 3
'''


@pytest.fixture(autouse=True)
def folder(scratch_registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "ideas").mkdir()
    (tmp_path / "ideas/schemes.py").write_text(SCHEME)
    yield tmp_path
    for name in ("ideas", "ideas.schemes"):
        sys.modules.pop(name, None)


def install(folder, *modules):
    metadata = folder / "ideas-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: ideas\nVersion: 1\n")
    entries = "".join(f"entry{n} = {module}\n" for n, module in enumerate(modules))
    (metadata / "entry_points.txt").write_text(f"[locant.positions]\n{entries}")


def test_a_file_is_remembered_by_its_whole_path(folder):
    with pytest.raises(InputError, match="--plugin"):
        parse("mine")
    loading.load("ideas/schemes.py")
    assert parse("mine(size=4)") == [Term("mine", {"size": 4})]
    assert registry.sources() == [str(folder / "ideas/schemes.py")]


def test_a_files_quoted_annotations_check_its_options(folder):
    imports = "from __future__ import annotations\nfrom typing import Literal\n"
    (folder / "quoted.py").write_text(imports + SCHEME.replace("int", "Literal[3, 4]"))
    loading.load("quoted.py")
    with pytest.raises(InputError, match="one of 3, 4"):
        parse("mine(size=5)")


def test_a_module_is_remembered_by_its_name():
    loading.load("ideas.schemes")
    assert "mine" in SCHEMES and registry.sources() == ["ideas.schemes"]


def test_a_scheme_from_inside_a_config_can_be_loaded_again(folder):
    body = "".join(f"    {line}\n" for line in [*SCHEME.splitlines(), "return {}"])
    (folder / "config.py").write_text(f"def get_config():\n{body}")
    locant.load_config("config.py")
    [source], code = registry.sources(), registry.PLUGINS.pop(("scheme", "mine")).code()
    del SCHEMES["mine"]
    assert registry.sources() == []
    loading.load(source)
    assert registry.PLUGINS["scheme", "mine"].code() == code


@pytest.mark.parametrize("run", [loading.load, locant.load_config])
def test_a_file_imports_the_helper_beside_it_and_no_other(folder, run):
    code = "from helpers import SIZE\n" + SCHEME.replace("= 3", "= SIZE")
    for name, size in [("one", 4), ("other", 5), ("one", 66)]:
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "helpers.py").write_text(f"SIZE = {size}")
        (folder / name / "main.py").write_text(f"{code}\ndef get_config():\n    return {{}}\n")
        run(f"{name}/main.py")
        assert SCHEMES["mine"].size == size


@pytest.mark.parametrize(
    ("module", "source"), [("schemes", "ideas/schemes.py"), ("lab.schemes", "ideas/main.py")]
)
def test_a_worker_can_load_a_scheme_that_was_imported_from_beside_a_file(folder, module, source):
    (folder / "ideas/lab").mkdir()
    (folder / "ideas/lab/schemes.py").write_text(SCHEME)
    (folder / "ideas/main.py").write_text(f"import {module}")
    loading.load("ideas/main.py")
    assert registry.sources() == [str(folder / source)]
    del SCHEMES["mine"]
    loading.load(*registry.sources())
    assert "mine" in SCHEMES


def test_the_main_script_is_never_run_again(folder):
    exec(compile(SCHEME, folder / "ideas/schemes.py", "exec"), {"__name__": "__main__"})
    assert "mine" in SCHEMES and registry.sources() == []


@pytest.mark.parametrize(
    ("plugin", "code", "message"),
    [
        ("ideas/schemes.py", "\n1 / 0", "schemes.py, line 2: ZeroDivisionError"),
        ("ideas.schemes", "\n\nimport absent", "schemes.py, line 3: ModuleNotFoundError"),
        ("ideas/schemes.py", "\ndef (", "schemes.py, line 2: SyntaxError"),
        ("ideas/schemes.py", SCHEME.replace("mine", "shaw"), "line 3: 'shaw' is .* built-in"),
        ("absent.py", "", "absent.py does not exist"),
        ("absent", "", "No module named 'absent'"),
        ("ideas/schemes", "", "a .py file or a module's name"),
    ],
)
def test_a_broken_plugin_gets_a_message(folder, plugin, code, message):
    (folder / "ideas/schemes.py").write_text(code)
    with pytest.raises(InputError, match=message):
        loading.load(plugin)


def test_an_installed_package_loads_only_for_an_unknown_name(folder, capsys):
    install(folder, "ideas.absent", "ideas.schemes")
    parse("shaw")
    assert "ideas.schemes" not in sys.modules
    assert parse("mine") == [Term("mine", {})]
    assert "ideas.absent failed" in capsys.readouterr().err


def test_an_installed_package_does_not_replace_the_users_scheme(folder, command):
    install(folder, "ideas.schemes")
    (folder / "newer.py").write_text(SCHEME.replace("= 3", "= 5"))
    status, out, _ = command("positions", "--json", "--plugin", "newer.py")
    listed = json.loads(out)
    assert status == 0 and listed.keys() == SCHEMES.keys() and "ideas.schemes" in sys.modules
    assert listed["mine"] == {
        "summary": "Does little.",
        "paper": "Nobody 2024",
        "options": {"size": 5},
    }
    assert registry.sources() == [str(folder / "newer.py")]


def test_an_installed_package_does_not_replace_a_built_in_scheme(folder):
    (folder / "ideas/schemes.py").write_text(SCHEME.replace("mine", "rotary"))
    install(folder, "ideas.schemes")
    built_in = SCHEMES["rotary"]
    assert all_schemes()["rotary"] is built_in and not registry.PLUGINS


def test_a_users_scheme_keeps_a_name_that_locant_took_later(folder, run_copy, command, capsys):
    built_in = SCHEMES["rotary"]
    (folder / "old.py").write_text(SCHEME.replace("mine", "rotary"))
    (folder / "input").write_text("the dog\n")
    translate = "translate", run_copy, "--input", "input"

    def edit(name, change):
        stored = json.loads((run_copy / name).read_text())
        change(stored)
        (run_copy / name).write_text(json.dumps(stored))

    edit("config.json", lambda config: config["model"].update(positions="rotary"))
    loading.load("old.py")
    code = {"scheme 'rotary'": registry.PLUGINS.pop(("scheme", "rotary")).code()}
    SCHEMES["rotary"] = built_in
    capsys.readouterr()
    RunFolder(run_copy).annotate(plugins=code)
    status, _, errors = command(*translate)
    assert status == 2 and "'rotary'" in errors and "--plugin" in errors
    status, _, errors = command(*translate, "--plugin", "old.py")
    assert status == 0 and "takes the place" in errors and parse("rotary(size=1)")

    RunFolder(run_copy).annotate(plugins={})
    status, _, errors = command(*translate)
    assert status == 2 and "'rotary'" in errors and "Rename" in errors


def test_every_built_in_scheme_is_listed_with_its_paper(command):
    assert all(entry["paper"] for entry in json.loads(command("positions", "--json")[1]).values())
    out = command("positions")[1]
    assert "t5  (Raffel et al. 2020)\n" in out and "buckets=32, max_distance=128" in out
