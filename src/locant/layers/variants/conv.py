"""A convolutional encoder and decoder, after ConvS2S (Gehring et al. 2017).

The residuals and norms are the Transformer's, in place of the paper's weight norm and scalings.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from locant.config.schema import ModelConfig
from locant.layers.basic import Linear, product_dtype
from locant.layers.block import Residual, Stream
from locant.layers.cache import Carry, KeyValues
from locant.layers.half import Half, StackOutput
from locant.layers.memory import Memory
from locant.layers.ops.products import masked_softmax
from locant.positions.base import Positions

Before = Float[Array, "batch window-1 d_model"]


class ConvEncoder(Half):
    def setup(self) -> None:
        super().setup()
        self.conv = [GatedConvolution(self.config) for _ in range(self.layers)]

    def __call__(self, x: Stream, positions: Positions) -> StackOutput:
        x = embedded = self.dropout(self.positions.embed(x, positions))
        before = jnp.zeros((len(x), self.config.conv_window // 2, x.shape[-1]))
        for conv in self.conv:
            x, _ = conv(x, positions, before)
        return StackOutput(self.finished(x), layers=(embedded,))


class ConvDecoder(Half):
    def setup(self) -> None:
        super().setup()
        self.conv = [GatedConvolution(self.config) for _ in range(self.layers)]
        self.attention = [_Attention(self.config) for _ in range(self.layers)]

    def __call__(
        self, x: Stream, positions: Positions, memory: Memory, past: Carry | None, slot: Any
    ) -> StackOutput:
        [source], mask = memory.layers, memory.mask(positions)
        past = past or self.empty_past(memory, 0, len(x) // len(mask))
        x = embedded = self.dropout(self.positions.embed(x, positions))
        inputs, alignments = [], []
        for conv, attention, before in zip(self.conv, self.attention, past.arrays, strict=True):
            x, last_inputs = conv(x, positions, before)
            x, alignment = attention(x, embedded, source, mask)
            inputs.append(last_inputs)
            alignments.append(alignment)
        return StackOutput(self.finished(x), Carry(tuple(inputs)), alignments=tuple(alignments))

    def memorise(self, encoded: StackOutput) -> tuple[KeyValues]:
        """Keys are the encoder's output z, and values z + e add its input (equation 2)."""
        keys, values = encoded.output, (encoded.output + encoded.layers[0]) * 0.5**0.5
        return (
            KeyValues(*(x[:, None].astype(product_dtype(self.config)) for x in (keys, values))),
        )

    def empty_past(self, memory: Memory, slots: int, beam: int) -> Carry:
        shape = len(memory.tokens) * beam, self.config.conv_window - 1, self.config.d_model
        return Carry((jnp.zeros(shape),) * self.layers)


class GatedConvolution(nn.Module):
    """A * sigmoid(B), where [A B] is a linear map of a window of the token's own sentence."""

    config: ModelConfig

    def setup(self) -> None:
        self.linear = Linear(self.config, 2 * self.config.d_model)
        self.residual = Residual(self.config)

    def __call__(self, x: Stream, positions: Positions, before: Before) -> tuple[Stream, Before]:
        """The window reaches back over `before`, and ahead by what is left of it."""
        length, back = x.shape[1], before.shape[1]
        ahead = self.config.conv_window - 1 - back
        inputs = jnp.concatenate([before, self.residual.read(x)], axis=1)
        padded = jnp.pad(inputs, [(0, 0), (0, ahead), (0, 0)])
        window = [
            jnp.where(_inside(positions, tap - back)[..., None], padded[:, tap : tap + length], 0)
            for tap in range(self.config.conv_window)
        ]
        update = nn.glu(self.linear(jnp.concatenate(window, axis=-1)))
        return self.residual.add(x, update), inputs[:, length:]


class _Attention(nn.Module):
    """One head in every layer. Its query adds the target's embedding g (equation 1)."""

    config: ModelConfig

    def setup(self) -> None:
        self.query = Linear(self.config, self.config.d_model)
        self.output = Linear(self.config, self.config.d_model)
        self.residual = Residual(self.config)

    def __call__(
        self, x: Stream, embedded: Stream, source: KeyValues, mask: Bool[Array, "batch query key"]
    ) -> tuple[Stream, Float[Array, "batch query key"]]:
        scale = self.config.d_model**-0.5 if self.config.scale_attention else 1.0
        queries = (self.query(self.residual.read(x)) + embedded) * scale
        queries = queries.reshape(len(mask), 1, -1, x.shape[-1]).astype(source.keys.dtype)
        weights = masked_softmax(source.logits(queries), mask)
        context = source.mixture(weights.astype(source.values.dtype)).reshape(x.shape)
        return self.residual.add(x, self.output(context)), weights[:, 0]


def _inside(positions: Positions, offset: int) -> Bool[Array, "batch length"]:
    """Whether the token so far away is in the same sentence."""
    if offset <= 0:
        return positions.index + offset >= 0
    return jnp.pad(positions.segment, [(0, 0), (0, offset)])[:, offset:] == positions.segment
