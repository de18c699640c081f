import errno
import os

import pytest

from locant.errors import InputError
from locant.system.files import read_json, replacing, write_bytes


def test_of_two_writers_to_one_file_each_leaves_it_whole(tmp_path):
    path = tmp_path / "output"
    with replacing(path) as slow, slow.open("w", buffering=1) as file:
        file.write("slow, first half\n")
        write_bytes(path, b"quick\n")
        assert path.read_text() == "quick\n"
        file.write("slow, second half\n")
    assert path.read_text() == "slow, first half\nslow, second half\n"
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_that_a_killed_writer_left_is_cleared(tmp_path):
    for name in (".4.partial", ".4.0123abcd.partial", ".40.0123abcd.partial"):
        (tmp_path / name).mkdir()
    with replacing(tmp_path / "4") as scratch:
        scratch.mkdir()
    assert sorted(path.name for path in tmp_path.iterdir()) == [".40.0123abcd.partial", "4"]


def test_the_longest_name_can_be_written(tmp_path):
    path = tmp_path / ("\N{GRINNING FACE}" * 63)
    write_bytes(path, b"whole")
    assert path.read_bytes() == b"whole"


def test_a_failed_write_names_its_file_and_keeps_the_old_one(tmp_path):
    path = tmp_path / "output"
    path.write_text("old")
    with pytest.raises(OSError) as failure, replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert (failure.value.filename, failure.value.errno) == (str(path), errno.ENOSPC)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]

    with pytest.raises(FileNotFoundError) as failure:
        write_bytes(tmp_path / "missing" / "output", b"")
    assert failure.value.filename == str(tmp_path / "missing" / "output")


def test_a_failed_read_while_writing_keeps_its_own_name(tmp_path):
    with pytest.raises(FileNotFoundError) as failure, replacing(tmp_path / "output"):
        (tmp_path / "input").read_text()
    assert failure.value.filename == str(tmp_path / "input")


@pytest.mark.parametrize("depth", [101, 900, 100_000])
@pytest.mark.parametrize(("opening", "closing"), ["[]", ('{"a":', "}")])
def test_deep_json_is_refused(tmp_path, opening, closing, depth):
    path = tmp_path / "deep.json"
    path.write_text(opening * 100 + "1" + closing * 100)
    assert read_json(path)
    path.write_text(opening * depth + "1" + closing * depth)
    with pytest.raises(InputError, match=r"deep\.json is nested deeper than the limit of 100"):
        read_json(path)
