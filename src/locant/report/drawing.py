"""The look that all figures share: fit for print, and readable without colour."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import matplotlib.style
from matplotlib.figure import Figure

from locant.report.fonts import font_settings

WIDTH = 7.0  # inches: two columns of a paper
_SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 180,
    "text.parse_math": False,  # a label's dollar signs are text
}
# Okabe and Ito's colours. The marker and the dashes alone tell the lines apart.
LINES: list[dict[str, Any]] = [
    {"color": "#000000", "marker": "o", "linestyle": "-"},
    {"color": "#0072B2", "marker": "s", "linestyle": (0, (5, 2))},
    {"color": "#D55E00", "marker": "^", "linestyle": (0, (1, 1.2))},
    {"color": "#009E73", "marker": "D", "linestyle": (0, (5, 1.5, 1, 1.5))},
    {"color": "#CC79A7", "marker": "v", "linestyle": (0, (2.5, 1.5))},
]


class Picture(NamedTuple):
    name: str
    caption: str
    png: bytes
    pdf: bytes

    @classmethod
    def of(cls, name: str, caption: str, figure: Figure) -> Self:
        return cls(name, caption, _rendered(figure, "png"), _rendered(figure, "pdf"))

    @property
    def address(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"

    def files(self) -> dict[str, bytes]:
        return {f"figures/{self.name}.png": self.png, f"figures/{self.name}.pdf": self.pdf}


@contextmanager
def house_style(labels: Iterable[str] = ()) -> Iterator[None]:
    """Applies the style, with fonts for the labels, and then restores the caller's settings."""
    style = _SETTINGS | font_settings(labels)
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # said once, with the remedy
        yield


def _rendered(figure: Figure, kind: str) -> bytes:
    """The figure as "png" or "pdf". With no date inside, the same data gives the same bytes."""
    content = io.BytesIO()
    figure.savefig(content, format=kind, metadata={"CreationDate": None} if kind == "pdf" else {})
    figure.set_layout_engine("none")  # the layout is the slow part, and is now done
    return content.getvalue()
