"""Rotary positions that decay with distance."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from locant.config.schema import Count, Positive
from locant.errors import InputError
from locant.positions.base import Heads, Pairs, Positions, PositionScheme
from locant.positions.registry import register
from locant.positions.schemes.absolute import Layout
from locant.positions.schemes.rotary import (
    QueryAndKey,
    dot_products,
    plain_frequencies,
    rotate_pairs,
)

# In units of scale_base. Over twice this distance a pair decays by e^80, and float32 ends at e^88.
_CENTRE = 32


@register("xpos")
class XPos(PositionScheme):
    """Rotary, where each pair's share of a logit decays with the distance (Sun et al. 2022)."""

    base: Positive = 10000.0
    layout: Layout = "interleaved"
    scale_base: Count = 512

    shift_invariant = replaces_logits = True
    evaluation_options = ("base",)

    def __post_init__(self) -> None:
        if not self.stack.causal:
            raise InputError(
                "xpos amplifies the keys after a query, so it needs causal attention. Put it in "
                "model.decoder_positions, and give an encoder another scheme."
            )
        if self.stack.d_k % 2:
            raise InputError(f"xpos needs keys of even width, not {self.stack.d_k}.")
        super().__post_init__()

    @nn.nowrap
    def length_limit(self) -> int:
        return 2 * _CENTRE * self.scale_base

    def relate(self, query: Positions, key: Positions) -> QueryAndKey:
        return query, key

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: QueryAndKey, layer: int
    ) -> Pairs:
        """Scales q by zeta^(i / scale_base) and k by zeta^(-j / scale_base), about one centre."""
        (query, key), pairs = relation, self.stack.d_k // 2
        theta = plain_frequencies(self.base, pairs)
        log_zeta = np.log((np.arange(pairs) / pairs + 0.4) / 1.4)

        def rotated(x: Heads, positions: Positions, sign: int) -> Heads:
            index = positions.index[:, None, :, None]
            scale = jnp.exp(sign * (index / self.scale_base - _CENTRE) * log_zeta)
            return rotate_pairs(x, index * theta, self.layout, scale)

        return dot_products(rotated(queries, query, 1), rotated(keys, key, -1))
