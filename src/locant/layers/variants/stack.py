"""The Transformer's stack with the changes that a config asks for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from locant.config.schema import ModelConfig
from locant.layers.attention import Context, CrossAttention, SelfAttention, attend
from locant.layers.basic import Dropout
from locant.layers.ops.blockwise import attend_in_blocks
from locant.layers.ops.cache import KVCache, dense
from locant.layers.ops.fused import fused_attention
from locant.layers.stack import Block, FeedForward, Stack, StackOutput
from locant.layers.variants.compressed import CompressedAttention
from locant.layers.variants.gated import GatedFeedForward
from locant.layers.variants.grouped import GroupedAttention
from locant.layers.variants.local import attend_locally
from locant.layers.variants.parallel import ParallelBlock
from locant.layers.variants.relu_attention import relu_weights
from locant.layers.variants.views import Views
from locant.positions.base import Heads, Pairs


class VariantStack(Stack):
    """A Stack whose blocks, and whose view of the encoder, the config chooses."""

    letters: str = ""  # as in `model.attention_layers`

    def setup(self) -> None:
        super().setup()
        self.views = Views(self.config)

    def source_keys_and_values(self, encoded: StackOutput) -> list[KVCache]:
        views = zip(self.block, self.views(encoded.layers[1:]), strict=True)
        return [block.cross_attention.keys_and_values(view) for block, view in views]

    @nn.nowrap
    def make_block(self, layer: int) -> Block:
        c, kernel = self.config, _kernel(self.config)
        local = partial(attend_locally, kernel, c.local_block)
        full = partial(attend_in_blocks, kernel, c.query_block)
        is_grouped = c.key_value_heads or c.qk_norm or c.query_key_value_bias
        attention = GroupedAttention if is_grouped else SelfAttention
        self_attention: Any = {
            "F": partial(attention, attend=full),
            "L": partial(attention, attend=local),
            "M": partial(CompressedAttention, attend=kernel),
        }[self.letters[layer] if self.letters else "F"]
        feed_forward = GatedFeedForward if c.gated_feed_forward else FeedForward
        block = ParallelBlock if c.parallel_residual else Block
        return block(c, layer, self_attention, partial(CrossAttention, attend=kernel), feed_forward)


def _kernel(config: ModelConfig) -> Callable[..., Any]:
    if config.attention_kernel == "cudnn":
        return _attend_fused
    return partial(attend, softmax=relu_weights) if config.attention_weights == "relu" else attend


def _attend_fused(
    queries: Heads, source: KVCache, context: Context, dropout: Dropout
) -> tuple[Heads, Pairs]:
    """The scheme may only add a bias. XLA computes the weights only if something uses them."""
    scheme, relation, history, layer = context
    _, weights = attend(queries, source, context, dropout)
    keys, values = (dense(x, queries.shape[1]) for x in (source.keys, source.values))
    bias = None
    if scheme.using("score"):
        bias = scheme.score(jnp.zeros_like(weights), queries, keys, relation, layer)
    return fused_attention(queries, keys, values, history.mask, bias), weights
