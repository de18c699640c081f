"""The parallel residual of GPT-NeoX (Black et al. 2022)."""

from typing import Any

from locant.layers.attention import Context
from locant.layers.ops.cache import KVCache
from locant.layers.stack import Alignment, Block
from locant.positions.base import Stream


class ParallelBlock(Block):
    """x + attention(norm_1(x)) + feed_forward(norm_2(x)): each sublayer reads the block's input."""

    def __call__(
        self, x: Stream, context: Context, cache: Any, source: tuple[KVCache, Context] | None
    ) -> tuple[Stream, KVCache, Alignment | None]:
        context, alignment = context.in_layer(self.layer, cache), None
        update, cache = self.self_attention(self.self_residual.read(x), context, cache)
        y = self.self_residual.add(x, update)
        if source is not None:
            update, weights = self.cross_attention(self.cross_residual.read(x), *source)
            y, alignment = self.cross_residual.add(y, update), weights.mean(axis=1)
        update = self.feed_forward(self.feed_forward_residual.read(x), context)
        y = self.feed_forward_residual.add(y, update)
        return y, cache._replace(kept=tuple(context.history.kept)), alignment
