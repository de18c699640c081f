"""Finds installed fonts for the characters that matplotlib's own font lacks."""

from collections.abc import Iterable, Iterator
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from locant.system.terminal import warn

_DEFAULT = "DejaVu Sans"
_MOST_SHOWN = 10


def font_settings(texts: Iterable[str]) -> dict[str, Any]:
    """Matplotlib's settings for drawing the texts. Warns of characters that no font has."""
    wanted = {character for text in texts for character in text if character.isprintable()}
    missing = _lacking(FT2Font(font_manager.findfont(_DEFAULT)), wanted)
    families, truetype = [_DEFAULT], True
    for path, font in _installed() if missing else ():
        if (left := _lacking(font, missing)) < missing:
            font_manager.fontManager.addfont(path)  # its own list may be older than the font
            families.append(font.family_name)
            truetype &= path.lower().endswith(".ttf")
            missing = left
        if not missing:
            break
    if missing:
        warn(
            f"no installed font has {' '.join(sorted(missing)[:_MOST_SHOWN])}, so the figures show "
            "boxes there. Install one that does, such as the Noto font for that script."
        )
    # Publishers refuse Type 3 fonts, but only TrueType outlines can be embedded as Type 42.
    return {"font.family": families, "pdf.fonttype": 42 if truetype else 3}


def _lacking(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}


def _installed() -> Iterator[tuple[str, FT2Font]]:
    """The system's outline fonts, with TrueType first."""
    paths = font_manager.findSystemFonts()
    for path in sorted(paths, key=lambda path: (not path.lower().endswith(".ttf"), path)):
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):  # not a font that FreeType reads
            continue
        # Last Resort has a box for every character.
        boxes = "lastresort" in font.family_name.lower().replace(" ", "")
        if font.scalable and "Bold" not in font.style_name and not boxes:
            yield path, font
