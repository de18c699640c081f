"""Copying from the source: the pointer-generator (See et al. 2017)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from locant.config.schema import ModelConfig
from locant.layers.basic import Linear

_NEXT_TO_NOTHING = 1e-30


class Pointer(nn.Module):
    """P(w) = p P_vocab(w) + (1 - p) sum_{j: x_j = w} a_j, with the gate p = sigmoid(W h + b)."""

    config: ModelConfig

    @nn.compact
    def __call__(
        self,
        generated: Float[Array, "batch query vocab"],
        hidden: Float[Array, "batch query d_model"],
        attention: Float[Array, "batch query source"],
        source: Int[Array, "batch source"],
    ) -> Float[Array, "batch query vocab"]:
        """Takes and gives log-probabilities."""
        gate = Linear(self.config, 1, name="gate")(hidden).astype(jnp.float32)
        row, query, _ = jnp.indices(attention.shape, sparse=True)
        copied = jnp.zeros_like(generated).at[row, query, source[:, None]].add(attention)
        return jnp.logaddexp(
            nn.log_sigmoid(gate) + generated,
            nn.log_sigmoid(-gate) + jnp.log(jnp.maximum(copied, _NEXT_TO_NOTHING)),
        )
