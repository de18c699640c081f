"""Positions that attend to each other, separately from the tokens (Ke et al. 2021, section 3)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.schema import Count
from locant.positions.base import Heads, Pairs, Positions, PositionScheme
from locant.positions.registry import register

Projected = Float[Array, "rows heads width"]


@register("tupe")
class Tupe(PositionScheme):
    """Trained positions score each other, and never join the input: TUPE (Ke et al. 2021)."""

    max_length: Count = 512
    untie_first: bool = True

    # Going first in a sum keeps its scaling off another term's bias, as TUPE-R needs.
    replaces_logits = True

    def setup(self) -> None:
        s, initial = self.stack, nn.initializers.normal(self.stack.d_model**-0.5)
        self.table = self.param("table", initial, (self.max_length, s.d_model))
        if self.untie_first:
            self.first_table = self.param("first_table", initial, (2, s.d_model))
        self.norm = nn.LayerNorm(epsilon=1e-5)
        self.query_kernel = self.param("query_kernel", initial, (s.d_model, s.heads, s.d_k))
        self.key_kernel = self.param("key_kernel", initial, (s.d_model, s.heads, s.d_k))

    @nn.nowrap
    def length_limit(self) -> int:
        return self.max_length

    def _project(self, table: Float[Array, "rows d_model"]) -> tuple[Projected, Projected]:
        p = self.norm(table)
        queries = jnp.tensordot(p, self.query_kernel, 1) * self.stack.d_k**-0.5
        return queries, jnp.tensordot(p, self.key_kernel, 1)

    def relate(self, query: Positions, key: Positions) -> Pairs:
        """(p_i U_Q) . (p_j U_K) / sqrt(d_k), which all layers share."""
        queries, keys = self._project(self.table)
        # Past the table's end `take` gives NaN, where indexing would repeat the last row.
        queries, keys = jnp.take(queries, query.index, axis=0), jnp.take(keys, key.index, axis=0)
        scores = jnp.einsum("bqhd,bkhd->bhqk", queries, keys)
        if not self.untie_first:
            return scores
        # The paper's reset of [CLS]. Each of its two values is an extra vector's score with itself.
        from_first, to_first = jnp.einsum("rhd,rhd->rh", *self._project(self.first_table))
        scores = jnp.where(key.index[:, None, None, :] == 0, to_first[:, None, None], scores)
        return jnp.where(query.index[:, None, :, None] == 0, from_first[:, None, None], scores)

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: Pairs, layer: int
    ) -> Pairs:
        """Both terms over sqrt(2 d_k), so that their sum has the variance of one."""
        return (logits + relation) * 2**-0.5
