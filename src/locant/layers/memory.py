"""The source as a decoder sees it: computed once, and shared by all of a sentence's beams."""

from typing import Self

import jax
from flax import struct
from jaxtyping import Array, Bool, Int

from locant.layers.cache import KeyValues, padded
from locant.positions.base import Positions
from locant.positions.distances import attention_mask


class Memory(struct.PyTreeNode):
    tokens: Int[Array, "batch source"]
    positions: Positions
    layers: tuple[KeyValues, ...]
    focus: Bool[Array, "batch query source"] | None = None  # hides all that lies outside it

    def mask(self, queries: Positions) -> Bool[Array, "batch query source"]:
        """`queries` has a row for each beam. Here a sentence's beams share one row."""
        by_sentence = jax.tree.map(lambda x: x.reshape(len(self.tokens), -1), queries)
        mask = attention_mask(by_sentence, self.positions)
        return mask if self.focus is None else mask & self.focus

    def widened(self, width: int) -> Self:
        tokens, positions = padded((self.tokens, self.positions), width, axis=1)
        layers = tuple(layer.widened(width) for layer in self.layers)
        return self.replace(tokens=tokens, positions=positions, layers=layers)
