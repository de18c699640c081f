"""An encoder or a decoder: a position scheme and a pile of blocks."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
from jaxtyping import Array, Int

from locant.config.schema import ModelConfig
from locant.layers.attention import Context
from locant.layers.basic import Norm
from locant.layers.block import Block, Stream
from locant.layers.cache import Cache, write
from locant.layers.dropout import Dropout
from locant.layers.masks import attention_mask
from locant.positions.base import Positions, StackShape
from locant.positions.combined import Combined


class Stack(nn.Module):
    config: ModelConfig
    scheme: str
    layers: int
    causal: bool

    def setup(self) -> None:
        self.positions = Combined(self.shape, self.scheme)
        self.dropout = Dropout(self.config.dropout)
        self.block = [Block(self.config, layer) for layer in range(self.layers)]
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

    def __call__(
        self,
        x: Stream,
        positions: Positions,
        memory: Cache | None = None,
        past: Cache | None = None,
        slot: Int[Array, ""] | int = 0,
    ) -> tuple[Stream, Cache]:
        """Attends over `memory` too, if given. With `past`, the tokens join it at `slot`."""
        seen = positions if past is None else write(past.positions, positions, slot, axis=1)
        mask = attention_mask(positions, seen, self.causal)
        relation = self.positions.relate(positions, seen)
        context = Context(self.positions, positions, relation, mask, slot)
        if memory is not None:
            sentences = len(memory.positions.index)
            by_sentence = jax.tree.map(lambda a: a.reshape(sentences, -1), positions)
            memory_mask = attention_mask(by_sentence, memory.positions)

        x = self.dropout(self.positions.embed(x, positions))
        layers, rematerialise = [], self.config.rematerialise and not self.is_initializing()
        for i, block in enumerate(self.block):
            if i > 0:
                x = self.positions.embed_layer(x, positions, i)
            source: Any = None if memory is None else (memory.layers[i], memory_mask)
            own_past = None if past is None else past.layers[i]
            layer = partial(block, context=context, past=own_past, source=source)
            x, key_values = (jax.checkpoint(layer) if rematerialise else layer)(x)
            layers.append(key_values)
        if self.config.norm_placement == "pre":
            x = self.norm(x)
        return x, Cache(seen, tuple(layers))

    def memorise(self, encoded: Stream, positions: Positions) -> Cache:
        """Every layer's cross-attention keys and values, computed once for a source."""
        return Cache(positions, tuple(b.cross_attention.key_values(encoded) for b in self.block))
