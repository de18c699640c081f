from pathlib import Path

import pytest
from PIL import Image

from tests.tasks.support import held_out_digits

RUNS = Path(__file__).parents[1] / "fixtures/release_1/runs"


def stored(task, side):
    return (RUNS / task / f"predictions/dev.{side}.txt").read_text("utf-8").splitlines()


def predict(command, task, path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    status, out, err = command("predict", RUNS / task, "--input", path)
    return status, out.split("\n")[:-1], err


def test_texts_get_the_labels_that_training_stored(command, tmp_path):
    texts, labels = stored("classification", "source"), stored("classification", "hypothesis")
    found = predict(command, "classification", tmp_path / "in", [texts[0], " ", *texts[1:]])
    assert found[:2] == (0, [labels[0], "", *labels[1:]])


@pytest.mark.slow
def test_images_get_the_labels_that_training_stored(command, tmp_path):
    paths = [tmp_path / f"{i}.png" for i in range(len(held_out_digits()))]
    for path, pixels in zip(paths, held_out_digits(), strict=True):
        Image.fromarray(pixels[..., 0]).save(path)
    found = predict(command, "images", tmp_path / "in", paths)
    assert found[:2] == (0, stored("images", "hypothesis"))
    Image.new("L", (9, 8)).save(paths[3])
    status, _, err = predict(command, "images", tmp_path / "in", paths)
    assert status == 2 and "3.png must be uint8 of the shape (8, 8, 1)" in err


@pytest.mark.parametrize(
    "name, line, cause",
    [
        ("a.tsv", "a dog\tyes", "line 1 has 1 tab. This model"),
        ("a.tsv", "text\tlabel", "a header with the column label"),
        ("a.jsonl", "{}", ".jsonl"),
    ],
)
def test_a_table_is_not_taken_for_texts(name, line, cause, command, tmp_path):
    status, out, err = predict(command, "classification", tmp_path / name, [line])
    assert (status, out) == (2, []) and cause in err
