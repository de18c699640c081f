"""Relative positions in two dimensions, for the patches of an image."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from locant.config.schema import Natural
from locant.positions.base import Labels, Positions
from locant.positions.registry import register
from locant.positions.schemes.shaw import Shaw

# Both count from 1. They are 0 for a token outside the grid, such as the class token.
ROW, COLUMN = "row", "column"


@register("grid_relative")
class GridRelative(Shaw):
    """Shaw's vectors, for each offset in rows and columns (Wu et al. 2021). Text is one row."""

    clip: Natural = 4

    serves_cross_attention = False

    @property
    def _labels(self) -> int:
        return (2 * self.clip + 1) ** 2 + 1

    def relate(self, query: Positions, key: Positions) -> Labels:
        """(2k + 1) clip(down) + clip(across), and a separate label for a pair off the grid."""
        of_query, of_key = _cells(query)[..., :, None], _cells(key)[..., None, :]
        down, across = jnp.clip(of_key - of_query, -self.clip, self.clip) + self.clip
        on_grid = (of_query[0] > 0) & (of_key[0] > 0)
        return jnp.where(on_grid, (2 * self.clip + 1) * down + across, self._labels - 1)


def _cells(positions: Positions) -> Int[Array, "2 batch length"]:
    if ROW in positions.extras:
        return jnp.stack([positions.extras[ROW], positions.extras[COLUMN]])
    return jnp.stack([jnp.ones_like(positions.index), positions.index])
