"""HTML pages that need no other file, and in which every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from locant.files import write_bytes

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, **values: Any) -> None:
    """Fills the template that has the page's name."""
    write_bytes(path, _TEMPLATES.get_template(path.name).render(values).encode(errors="replace"))
