"""The Transformer's stack with the changes that a config asks for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from locant.config.schema import ModelConfig
from locant.layers.attention import Context, CrossAttention, SelfAttention, attend
from locant.layers.basic import Dropout
from locant.layers.ops.cache import KVCache
from locant.layers.ops.fused import fused_attention
from locant.layers.stack import Block, Stack, StackOutput
from locant.layers.variants.compressed import CompressedAttention
from locant.layers.variants.local import attend_locally
from locant.layers.variants.relu_attention import relu_weights
from locant.layers.variants.views import Views
from locant.positions.base import Heads, Pairs


class VariantStack(Stack):
    """A Stack whose attention, and whose view of the encoder, the config chooses."""

    letters: str = ""  # as in `model.attention_layers`

    def setup(self) -> None:
        super().setup()
        self.views = Views(self.config)

    def source_keys_and_values(self, encoded: StackOutput) -> list[KVCache]:
        views = zip(self.block, self.views(encoded.layers[1:]), strict=True)
        return [block.cross_attention.keys_and_values(view) for block, view in views]

    @nn.nowrap
    def make_block(self, layer: int) -> Block:
        kernel = _kernel(self.config)
        local = partial(attend_locally, kernel, self.config.local_block)
        self_attention: Any = {
            "F": partial(SelfAttention, attend=kernel),
            "L": partial(SelfAttention, attend=local),
            "M": partial(CompressedAttention, attend=kernel),
        }[self.letters[layer] if self.letters else "F"]
        return Block(self.config, layer, self_attention, partial(CrossAttention, attend=kernel))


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
    bias = None
    if scheme.using("score"):
        bias = scheme.score(jnp.zeros_like(weights), queries, source.keys, relation, layer)
    return fused_attention(queries, source.keys, source.values, history.mask, bias), weights
