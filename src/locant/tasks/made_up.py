"""A config's task on random tokens, for whatever needs its shapes and speed but not its corpus."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from locant.config.schema import Config
from locant.data.dataset import Dataset
from locant.data.packing import Sentences
from locant.data.trees import EXTRAS
from locant.data.vocabulary import Vocabulary
from locant.tasks.base import Task
from locant.tasks.build import build_task, task_class

_TEXTS = 4096
_LONGEST = 56  # WMT's sentences have about 28 pieces on average


@dataclass(frozen=True)
class _Numbers:
    """A vocabulary in which each token spells one digit, which every scheme accepts."""

    size: int
    start, mask, marks = Vocabulary.start, Vocabulary.mask, Vocabulary.marks

    def __len__(self) -> int:
        return self.size

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [str(i % 10) for i in ids]


def made_up_task(config: Config, vocab_size: int) -> Task:
    """The task, ready to give batches. It reads its corpus only if the model's shape needs it."""
    task_type = task_class(config)
    if task_type.shaped_by_corpus:
        return build_task(config)
    random = np.random.default_rng(0)
    offsets = np.cumsum(
        [0, *random.integers(min(config.data.max_length, _LONGEST), size=_TEXTS) + 1]
    )
    source, target = random.integers(vocab_size, size=(2, offsets[-1]), dtype=np.int32)
    flat_trees = dict.fromkeys(EXTRAS, np.zeros_like(source))
    task = task_type(config, Dataset("texts", _Numbers(vocab_size), None, {}, {}))
    task.train = Sentences(source, offsets, flat_trees), Sentences(target, offsets)
    return task
