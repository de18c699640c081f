"""A folder of images, with a subfolder for each class."""

from pathlib import Path

import numpy as np
from jaxtyping import Int32, UInt8

from locant.data.formats.text import composed, files_under, visible_entries
from locant.errors import InputError
from locant.nouns import count_of
from locant.system.terminal import counted, note_once

_ENDINGS = ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"
_UNREAD_ENDINGS = ".avif", ".heic", ".heif", ".jfif", ".jp2", ".jxl", ".pbm"
_FORMATS = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
MAX_PIXELS = 4096 * 4096


def read_image_folder(
    folder: Path,
) -> tuple[UInt8[np.ndarray, "n height width channels"], Int32[np.ndarray, " n"], list[str]]:
    """The pixels, the labels and the classes' names. If any image is RGB, all become RGB."""
    classes = _classes(folder)
    paths = [path for files in classes.values() for path in files]
    images = [read_image(paths[0])]
    for path in counted(paths[1:], f"Reading {folder}", len(paths) - 1):
        images.append(read_image(path))
        if (size := images[-1].shape[:2]) != (first := images[0].shape[:2]):
            raise InputError(
                f"{path} is {size[0]} by {size[1]} pixels, but {paths[0]} is {first[0]} by "
                f"{first[1]}. Resize the images to one size."
            )
    shape = max(image.shape for image in images)
    labels = np.repeat(np.arange(len(classes), dtype=np.int32), list(map(len, classes.values())))
    return np.stack([np.broadcast_to(image, shape) for image in images]), labels, list(classes)


def _classes(folder: Path) -> dict[str, list[Path]]:
    """The image files of each class. Classes and files are sorted by name."""
    classes: dict[str, list[Path]] = {}
    unread = []
    for entry in visible_entries(folder):
        if not entry.is_dir():
            unread.append(entry)
            continue
        files = visible_entries(entry)
        images = [path for path in files if path.suffix.lower() in _ENDINGS]
        if not images:
            raise InputError(
                f"{entry} holds no images ({', '.join(_ENDINGS)}). Each subfolder of {folder} "
                "must be a class."
            )
        nested = [path for inner in files if inner.is_dir() for path in files_under(inner)]
        missed = [path for path in nested if path.suffix.lower() in _ENDINGS]
        if missed := missed + [path for path in files if path.suffix.lower() in _UNREAD_ENDINGS]:
            raise InputError(f"{missed[0]} would be left out. Save it as PNG, directly in {entry}.")
        if not entry.name.isprintable():
            raise InputError(f"the name of {str(entry)!r} cannot be a label. Rename it.")
        classes.setdefault(composed(entry.name), []).extend(images)
        unread += sorted(set(files) - set(images))
    if not classes:
        raise InputError(f"{folder} needs a subfolder of images for each class, and has none.")
    if unread:
        note_once(f"{folder}: skipped {count_of(len(unread), 'other files')}, such as {unread[0]}.")
    return dict(sorted(classes.items()))


def read_image(path: Path) -> UInt8[np.ndarray, "height width channels"]:
    """The image as a viewer shows it: upright, and on white where it is transparent."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise InputError("image files need Pillow: pip install 'locant[images]'") from None
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
            if image.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits a pixel")
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            upright = ImageOps.exif_transpose(image).convert("RGBA")
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise InputError(f"cannot read {path} as an image: {error}.") from None
    shown = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    return np.atleast_3d(np.asarray(shown.convert(mode)))
