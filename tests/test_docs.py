"""The manual's Python examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import locant
from locant.cli.arguments import parse as parse_arguments
from locant.positions.catalogue import catalogue
from locant.positions.registry import SCHEMES, USER_SOURCE_HASHES

TOP = Path(__file__).parents[1]


def read(page):
    return (TOP / "docs" / page).read_text()


def examples(page):
    return re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)


def test_the_config(tmp_path):
    (tmp_path / "config.py").write_text(examples("reference/configuration.md")[0])
    assert locant.load_config(tmp_path / "config.py").model.positions == "shaw(clip=8)"


def test_the_scheme_of_your_own(scratch_registry, command, micro, tmp_path, monkeypatch):
    """Runs the page's commands as written, but on a config that trains in a moment."""
    [code], page = examples("how-to/new-scheme.md"), read("how-to/new-scheme.md")
    assert len(code.splitlines()) < 30
    monkeypatch.chdir(tmp_path)
    Path("window.py").write_text(code)
    Path("input").write_text("some brave teachers call the horse\n")
    lines = re.findall(r"locant (\w+ .*--plugin window.py.*)", page)
    check, train, sweep, translate = (
        [micro if word == "toy" else word for word in shlex.split(line)] for line in lines
    )
    status, out, _ = command(*check)
    assert status == 0 and out.count(" ok\n") == 7
    assert command(*train, "--config.train.steps=2")[0] == 0
    assert parse_arguments(list(map(str, sweep))).plugin == ["window.py"]

    del SCHEMES["window"], USER_SOURCE_HASHES["window"]
    status, _, err = command(*translate[:2], "--input", "input")
    assert status == 2 and "--plugin" in err
    status, out, _ = command(*translate, "--input", "input")
    assert status == 0 and out.count("\n") == 1


def test_the_table_of_schemes_has_every_option_with_its_default():
    page = read("reference/positions.md")
    for name, entry in catalogue().items():
        assert f"| `{name}` |" in page
        for option, default in entry.options.items():
            assert f"`{option}={str(default).removesuffix('.0')}`" in page, (name, option)


def test_the_model():
    namespace = {}
    exec(examples("reference/api.md")[1], namespace)
    assert namespace["logits"].shape == (1, 4, 100)


def test_links():
    for page in [TOP / "README.md", *TOP.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings], (
                    anchor
                )
