"""A Transformer's encoder or decoder: a position scheme and a pile of blocks."""

from functools import partial
from typing import Any

import jax
from jaxtyping import Array, Int

from locant.layers.attention import SelfAttention
from locant.layers.basic import Norm, product_dtype
from locant.layers.block import Block, Stream
from locant.layers.cache import Cache, KeyValues, write
from locant.layers.half import Half, StackOutput
from locant.layers.memory import Memory
from locant.layers.variants.compressed import CompressedAttention
from locant.layers.variants.local import LocalAttention
from locant.layers.variants.views import Views
from locant.positions.base import Positions

ATTENTION = {"F": SelfAttention, "L": LocalAttention, "M": CompressedAttention}


class Stack(Half):
    attention_layers: str = ""  # a key of ATTENTION for each layer; by default all are full

    def setup(self) -> None:
        super().setup()
        letters = self.attention_layers or "F" * self.layers
        self.block = [Block(self.config, i, ATTENTION[letter]) for i, letter in enumerate(letters)]
        self.embedding_norm = Norm(self.config)
        self.views = Views(self.config)

    def __call__(
        self,
        x: Stream,
        positions: Positions,
        memory: Memory | None = None,
        past: Cache | None = None,
        slot: Int[Array, ""] | int = 0,
    ) -> StackOutput:
        """Attends over `memory` too, if given. With `past`, the tokens join it at `slot`."""
        seen = positions if past is None else write(past.positions, positions, slot, axis=1)
        cache = None if past is None else seen
        contexts = {
            kind: kind.context(self.config, self.positions, positions, cache, slot)
            for kind in dict.fromkeys(block.attention for block in self.block)
        }
        memory_mask = None if memory is None else memory.mask(positions)

        x = self.positions.embed(x, positions)
        x = self.dropout(self.embedding_norm(x) if self.config.embedding_norm else x)
        streams, key_values, alignments = [x], [], []
        rematerialise = self.config.rematerialise and not self.is_initializing()
        for i, block in enumerate(self.block):
            if i > 0:
                x = self.positions.embed_layer(x, positions, i)
            source: Any = None if memory is None else (memory.layers[i], memory_mask)
            own_past = None if past is None else past.layers[i]
            layer = partial(block, context=contexts[block.attention], past=own_past, source=source)
            x, own_key_values, alignment = (jax.checkpoint(layer) if rematerialise else layer)(x)
            streams.append(self.finished(x))
            key_values.append(own_key_values)
            alignments += [] if alignment is None else [alignment]
        return StackOutput(
            streams[-1], Cache(seen, tuple(key_values)), tuple(streams), tuple(alignments)
        )

    def memorise(self, encoded: StackOutput) -> tuple[KeyValues, ...]:
        views = zip(self.block, self.views(encoded.layers[1:]), strict=True)
        return tuple(block.cross_attention.key_values(view) for block, view in views)

    def empty_past(self, memory: Memory, slots: int, beam: int) -> Cache:
        return Cache.empty(self.shape, len(memory.tokens), slots, product_dtype(self.config), beam)
