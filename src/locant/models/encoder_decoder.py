"""The Transformer: embeddings, an encoder, a decoder and logits (Vaswani et al. 2017, figure 1)."""

from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.stack import Memory, Stack, StackOutput
from locant.models.base import TokenModel
from locant.positions.base import Positions, Tokens


class EncoderDecoder(TokenModel):
    """The plain Transformer. models/architectures.py builds the variants on it."""

    stack_classes: ClassVar[tuple[type[Stack], type[Stack]]] = Stack, Stack
    left_to_right: ClassVar[bool] = True

    def setup(self) -> None:
        self.encoder, self.decoder = self.stacks(self.layer_config)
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
        return self.logits(self.decode(shifted_target, target_positions, memory).output)

    def encode(self, tokens: Tokens, positions: Positions) -> Memory:
        encoded = self.read(tokens, positions)
        return Memory(tokens, positions, self.decoder.source_keys_and_values(encoded))

    def read(self, tokens: Tokens, positions: Positions) -> StackOutput:
        positions = self.encoder.positions.with_tokens(positions, tokens)
        return self.encoder(self.embed(self.source_table, tokens), positions)

    @nn.nowrap
    def stacks(self, c: ModelConfig) -> tuple[Stack, Stack]:
        (encoder, decoder), pieces = self.stack_classes, self.pieces
        return (
            encoder(c, c.schemes["encoder"], c.encoder_layers, causal=False, pieces=pieces),
            decoder(c, c.schemes["decoder"], c.decoder_layers, self.left_to_right, pieces=pieces),
        )
