"""A label for an image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt8

from locant.config.schema import Config, ModelConfig
from locant.data.dataset import Dataset
from locant.data.formats.image_folder import read_image
from locant.data.lengths import require_within
from locant.data.packing import Cursor, permutation
from locant.errors import InputError
from locant.models.base import Params
from locant.models.flops import one_stack_flops
from locant.models.vision import VisionTransformer
from locant.system.replicas import dealt_out
from locant.tasks.base import Mask, Summary, Task
from locant.tasks.images import data as images
from locant.tasks.labels import LabelledSet, Outputs, answers_of
from locant.tasks.objective import Loss, Objective, Step, initial_weights

_EVALUATION_SLOTS = 4096
Pixels = UInt8[np.ndarray, "rows height width channels"]


class ImageBatch(NamedTuple):
    pixels: Pixels
    labels: Int[np.ndarray, " rows"]  # from 1; 0 is an empty row


@dataclass(frozen=True, kw_only=True)
class ImageObjective(Objective):
    shape: tuple[int, ...]  # of an image

    def init(self, key: PRNGKeyArray) -> Params:
        pixels = jax.ShapeDtypeStruct((1, *self.shape), jnp.uint8)
        return initial_weights(self.model, key, (pixels,))

    def loss(
        self, params: Params, batch: ImageBatch, key: PRNGKeyArray | None = None, step: Step = 0
    ) -> Loss:
        outputs, real = self.bound(params, key)(batch.pixels), jnp.asarray(batch.labels) > 0
        losses = self.losses(outputs, batch.labels - 1)
        return jnp.where(real, losses, 0).sum(), real.sum()


class ImageClassification(Task):
    shaped_by_corpus = True

    @staticmethod
    def prepare(config: Config, vocabulary: None) -> Dataset[dict[str, images.Images]]:
        return images.prepare(config.data)

    @staticmethod
    def build_model(config: ModelConfig, vocab_size: int, summary: Summary) -> VisionTransformer:
        return VisionTransformer(config, len(summary.get("labels", ())))

    @staticmethod
    def initial_weights(model: VisionTransformer, summary: Summary, key: PRNGKeyArray) -> Params:
        return ImageObjective(model, shape=tuple(summary["image_shape"])).init(key)

    @staticmethod
    def why_not_fused(config: Config) -> str:
        return "needs an even length, which a class token and a grid seldom have"

    def build_objective(self) -> ImageObjective:
        config, shape = self.config, tuple(self.summary["image_shape"])
        (height, width, _), size = shape, config.model.patch_size
        if height % size or width % size:
            raise InputError(
                f"model.patch_size ({size}) does not divide images of {height} by {width}."
            )
        require_within(self.length_limit, self.length, "an image's patches")
        if config.train.batch_tokens < self.length:
            raise InputError(f"train.batch_tokens cannot hold one image of {self.length} tokens.")
        return ImageObjective(self.model, config.train.label_smoothing, shape=shape)

    @property
    def length(self) -> int:
        """An image's tokens: the class token, and its patches."""
        height, width, _ = self.summary["image_shape"]
        return 1 + height * width // self.config.model.patch_size**2

    def training_set(self) -> images.Images:
        return self.data.train["train"]

    def read(self, corpus: str) -> images.Images:
        shape, labels = self.summary["image_shape"], self.summary["labels"]
        return images.read_like_training(corpus, shape, labels)

    def examples(self, split: str) -> images.Images:
        if self.data.train:
            return self.data.train[split]
        # A run folder has a hash of each image, and not its pixels.
        data = self.config.data
        corpus = getattr(data, split)
        found = self.read(corpus) if corpus else images.prepare(replace(data, test="")).train[split]
        if images.stored(found) != self.data.texts[split]:
            raise InputError(f"the images of data.{split} have changed since the run was trained.")
        return found

    def held_out_set(self, name: str, examples: images.Images) -> "ImageSet":
        return ImageSet(self, name, examples)

    def subset(self, held_out: Any, mask: Mask) -> "ImageSet":
        return ImageSet(self, held_out.name, held_out.images.where(mask))

    def predict(self, params: Params, texts: Mapping[int, str], name: str) -> list[str]:
        """Each line is the path of an image."""
        paths = [Path(text.strip()).expanduser() for text in texts.values()]
        pixels = np.concatenate([self.checked_pixels(read_image(p), str(p)) for p in paths])
        return answers_of(self.outputs(pixels, params), self.summary["labels"])

    def checked_pixels(self, given: Any, name: str = "an image") -> Pixels:
        """One image or several, as a batch in the shape of training. Grey ones may become RGB."""
        pixels, shape = np.asarray(given), tuple(self.summary["image_shape"])
        fits = pixels.ndim <= 4 and pixels.shape[-3:] in (shape, (*shape[:2], 1))
        if not fits or pixels.dtype != np.uint8:
            raise InputError(
                f"{name} must be uint8 of the shape {shape}, as in training, and not "
                f"{pixels.dtype} of {pixels.shape}."
            )
        return np.broadcast_to(pixels, (len(pixels) if pixels.ndim == 4 else 1, *shape))

    def outputs(self, pixels: Pixels, params: Params) -> Outputs:
        model, total = self.model.unfused(), len(pixels)
        rows = max(1, min(total, _EVALUATION_SLOTS // self.length))
        # The last batch wraps round, so all have one shape.
        batches = [np.arange(first, first + rows) % total for first in range(0, total, rows)]

        def outputs(params: Params, members: np.ndarray) -> Outputs:
            return np.asarray(_outputs(model, params, pixels[members]))

        with dealt_out(outputs, params, batches) as results:
            return np.concatenate(list(results))[:total]

    def batches(
        self, start: Cursor, share: range | None = None
    ) -> Iterator[tuple[ImageBatch, Cursor]]:
        train, share = self.train, share or range(self.rows)
        stream = _shuffled(len(train.labels), self.config.seed, start)
        while True:
            members, cursors = zip(*islice(stream, self.rows), strict=True)
            ours = list(members[share.start : share.stop])
            pixels = np.zeros((len(share), *train.pixels.shape[1:]), np.uint8)
            labels = np.zeros(len(share), np.int32)
            pixels[: len(ours)] = train.pixels[ours]
            labels[: len(ours)] = train.labels[ours] + 1
            yield ImageBatch(pixels, labels), cursors[-1]

    def counted(self, batch: ImageBatch) -> int:
        return int(np.count_nonzero(batch.labels))

    @property
    def rows(self) -> int:
        return self.config.train.batch_tokens // self.length

    @property
    def step_flops(self) -> int:
        model = self.config.model
        patch = model.d_model * model.patch_size**2 * self.summary["image_shape"][2]
        return one_stack_flops(model, model.encoder_layers, self.rows, self.length, patch)


class ImageSet(LabelledSet):
    def __init__(self, task: ImageClassification, name: str, examples: images.Images) -> None:
        pairs, outputs = images.stored(examples), partial(task.outputs, examples.pixels)
        super().__init__(task.config, name, examples.names, pairs, examples.labels, outputs)
        self.images = examples


def _shuffled(size: int, seed: int, start: Cursor) -> Iterator[tuple[int, Cursor]]:
    for epoch in count(start.epoch):
        order = permutation(size, seed, epoch)
        for row in range(start.row if epoch == start.epoch else 0, size):
            yield order[row], Cursor(epoch, 0, row + 1)


@partial(jax.jit, static_argnums=0)
def _outputs(model: Any, params: Params, pixels: Array) -> Any:
    with model.target.precision():
        return model.apply({"params": params}, pixels)
