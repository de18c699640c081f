"""What every encoder and decoder has, whatever its layers are."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.basic import Norm
from locant.layers.block import Stream
from locant.layers.dropout import Dropout
from locant.positions.base import StackShape
from locant.positions.combined import Combined


class StackOutput(NamedTuple):
    """What a pass through either half gives. XLA computes only the parts that are used."""

    output: Stream
    past: Any = None  # what the next tokens need: a pytree with `widened` and `following`
    layers: tuple[Stream, ...] = ()  # the input, and then each layer's output
    # A decoder's attention over the source, for each layer, as the mean of its heads.
    alignments: tuple[Float[Array, "batch query source"], ...] = ()

    @property
    def mean_alignment(self) -> Float[Array, "batch query source"]:
        return jnp.stack(self.alignments).mean(axis=0)


class Half(nn.Module):
    """An encoder is called with (x, positions), and a decoder also with (memory, past, slot).

    A decoder has two more methods. `memorise(encoded)` gives the keys and values of its Memory,
    and `empty_past(memory, slots, beam)` its past before the first token.
    """

    config: ModelConfig
    scheme: str
    layers: int
    causal: bool

    def setup(self) -> None:
        self.positions = Combined(self.shape, self.scheme)
        self.dropout = Dropout(self.config.dropout)
        self.norm = Norm(self.config)

    @property
    def shape(self) -> StackShape:
        c = self.config
        return StackShape(self.layers, c.heads, c.d_model, c.key_width, c.value_width, self.causal)

    @nn.nowrap
    def unbound_scheme(self) -> Combined:
        return Combined(self.shape, self.scheme, parent=None)

    @nn.nowrap
    def length_limit(self) -> int | None:
        return self.unbound_scheme().length_limit()

    def finished(self, x: Stream) -> Stream:
        """With post-norm, each sublayer has already ended in a norm."""
        return self.norm(x) if self.config.norm_placement == "pre" else x
