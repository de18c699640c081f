"""The encoding with which self-attention can be a convolution (Cordonnier et al. 2020)."""

import flax.linen as nn
import jax.numpy as jnp

from locant.positions.base import Heads, Offsets, Pairs, Positions, PositionScheme, offsets
from locant.positions.registry import register


@register("quadratic")
class Quadratic(PositionScheme):
    """Each head attends around a trained offset, with a trained width (Cordonnier et al. 2020)."""

    content: bool = True

    shift_invariant = serves_cross_attention = only_lowers_logits = True

    def __post_init__(self) -> None:
        self.discards_logits = not self.content
        super().__post_init__()

    def setup(self) -> None:
        shape = (self.stack.layers, self.stack.heads)
        self.centre = self.param("centre", nn.initializers.normal(2**0.5), shape)
        self.log_alpha = self.param("log_alpha", nn.initializers.zeros, shape)

    def relate(self, query: Positions, key: Positions) -> Offsets:
        return offsets(query, key)

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: Offsets, layer: int
    ) -> Pairs:
        """-alpha_h ((j - i) - centre_h)^2, beside the logits or in their place."""
        from_centre = relation[:, None] - self.centre[layer, :, None, None]
        bias = -jnp.exp(self.log_alpha[layer, :, None, None]) * from_centre**2
        return logits + bias if self.content else bias
