"""Logits that grow with the number of keys, so that attention stays sharp in long texts."""

import math
from typing import Annotated, Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.values import Bound
from locant.positions.base import Heads, History, Pairs, PositionScheme, Stream
from locant.positions.registry import register

PerQuery = Float[Array, "batch #heads query 1"]


class Temperature(PositionScheme):
    """Multiplies a query's logits by a function of n, the number of keys that it sees."""

    shift_invariant = True

    def factor(self, log_n: PerQuery, layer: int) -> PerQuery:
        raise NotImplementedError

    def relate_layer(self, relation: Any, x: Stream, history: History, layer: int) -> PerQuery:
        visible = history.mask.sum(axis=-1)[:, None, :, None]
        return self.factor(jnp.log(jnp.maximum(visible, 1)), layer)  # padding may see no key

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: PerQuery, layer: int
    ) -> Pairs:
        return logits * relation


@register("log_n")
class LogN(Temperature):
    """Multiplies logits by max(1, ln n / ln trained_length), for n visible keys (Su 2023)."""

    trained_length: Annotated[int, Bound("at least 2", lambda n: n >= 2)] = 128

    training_free = True
    evaluation_options = ("trained_length",)

    def factor(self, log_n: PerQuery, layer: int) -> PerQuery:
        return jnp.maximum(log_n / math.log(self.trained_length), 1)


@register("scalable_softmax")
class ScalableSoftmax(Temperature):
    """Multiplies logits by a trained number times ln n, for n visible keys (Nakanishi 2025)."""

    def setup(self) -> None:
        shape = self.stack.layers, self.stack.heads
        self.slope = self.param("slope", nn.initializers.ones, shape)

    def factor(self, log_n: PerQuery, layer: int) -> PerQuery:
        return self.slope[layer, :, None, None] * log_n
