"""Patches and their positions against their definitions, and the images that a run is scored on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from locant.errors import InputError
from locant.models.vision import grid_positions
from locant.positions.base import StackShape
from locant.positions.schemes.grid import GridRelative
from locant.tasks.images import task as images
from tests.tasks.support import apply, random_task


def test_grid_labels_tell_offsets_apart_and_nothing_else():
    positions, offsets = grid_positions(1, 3, 5), {}
    scheme = GridRelative(StackShape(1, 1, 2, 2, 2, False), clip=2, keys=False, values=False)
    [labels] = scheme.apply({}, positions, positions, method="relate").tolist()
    for i, j in np.ndindex(16, 16):
        offset = np.clip(np.subtract(divmod(j - 1, 5), divmod(i - 1, 5)), -2, 2)
        offsets.setdefault(labels[i][j], set()).add(tuple(offset) if i and j else "class token")
    assert sorted(offsets) == list(range(26)) and all(len(own) == 1 for own in offsets.values())


def test_without_positions_only_moving_whole_patches_changes_nothing():
    summary = {"labels": list("abc"), "image_shape": [4, 6, 3]}
    task, params = random_task("images", summary, model__patch_size=2, model__positions="none")
    image = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    moved = [np.roll(image, shift, (0, 1)) for shift in [(0, 0), (2, 2), (0, 1)]]
    same, by_patches, by_a_pixel = apply(task.model, params, np.stack(moved))
    assert_allclose(by_patches, same, atol=1e-5)
    assert np.abs(by_a_pixel - same).max() > 1e-3


def test_a_finished_run_reads_only_the_images_that_it_scores(tmp_path):
    image = pytest.importorskip("PIL.Image", reason="needs the extra `images`")
    (tmp_path / "b").mkdir()
    image.new("L", (2, 2), 7).save(tmp_path / "b/1.png")
    summary = {"labels": list("ab"), "image_shape": [2, 2, 1]}
    corpora = {"data__train": str(tmp_path / "gone"), "data__test": str(tmp_path)}
    task, _ = random_task("images", summary, model__patch_size=2, **corpora)
    task.data.texts["test"] = images.stored(images.read(str(tmp_path)))
    assert task.examples("test").labels.tolist() == [1]
    image.new("L", (2, 2), 8).save(tmp_path / "b/1.png")
    with pytest.raises(InputError, match="have changed"):
        task.examples("test")
