"""A convolutional encoder and decoder, after ConvS2S (Gehring et al. 2017).

The residuals and norms are the Transformer's, in place of the paper's weight norm and scalings.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from locant.config.schema import ModelConfig
from locant.layers.basic import Linear
from locant.layers.ops.attention import dot_products, softmax, weighted_sum
from locant.layers.ops.cache import KVCache
from locant.layers.stack import Residual, Stack, StackOutput
from locant.positions.base import Mask, Positions, Stream

LeftContext = Float[Array, "batch window-1 d_model"]


class ConvEncoder(Stack):
    def setup(self) -> None:
        super().setup()
        self.conv = [GatedConvolution(self.config) for _ in range(self.layers)]

    def __call__(self, x: Stream, positions: Positions, *_: Any, **__: Any) -> StackOutput:
        x = embedded = self.dropout(self.positions.embed(x, positions))
        before = jnp.zeros((len(x), self.config.conv_window // 2, x.shape[-1]))
        for conv in self.conv:
            x = conv(x, positions, before)[0]
        return StackOutput(self.final_norm(x), layers=(embedded,))


class ConvDecoder(Stack):
    def setup(self) -> None:
        super().setup()
        self.conv = [GatedConvolution(self.config) for _ in range(self.layers)]
        self.attention = [_Attention(self.config) for _ in range(self.layers)]

    def __call__(
        self, x: Stream, positions: Positions, memory: Any = None, cache: Any = None, *_: Any
    ) -> StackOutput:
        [source], mask = memory.layers, memory.mask(positions)
        zeros = jnp.zeros((len(x), self.config.conv_window - 1, self.config.d_model))
        cache = cache or (zeros,) * self.layers
        x = embedded = self.dropout(self.positions.embed(x, positions))
        inputs, alignments = [], []
        for conv, attention, before in zip(self.conv, self.attention, cache, strict=True):
            x, last_inputs = conv(x, positions, before)
            x, alignment = attention(x, embedded, source, mask)
            inputs.append(last_inputs)
            alignments.append(alignment)
        return StackOutput(self.final_norm(x), tuple(inputs), alignments=tuple(alignments))

    def source_keys_and_values(self, encoded: StackOutput) -> list[KVCache]:
        """Keys are the encoder's output z, and values z + e add its input (equation 2)."""
        keys, values = encoded.output, (encoded.output + encoded.layers[0]) * 0.5**0.5
        dtype = self.config.dtype
        return [KVCache(keys[:, None].astype(dtype), values[:, None].astype(dtype))]


class GatedConvolution(nn.Module):
    """A * sigmoid(B), where [A B] is a linear map of a window within the token's sentence."""

    config: ModelConfig

    def setup(self) -> None:
        self.linear = Linear(self.config, 2 * self.config.d_model)
        self.residual = Residual(self.config)

    def __call__(
        self, x: Stream, positions: Positions, before: LeftContext
    ) -> tuple[Stream, LeftContext]:
        """The window covers `before` on the left, and the rest of its width on the right."""
        length, back = x.shape[1], before.shape[1]
        ahead = self.config.conv_window - 1 - back
        inputs = jnp.concatenate([before, self.residual.read(x)], axis=1)
        padded = jnp.pad(inputs, [(0, 0), (0, ahead), (0, 0)])
        window = [
            jnp.where(
                _in_sentence(positions, tap - back)[..., None], padded[:, tap : tap + length], 0
            )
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
        self, x: Stream, embedded: Stream, source: KVCache, mask: Mask
    ) -> tuple[Stream, Float[Array, "batch query key"]]:
        scale = self.config.d_model**-0.5 if self.config.scale_attention else 1.0
        queries = (self.query(self.residual.read(x)) + embedded) * scale
        queries = queries.reshape(len(mask), 1, -1, x.shape[-1]).astype(source.keys.dtype)
        weights = softmax(dot_products(queries, source.keys), mask)
        context = weighted_sum(weights.astype(queries.dtype), source.values).reshape(x.shape)
        return self.residual.add(x, self.output(context)), weights[:, 0]


def _in_sentence(positions: Positions, offset: int) -> Bool[Array, "batch length"]:
    """Whether the token at this offset is in the same sentence."""
    if offset <= 0:
        return positions.index + offset >= 0
    return jnp.pad(positions.segment, [(0, 0), (0, offset)])[:, offset:] == positions.segment
