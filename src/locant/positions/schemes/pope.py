"""Polar positions: a feature's content sets only its magnitude, and position only its phase."""

import flax.linen as nn
import jax.numpy as jnp

from locant.config.schema import Positive
from locant.positions.base import Heads, Pairs, Positions, PositionScheme
from locant.positions.registry import register
from locant.positions.schemes.rotary import Angles, dot_products, plain_frequencies


@register("pope")
class PoPE(PositionScheme):
    """Scores softplus(q) softplus(k) cos((j - i) theta + delta) (Gopalakrishnan et al. 2025)."""

    base: Positive = 10000.0

    shift_invariant = serves_cross_attention = replaces_logits = True
    evaluation_options = ("base",)

    def setup(self) -> None:
        shape = self.stack.layers, self.stack.heads, self.stack.d_k
        self.phase = self.param("phase", nn.initializers.zeros, shape)

    def relate(self, query: Positions, key: Positions) -> list[Angles]:
        theta = plain_frequencies(self.base, self.stack.d_k)
        return [positions.index[:, None, :, None] * theta for positions in (query, key)]

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: list[Angles], layer: int
    ) -> Pairs:
        (i_theta, j_theta), root = relation, self.stack.d_k**0.5 if self.stack.scaled else 1.0
        # Unlike jnp.clip, this passes the whole gradient at the bound 0, where delta starts.
        delta = self.phase[layer, :, None]
        delta = jnp.where(delta > 0, 0, jnp.where(delta < -2 * jnp.pi, -2 * jnp.pi, delta))
        # The queries carry 1/sqrt(d_k), which belongs outside the softplus.
        q = nn.softplus(queries.astype(jnp.float32) * root) / root
        k = nn.softplus(keys.astype(jnp.float32))
        return dot_products(
            _cartesian(q, i_theta - delta).astype(queries.dtype),
            _cartesian(k, j_theta).astype(keys.dtype),
        )


def _cartesian(magnitudes: Heads, angles: Angles) -> Heads:
    return jnp.concatenate([magnitudes * jnp.cos(angles), magnitudes * jnp.sin(angles)], -1)
