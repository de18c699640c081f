"""A label for an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from locant.config.schema import Config, ModelConfig
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.lengths import require_within
from locant.data.packing import Cursor, permutation
from locant.errors import InputError
from locant.models.base import Params
from locant.models.flops import one_stack_flops
from locant.models.vision import VisionTransformer
from locant.tasks.images import data as images
from locant.tasks.kind import Facts, Kind, bound
from locant.tasks.labels import LabelledSet, Outputs, label_losses

_EVALUATION_SLOTS = 4096


class ImageBatch(NamedTuple):
    pixels: UInt8[np.ndarray, "rows height width channels"]
    labels: Int[np.ndarray, " rows"]  # from 1; 0 is an empty row


@dataclass(frozen=True)
class ImageObjective:
    model: VisionTransformer
    shape: tuple[int, ...]
    smoothing: float = 0.0

    def init(self, key: PRNGKeyArray) -> Params:
        pixels = jax.ShapeDtypeStruct((1, *self.shape), jnp.uint8)
        return dict(self.model.lazy_init(key, pixels)["params"])

    def loss(
        self, params: Params, batch: ImageBatch, key: PRNGKeyArray | None = None, step: Any = 0
    ) -> tuple[Float[Array, ""], Int[Array, ""]]:
        outputs, real = bound(self.model, params, key)(batch.pixels), jnp.asarray(batch.labels) > 0
        losses = label_losses(outputs, batch.labels - 1, self.smoothing)
        return jnp.where(real, losses, 0).sum(), real.sum()


class ImageClassification(Kind):
    unit = "images"

    def __init__(self, config: Config, vocabulary: None, facts: Facts) -> None:
        super().__init__(config, vocabulary, facts)
        (height, width, _), size = facts["image_shape"], config.model.patch_size
        if height % size or width % size:
            raise InputError(
                f"model.patch_size ({size}) does not divide images of {height} by {width}."
            )
        self.length = 1 + (height // size) * (width // size)
        require_within(self.length_limit, self.length, "an image's patches")
        if config.train.batch_tokens < self.length:
            raise InputError(f"train.batch_tokens cannot hold one image of {self.length} tokens.")
        shape = tuple(facts["image_shape"])
        self.objective = ImageObjective(self.model, shape, config.train.label_smoothing)

    @staticmethod
    def network(config: ModelConfig, vocab_size: int, facts: Facts) -> VisionTransformer:
        return VisionTransformer(config, len(facts.get("labels", ())))

    @staticmethod
    def initial_weights(model: VisionTransformer, facts: Facts, key: PRNGKeyArray) -> Params:
        return ImageObjective(model, tuple(facts["image_shape"])).init(key)

    @staticmethod
    def prepare(config: Config, vocabulary: None) -> Dataset[dict[str, images.Images]]:
        return images.prepare(config.data)

    def read(self, corpus: str) -> tuple[list[Pair], images.Images]:
        found = images.read(corpus)
        own = list(found.pixels.shape[1:]), list(found.names)
        if own != (self.facts["image_shape"], self.facts["labels"]):
            raise InputError(f"{corpus} and the run's training set differ in size or in labels.")
        return images.stored(found), found

    def examples(self, pairs: list[Pair], split: str) -> images.Images:
        """A run stores a hash of each image, and not its pixels."""
        found = images.prepare(self.config.data)
        if found.texts[split] != pairs:
            raise InputError(f"the images of data.{split} have changed since the run was trained.")
        return found.train[split]

    def arranged(self, train: dict[str, images.Images]) -> images.Images:
        return train["train"]

    def held_out(self, name: str, examples: images.Images) -> LabelledSet:
        model = self.model.unfused()
        total = len(examples.labels)
        rows = max(1, min(total, _EVALUATION_SLOTS // self.length))

        def outputs(params: Params) -> Outputs:
            # The last batch wraps round, so all have one shape.
            batches = (np.arange(first, first + rows) % total for first in range(0, total, rows))
            found = [_outputs(model, params, examples.pixels[members]) for members in batches]
            return np.concatenate(found)[:total]

        pairs = images.stored(examples)
        return LabelledSet(self.config, examples.names, pairs, examples.labels, outputs)

    def batches(
        self, train: images.Images, start: Cursor, share: range | None
    ) -> Iterator[tuple[ImageBatch, Cursor]]:
        stream, share = (
            _shuffled(len(train.labels), self.config.seed, start),
            share or range(self.rows),
        )
        while True:
            members, cursors = zip(*islice(stream, self.rows), strict=True)
            own = list(members[share.start : share.stop])
            pixels = np.zeros((len(share), *train.pixels.shape[1:]), np.uint8)
            labels = np.zeros(len(share), np.int32)
            pixels[: len(own)], labels[: len(own)] = train.pixels[own], train.labels[own] + 1
            yield ImageBatch(pixels, labels), cursors[-1]

    def counted(self, batch: ImageBatch) -> int:
        return int(np.count_nonzero(batch.labels))

    @property
    def rows(self) -> int:
        return self.config.train.batch_tokens // self.length

    @property
    def step_flops(self) -> int:
        model = self.config.model
        patch = model.d_model * model.patch_size**2 * self.facts["image_shape"][2]
        return one_stack_flops(model, model.encoder_layers, self.rows, self.length, patch)


def _shuffled(size: int, seed: int, start: Cursor) -> Iterator[tuple[int, Cursor]]:
    for epoch in count(start.epoch):
        order = permutation(size, seed, epoch)
        for row in range(start.row if epoch == start.epoch else 0, size):
            yield order[row], Cursor(epoch, 0, row + 1)


_outputs = jax.jit(lambda model, params, pixels: bound(model, params)(pixels), static_argnums=0)
