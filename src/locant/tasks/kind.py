"""What each task with one stack must say of itself, and the trainer's task that follows from it."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from locant.config.schema import Config, ModelConfig
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.packing import Cursor
from locant.layers.target import target_of
from locant.models.base import Params
from locant.positions.base import Positions
from locant.tasks.base import HeldOut, Objective, Validation

Facts = Mapping[str, Any]  # the training set's summary, which gives the labels and an image's shape


class Scored(HeldOut, Protocol):
    def validate(self, params: Params) -> Validation: ...


class Kind:
    """Needs no training data, so a finished run can build one from its own folder."""

    unit: ClassVar[str] = "tokens"
    objective: Objective

    def __init__(self, config: Config, vocabulary: Any, facts: Facts) -> None:
        self.config, self.vocabulary, self.facts = config, vocabulary, facts
        self.model = self.network(config.model, len(vocabulary or ()), facts)
        self.length_limit: int | None = self.model.stack().length_limit()

    @staticmethod
    def network(config: ModelConfig, vocab_size: int, facts: Facts) -> Any:
        raise NotImplementedError

    @staticmethod
    def initial_weights(model: Any, facts: Facts, key: PRNGKeyArray) -> Params:
        return text_weights(model, key)

    @staticmethod
    def prepare(config: Config, vocabulary: Any) -> Dataset:
        raise NotImplementedError

    def read(self, corpus: str) -> tuple[list[Pair], Any]:
        """As a run would store it, and as `held_out` takes it."""
        raise NotImplementedError

    def examples(self, pairs: list[Pair], split: str) -> Any:
        """Of a split that a run has stored, for `held_out`."""
        return pairs

    def held_out(self, name: str, examples: Any) -> Scored:
        raise NotImplementedError

    def arranged(self, train: Any) -> Any:
        """The training set as `batches` takes it."""
        return train

    def batches(
        self, train: Any, start: Cursor, share: range | None
    ) -> Iterator[tuple[Any, Cursor]]:
        raise NotImplementedError

    def counted(self, batch: Any) -> int:
        raise NotImplementedError

    @property
    def rows(self) -> int:
        return self.config.batch_rows

    @property
    def step_flops(self) -> int:
        raise NotImplementedError


class DatasetTask:
    """Building one checks every example against the position scheme's limits."""

    def __init__(self, kind: type[Kind], config: Config, data: Dataset) -> None:
        self.config, self.data = config, data
        self._kind = own = kind(config, data.vocabulary, data.summary["train"])
        self.objective, self.rows, self.unit = own.objective, own.rows, own.unit
        self.step_flops, self.counted = own.step_flops, own.counted
        self._train = own.arranged(data.train)
        self.held_out = {
            split: own.held_out(getattr(config.data, split) or split, own.examples(pairs, split))
            for split, pairs in data.texts.items()
        }

    @property
    def dtype(self) -> str:
        return target_of(self.config.model).dtype

    def batches(self, start: Cursor, share: range | None = None) -> Iterator[tuple[Any, Cursor]]:
        return self._kind.batches(self._train, start, share)

    def validate(self, params: Params) -> Validation:
        return self.held_out["dev"].validate(params)


def text_weights(model: Any, key: PRNGKeyArray) -> Params:
    row: Any = jax.ShapeDtypeStruct((1, 1), jnp.int32)
    return dict(model.lazy_init(key, row, Positions(row, row))["params"])


def bound(model: Any, params: Params, key: PRNGKeyArray | None = None) -> Any:
    return model.bind({"params": params}, rngs=None if key is None else {"dropout": key})
