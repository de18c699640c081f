"""Projected sinusoids of the offset inside self-attention (Dai et al. 2019, section 3.3)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.schema import Positive
from locant.positions.base import Heads, Pairs, Positions, PositionScheme
from locant.positions.registry import register
from locant.positions.schemes.absolute import sinusoids

Sinusoids = tuple[Float[Array, "batch query width"], Float[Array, "batch key width"]]


@register("transformer_xl")
class TransformerXL(PositionScheme):
    """Queries attend to a projected sinusoid of the offset, and to keys (Dai et al. 2019)."""

    base: Positive = 10000.0

    shift_invariant = serves_cross_attention = True

    def setup(self) -> None:
        s = self.stack
        self.width = s.d_model + s.d_model % 2  # every sine needs its cosine
        self.u = self.param("u", nn.initializers.normal(0.02), (s.heads, s.d_k))
        self.v = self.param("v", nn.initializers.normal(0.02), (s.heads, s.d_k))
        shape = (s.layers, s.heads, s.d_k, self.width)
        self.kernel = self.param("kernel", nn.initializers.normal(self.width**-0.5), shape)

    def relate(self, query: Positions, key: Positions) -> Sinusoids:
        return (
            sinusoids(query.index, self.width, self.base, "split"),
            sinusoids(key.index, self.width, self.base, "split"),
        )

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: Sinusoids, layer: int
    ) -> Pairs:
        """e_ij += u . k_j + (q_i + v) . W R(i - j).

        The formulas for sin(i - j) and cos(i - j) split the last term into a vector for i times
        R(j). So no vector is stored for each pair, and no offset is out of range.
        """
        u, v = (x * self.stack.d_k**-0.5 for x in (self.u, self.v))  # scaled like the queries
        of_queries, of_keys = relation
        sin, cos = jnp.split(of_queries[:, None], 2, axis=-1)
        projected = jnp.einsum("bhqd,hdw->bhqw", queries + v[:, None], self.kernel[layer])
        of_sin, of_cos = jnp.split(projected, 2, axis=-1)
        rotated = jnp.concatenate([of_cos * sin - of_sin * cos, of_sin * sin + of_cos * cos], -1)
        by_key = jnp.einsum("hd,bhkd->bhk", u, keys)[:, :, None]
        return logits + by_key + jnp.einsum("bhqw,bkw->bhqk", rotated, of_keys)
