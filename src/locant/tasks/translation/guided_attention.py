"""A loss that draws attention over the source towards the diagonal (Tachibana et al. 2018)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.layers.stack import Memory, StackOutput
from locant.positions.base import Positions, sentence_lengths


@dataclass(frozen=True)
class GuidedAttention:
    """Token t pays sum_n A_tn (1 - exp(-(n/N - t/T)^2 / 2g^2)), with A the mean of all heads."""

    weight: float
    width: float  # g

    def __call__(
        self, decoded: StackOutput, positions: Positions, memory: Memory
    ) -> Float[Array, ""]:
        target = positions.index / sentence_lengths(positions)
        source = memory.positions.index / sentence_lengths(memory.positions)
        cost = 1 - jnp.exp(-((source[:, None] - target[:, :, None]) ** 2) / (2 * self.width**2))
        paid = (decoded.mean_alignment * cost).sum(axis=-1)
        return self.weight * jnp.where(positions.segment > 0, paid, 0).sum()
