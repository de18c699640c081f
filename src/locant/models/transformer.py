"""The encoder-decoder Transformer (Vaswani et al. 2017)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from locant.config.schema import ModelConfig
from locant.errors import InputError
from locant.layers.basic import TRANSPOSED, product_dtype
from locant.layers.block import Stream
from locant.layers.cache import Cache
from locant.layers.kernels import FEW_ROWS, project_few
from locant.layers.stack import Stack
from locant.positions.base import Positions
from locant.positions.registry import tree_terms

Tokens = Int[Array, "batch length"]


class Transformer(nn.Module):
    """Dropout is on when the model is applied with `rngs={"dropout": key}`, and off without."""

    config: ModelConfig
    vocab_size: int

    def setup(self) -> None:
        self.encoder, self.decoder = self._stacks()
        if self.config.tie_embeddings:
            self.source_table = self.target_table = self.output_table = self._table("embedding")
        else:
            self.source_table = self._table("source_embedding")
            self.target_table = self._table("target_embedding")
            self.output_table = self._table("output_embedding")

    def __call__(
        self,
        source: Tokens,
        source_positions: Positions,
        shifted_target: Tokens,
        target_positions: Positions,
    ) -> Float[Array, "batch length vocab"]:
        """Logits for each target token, given the tokens before it."""
        memory = self.encode(source, source_positions)
        hidden, _ = self.decode(shifted_target, target_positions, memory)
        return self.logits(hidden)

    def encode(self, tokens: Tokens, positions: Positions) -> Cache:
        encoded, _ = self.encoder(self._embed(self.source_table, tokens), positions)
        return self.decoder.memorise(encoded, positions)

    def decode(
        self,
        tokens: Tokens,
        positions: Positions,
        memory: Cache,
        past: Cache | None = None,
        slot: Int[Array, ""] | int = 0,
    ) -> tuple[Stream, Cache]:
        embedded = self._embed(self.target_table, tokens)
        hidden, seen = self.decoder(embedded, positions, memory, past, slot)
        return hidden * (self.config.d_model**-0.5 if self.config.scale_output else 1.0), seen

    def logits(self, hidden: Stream) -> Float[Array, "batch length vocab"]:
        hidden, table = (x.astype(product_dtype(self.config)) for x in (hidden, self.output_table))
        rows = hidden.reshape(-1, self.config.d_model)
        if len(rows) <= FEW_ROWS and TRANSPOSED in self.variables:
            return project_few(rows, table).reshape(*hidden.shape[:2], -1)
        return jnp.einsum("bld,vd->blv", hidden, table, preferred_element_type=jnp.float32)

    def empty_cache(self, sentences: int, slots: int, beam: int = 1) -> Cache:
        return Cache.empty(self.decoder.shape, sentences, slots, product_dtype(self.config), beam)

    @nn.nowrap
    def length_limits(self) -> tuple[int | None, int | None]:
        """The longest source and target that the schemes allow. Refuses a misspelt scheme."""
        encoder, decoder = self._stacks()
        return encoder.length_limit(), decoder.length_limit()

    @nn.nowrap
    def unfusable_schemes(self) -> list[str]:
        return [name for stack in self._stacks() for name in stack.unbound_scheme().unfusable()]

    @nn.nowrap
    def needs_trees(self) -> bool:
        """Whether the source's positions must carry dependency trees."""
        return bool(tree_terms(self.config.encoder_positions or self.config.positions))

    @nn.nowrap
    def _stacks(self) -> tuple[Stack, Stack]:
        c = self.config
        if c.decoder_positions and (names := tree_terms(c.decoder_positions)):
            raise InputError(
                f"model.decoder_positions cannot use {names[0]}: a target has no dependency tree "
                "while it is being written. Put it in model.positions or model.encoder_positions."
            )
        return (
            Stack(c, c.encoder_positions or c.positions, c.encoder_layers, causal=False),
            Stack(c, c.decoder_positions or c.positions, c.decoder_layers, causal=True),
        )

    def _table(self, name: str) -> Float[Array, "vocab d_model"]:
        d_model = self.config.d_model
        return self.param(name, nn.initializers.normal(d_model**-0.5), (self.vocab_size, d_model))

    def _embed(self, table: Float[Array, "vocab d_model"], tokens: Tokens) -> Stream:
        scale = self.config.d_model**0.5 if self.config.scale_embeddings else 1.0
        return jnp.take(table, tokens, axis=0) * scale
