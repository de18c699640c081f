"""Relative and rotary positions in two dimensions, for the patches of an image."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from locant.config.schema import Natural, Positive
from locant.errors import InputError
from locant.positions.base import Heads, Labels, Positions, PositionScheme
from locant.positions.registry import register
from locant.positions.schemes.absolute import Layout
from locant.positions.schemes.rotary import plain_frequencies, rotate_pairs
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


@register("axial")
class Axial(PositionScheme):
    """Rotates half the pairs by a patch's column, and half by its row (Heo et al. 2024).

    Text is treated as an image with one row.

    """

    base: Positive = 100.0
    layout: Layout = "interleaved"

    shift_invariant = serves_cross_attention = True
    evaluation_options = ("base",)

    def __post_init__(self) -> None:
        if self.stack.d_k % 4:
            raise InputError(
                f"axial needs keys whose width is a multiple of 4, not {self.stack.d_k}."
            )
        super().__post_init__()

    def rotate(self, x: Heads, positions: Positions, layer: int) -> Heads:
        cell = [positions.index, jnp.zeros_like(positions.index)]
        if ROW in positions.extras:
            # Patches count from 0 here, and the class token is not rotated.
            cell = [jnp.maximum(positions.extras[axis] - 1, 0) for axis in (COLUMN, ROW)]
        theta = plain_frequencies(self.base, self.stack.d_k // 4)
        angles = jnp.concatenate([along[:, None, :, None] * theta for along in cell], -1)
        return rotate_pairs(x, angles, self.layout)
