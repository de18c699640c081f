"""Rotary positions in two dimensions, for the patches of an image."""

import jax.numpy as jnp

from locant.config.schema import Positive
from locant.errors import InputError
from locant.positions.base import Heads, Positions, PositionScheme
from locant.positions.registry import register
from locant.positions.schemes.absolute import Layout
from locant.positions.schemes.grid import COLUMN, ROW
from locant.positions.schemes.rotary import plain_frequencies, rotate_pairs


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
