"""Schemes that add a vector for each position to the stack's input, or add nothing."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from locant.config.schema import Count, Positive
from locant.positions.base import Positions, PositionScheme
from locant.positions.registry import register

Layout = Literal["interleaved", "split"]


@register("none")
class NoPositions(PositionScheme):
    """No position signal: only the decoder's causal mask tells order."""


@register("sinusoidal")
class Sinusoidal(PositionScheme):
    """Fixed sines and cosines (Vaswani et al. 2017, section 3.5)."""

    base: Positive = 10000.0
    layout: Layout = "interleaved"

    def embed(
        self, x: Float[Array, "batch length d_model"], positions: Positions
    ) -> Float[Array, "batch length d_model"]:
        return x + sinusoids(positions.index, self.stack.d_model, self.base, self.layout)


@register("learned")
class Learned(PositionScheme):
    """A trained vector for each position (Vaswani et al. 2017, Table 3, row E)."""

    max_length: Count = 512

    def setup(self) -> None:
        d_model = self.stack.d_model
        initial = nn.initializers.normal(d_model**-0.5)
        self.table = self.param("table", initial, (self.max_length, d_model))

    @nn.nowrap
    def length_limit(self) -> int:
        return self.max_length

    def embed(
        self, x: Float[Array, "batch length d_model"], positions: Positions
    ) -> Float[Array, "batch length d_model"]:
        # Past the table's end `take` gives NaN, where indexing would repeat the last row.
        return x + jnp.take(self.table, positions.index, axis=0)


def sinusoids(
    index: Int[Array, "*shape"], width: int, base: float, layout: Layout
) -> Float[Array, "*shape width"]:
    """PE(p, 2i) = sin(p / base^(2i/width)) and PE(p, 2i+1) = cos(the same), in float32."""
    frequencies = (base ** (-np.arange(0, width, 2) / width)).astype(np.float32)
    angles = index[..., None] * frequencies
    waves = jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1 if layout == "interleaved" else -2)
    return waves.reshape(*index.shape, -1)[..., :width]
