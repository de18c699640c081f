"""One encoder or decoder layer (Vaswani et al. 2017, section 3.1)."""

import flax.linen as nn
from jaxtyping import Array, Bool, Float

from locant.config.schema import ModelConfig
from locant.layers.attention import Context, CrossAttention, Seen, SelfAttention
from locant.layers.basic import Norm
from locant.layers.cache import KeyValues
from locant.layers.dropout import Dropout
from locant.layers.feed_forward import FeedForward

Stream = Float[Array, "batch length d_model"]


class Residual(nn.Module):
    """Post-norm is norm(x + f(x)), and pre-norm is x + f(norm(x)). The sum stays float32."""

    config: ModelConfig

    def setup(self) -> None:
        self.norm = Norm(self.config)
        self.dropout = Dropout(self.config.dropout)

    def read(self, x: Stream) -> Stream:
        return self.norm(x) if self.config.norm_placement == "pre" else x

    def add(self, x: Stream, update: Stream) -> Stream:
        update = self.dropout(update).astype(x.dtype)
        x = x + update if self.config.residuals else update
        return self.norm(x) if self.config.norm_placement == "post" else x


class Block(nn.Module):
    """Self-attention, attention over a source if there is one, then the feed-forward network."""

    config: ModelConfig
    layer: int
    attention: type[SelfAttention] = SelfAttention

    def setup(self) -> None:
        self.self_attention = self.attention(self.config, self.layer)
        self.self_residual = Residual(self.config)
        self.cross_attention = CrossAttention(self.config)
        self.cross_residual = Residual(self.config)
        self.feed_forward = FeedForward(self.config)
        self.feed_forward_residual = Residual(self.config)

    def __call__(
        self,
        x: Stream,
        context: Context,
        past: Seen | None,
        source: tuple[KeyValues, Bool[Array, "batch query key"]] | None,
    ) -> tuple[Stream, Seen, Float[Array, "batch query key"] | None]:
        update, seen = self.self_attention(self.self_residual.read(x), context, past)
        x, alignment = self.self_residual.add(x, update), None
        if source is not None:
            update, alignment = self.cross_attention(self.cross_residual.read(x), *source)
            x = self.cross_residual.add(x, update)
        if self.config.feed_forward:
            update = self.feed_forward(self.feed_forward_residual.read(x))
            x = self.feed_forward_residual.add(x, update)
        return x, seen, alignment
