"""HTML pages that need no other file, and in which every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from locant.system.files import write_bytes

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, template: str = "", **values: Any) -> None:
    """Fills the template, which by default has the page's name."""
    page = _TEMPLATES.get_template(template or path.name).render(values)
    write_bytes(path, page.encode(errors="replace"))
