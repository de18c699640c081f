"""Contextual position encoding (Golovneva et al. 2024)."""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.values import Bound
from locant.positions.base import CausalScheme, Heads, History, Mask, Pairs, Stream
from locant.positions.ops import sums_after
from locant.positions.registry import register


@register("cope")
class Cope(CausalScheme):
    """Each query counts only the keys that it chooses: CoPE (Golovneva et al. 2024)."""

    positions: Annotated[int, Bound("at least 2", lambda n: n >= 2)] = 16

    shift_invariant = True

    def setup(self) -> None:
        shape = (self.stack.layers, self.positions, self.stack.d_k)
        self.table = self.param("table", nn.initializers.zeros, shape)

    def relate_layer(self, relation: None, x: Stream, history: History, layer: int) -> Mask:
        return history.mask

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: Mask, layer: int
    ) -> Pairs:
        """e_ij += q_i . table[p_ij], with p_ij the sum of sigmoid(e_it) over j <= t <= i."""
        gates = jnp.where(relation[:, None], nn.sigmoid(logits), 0)
        # The paper's q carries no 1/sqrt(d_k) here.
        unscale = self.stack.d_k**0.5 if self.stack.scaled else 1.0
        by_position = queries @ self.table[layer].T * unscale
        return logits + _interpolate(by_position, gates + sums_after(gates))


@jax.vmap
def _interpolate(
    values: Float[Array, "heads query positions"], position: Float[Array, "heads query key"]
) -> Float[Array, "heads query key"]:
    """Linear between whole positions, and constant past the last."""
    count, slopes = values.shape[-1], jnp.diff(values, append=values[..., -1:])
    below = jnp.minimum(position, count - 1).astype(jnp.int32)
    # On a CPU, one flat index is several times faster than `take_along_axis`. As one complex
    # number, a value and its slope share a look-up, and their gradients a scatter.
    flat = below + jnp.arange(0, values.size, count).reshape(*values.shape[:-1], 1)
    found = jax.lax.complex(values, slopes).ravel().at[flat].get(mode="promise_in_bounds")
    return found.real + found.imag * (position - below)
