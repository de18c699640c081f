"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import locant
from locant.sweeps.experiment import load_experiment, plan
from tests.support.models import lay_out, logits_of, random_model, random_pairs

TOP = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (TOP / "docs" / page).read_text(), re.DOTALL)


def test_the_config_and_the_experiment(tmp_path):
    (tmp_path / "config.py").write_text(examples("configuration.md")[0])
    assert locant.load_config(tmp_path / "config.py").model.positions == "shaw(clip=8)"
    (tmp_path / "experiment.py").write_text(examples("commands.md")[0])
    assert len(plan(load_experiment(tmp_path / "experiment.py"), {})) == 9


def test_the_scheme_of_your_own(scratch_registry):
    exec(examples("positions.md")[0], {})
    batch = lay_out([random_pairs((5, 5))], 5)
    flat, sloped = (
        logits_of(*random_model(positions=f"distance(slope={s})"), batch) for s in (0, 1)
    )
    assert abs(flat - sloped).max() > 0.01


def test_the_model():
    namespace = {}
    exec(examples("api.md")[1], namespace)
    assert namespace["logits"].shape == (1, 4, 100)


def test_links():
    for page in [TOP / "README.md", *TOP.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                assert anchor in [heading.replace(" ", "-") for heading in headings], anchor
