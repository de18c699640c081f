"""Rotary positions (Su et al. 2021), and two ways to stretch them over longer sentences."""

import math
from typing import Annotated, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from locant.config.schema import Natural, NonNegative, Positive
from locant.config.values import Bound
from locant.errors import InputError
from locant.positions.base import Heads, Positions, PositionScheme
from locant.positions.registry import register
from locant.positions.schemes.absolute import Layout


@register("rotary")
class Rotary(PositionScheme):
    """Turns pairs of query and key features by angles that grow with position (Su et al. 2021).

    A `factor` above 1 slows every pair (Chen et al. 2023), or with YaRN the slow ones (Peng et
    al. 2024).
    """

    base: Positive = 10000.0
    layout: Layout = "interleaved"
    factor: Annotated[float, Bound("at least 1", lambda x: x >= 1)] = 1.0
    scaling: Literal["interpolation", "yarn"] = "interpolation"
    trained_length: Natural = 0
    slow_turns: NonNegative = 1.0
    fast_turns: Positive = 32.0

    shift_invariant = serves_cross_attention = True
    evaluation_options = ("factor", "scaling", "trained_length", "slow_turns", "fast_turns")

    def __post_init__(self) -> None:
        if self.stack.d_k % 2:
            raise InputError(f"rotary needs keys of even width, not {self.stack.d_k}.")
        if self.scaling == "yarn":
            if not self.trained_length or self.slow_turns >= self.fast_turns:
                raise InputError(
                    "rotary(scaling=yarn) needs trained_length, the most tokens in a training "
                    "sentence, and slow_turns below fast_turns."
                )
        else:
            for option in ("trained_length", "slow_turns", "fast_turns"):
                if getattr(self, option) != getattr(Rotary, option):
                    raise InputError(f"rotary's {option} has no effect without scaling=yarn.")
        super().__post_init__()

    @nn.nowrap
    def frequencies(self) -> Float[np.ndarray, " pairs"]:
        """theta_m = base^(-2m/d_k), of which the share that is not kept is divided by `factor`."""
        theta = self.base ** (-np.arange(0, self.stack.d_k, 2) / self.stack.d_k)
        kept = np.zeros_like(theta)
        if self.scaling == "yarn":
            turns = self.trained_length * theta / (2 * np.pi)
            kept = np.interp(turns, [self.slow_turns, self.fast_turns], [0, 1])
        return (theta * (kept + (1 - kept) / self.factor)).astype(np.float32)

    def rotate(self, x: Heads, positions: Positions, layer: int) -> Heads:
        # In float32: bfloat16 cannot tell neighbouring positions apart past 256.
        angles = positions.index[:, None, :, None] * self.frequencies()
        gain = 0.1 * math.log(self.factor) + 1 if self.scaling == "yarn" else 1.0
        sin, cos = gain * jnp.sin(angles), gain * jnp.cos(angles)
        shape, axis = ((-1, 2), -1) if self.layout == "interleaved" else ((2, -1), -2)
        a, b = jnp.unstack(x.reshape(*x.shape[:-1], *shape), axis=axis)
        turned = jnp.stack([a * cos - b * sin, a * sin + b * cos], axis)
        return turned.reshape(x.shape).astype(x.dtype)
