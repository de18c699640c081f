import numpy as np
import pytest

from locant.data.formats.image_folder import read_image_folder
from locant.errors import InputError

Image = pytest.importorskip("PIL.Image", reason="needs the extra `images`")


def save(path, mode="L", colour=0, size=(4, 2), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)


def test_each_subfolder_is_a_class(tmp_path, capsys):
    for name, colour in {"owl/b.PNG": 20, "owl/a.bmp": 10, "elk/z.png": 30}.items():
        save(tmp_path / name, colour=colour)
    for name in ("owl/.DS_Store", "owl/Thumbs.db", "labels.txt"):
        (tmp_path / name).write_text("other")
    pixels, labels, names = read_image_folder(tmp_path)
    assert (names, labels.tolist(), pixels.shape) == (["elk", "owl"], [0, 1, 1], (3, 2, 4, 1))
    assert pixels[:, 0, 0, 0].tolist() == [30, 10, 20] and pixels.dtype == np.uint8
    assert "2 other files" in capsys.readouterr().err


def test_images_are_read_as_a_viewer_shows_them(tmp_path):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    save(tmp_path / "a/1.png", "L", 9)
    save(tmp_path / "a/2.png", "RGB", (1, 2, 3), (2, 4), exif=sideways)
    save(tmp_path / "a/3.png", "RGBA", (0, 0, 0, 0))
    pixels, _, _ = read_image_folder(tmp_path)
    assert pixels[:, 1, 3].tolist() == [[9, 9, 9], [1, 2, 3], [255, 255, 255]]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("b/2.png", {"size": (5, 5)}, r"2\.png is 5 by 5 pixels, but .*1\.png is 2 by 4"),
        ("b/2.png", {"mode": "I;16"}, "more than 8 bits"),
        ("b/2.png", {"mode": "1", "size": (5000, 5000)}, "limit of 16,777,216 pixels"),
        ("a/2.jfif", {"format": "JPEG"}, r"2\.jfif would be left out"),
        ("a/more/2.png", {}, r"2\.png would be left out"),
        ("train/owl/2.png", {}, "train holds no images"),
    ],
)
def test_what_does_not_fit_is_refused(name, options, cause, tmp_path):
    save(tmp_path / "a/1.png")
    save(tmp_path / name, **options)
    with pytest.raises(InputError, match=cause):
        read_image_folder(tmp_path)
