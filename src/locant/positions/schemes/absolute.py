"""Schemes that give the stack's input a vector for each position, or nothing."""

from dataclasses import field
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from locant.config.schema import Count, Natural, Positive
from locant.errors import InputError
from locant.positions.base import Positions, PositionScheme, Stream
from locant.positions.registry import register

Layout = Literal["interleaved", "split"]


@register("none")
class NoPositions(PositionScheme):
    """No position signal: only the decoder's causal mask tells order (Kazemnejad et al. 2023)."""

    shift_invariant = serves_cross_attention = True


class Absolute(PositionScheme):
    """Adds a vector for each position, or puts it in place of the last `concat_width` features."""

    concat_width: Natural = field(default=0, kw_only=True)
    every_layer: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.concat_width >= self.stack.d_model:
            raise InputError(
                f"concat_width ({self.concat_width}) leaves the tokens none of the model's "
                f"{self.stack.d_model} features."
            )
        super().__post_init__()

    @property
    def width(self) -> int:
        return self.concat_width or self.stack.d_model

    @nn.nowrap
    def uses_hook(self, name: str) -> bool:
        return self.every_layer if name == "embed_layer" else super().uses_hook(name)

    def vectors(self, positions: Positions) -> Float[Array, "batch length width"]:
        raise NotImplementedError

    def embed(self, x: Stream, positions: Positions) -> Stream:
        if self.concat_width:
            return jnp.concatenate([x[..., : -self.width], self.vectors(positions)], axis=-1)
        return x + self.vectors(positions)

    def embed_layer(self, x: Stream, positions: Positions, layer: int) -> Stream:
        return self.embed(x, positions) if self.every_layer else x


@register("sinusoidal")
class Sinusoidal(Absolute):
    """Fixed sines and cosines (Vaswani et al. 2017, section 3.5)."""

    base: Positive = 10000.0
    layout: Layout = "interleaved"

    def vectors(self, positions: Positions) -> Float[Array, "batch length width"]:
        return sinusoids(positions.index, self.width, self.base, self.layout)


@register("learned")
class Learned(Absolute):
    """A trained vector for each position (Vaswani et al. 2017, Table 3, row E)."""

    max_length: Count = 512

    def setup(self) -> None:
        initial = nn.initializers.normal(self.stack.d_model**-0.5)
        self.table = self.param("table", initial, (self.max_length, self.width))

    @nn.nowrap
    def length_limit(self) -> int:
        return self.max_length

    def vectors(self, positions: Positions) -> Float[Array, "batch length width"]:
        # Past the table's end `take` gives NaN, where indexing would repeat the last row.
        return jnp.take(self.table, positions.index, axis=0)


def sinusoids(
    index: Int[Array, "*shape"], width: int, base: float, layout: Layout
) -> Float[Array, "*shape width"]:
    """PE(p, 2i) = sin(p / base^(2i/width)) and PE(p, 2i+1) = cos(the same), in float32."""
    frequencies = (base ** (-np.arange(0, width, 2) / width)).astype(np.float32)
    angles = index[..., None] * frequencies
    waves = jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1 if layout == "interleaved" else -2)
    return waves.reshape(*index.shape, -1)[..., :width]
