"""Attention that sees where it looked a step ago (after Chorowski et al. 2015)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.basic import Linear

REACH = 7


class LocationScore(nn.Module):
    """e_j += sum_o f_o alpha'_(j+o): the last weights, convolved with the filter f = W h + b.

    That is Luong's score for keys that have the convolution's features added to them.
    """

    config: ModelConfig

    @nn.compact
    def __call__(
        self, hidden: Float[Array, "rows width"], previous: Float[Array, "rows source"]
    ) -> Float[Array, "rows source"]:
        taps, length = 2 * REACH + 1, previous.shape[1]
        padded = jnp.pad(previous, [(0, 0), (REACH, REACH)])
        around = jnp.stack([padded[:, tap : tap + length] for tap in range(taps)], axis=1)
        return (Linear(self.config, taps, name="filter")(hidden)[:, :, None] * around).sum(axis=1)
