"""A causal language model: the decoder's stack, with no source to attend to."""

import flax.linen as nn
from jaxtyping import Array, Float, Int

from locant.layers.cache import Cache
from locant.layers.half import StackOutput
from locant.layers.stack import Stack
from locant.models.base import TokenModel, Tokens
from locant.positions.base import Positions


class DecoderOnly(TokenModel):
    def setup(self) -> None:
        self.decoder, self.input_table = self.stack(), self._table("embedding")
        tied = self.config.tie_embeddings
        self.output_table = self.input_table if tied else self._table("output_embedding")

    def __call__(self, tokens: Tokens, positions: Positions) -> Float[Array, "batch length vocab"]:
        """Logits for the token after each."""
        return self.logits(self.decode(tokens, positions).output)

    def decode(
        self,
        tokens: Tokens,
        positions: Positions,
        past: Cache | None = None,
        slot: Int[Array, ""] | int = 0,
    ) -> StackOutput:
        decoded = self.decoder(self._embed(self.input_table, tokens), positions, None, past, slot)
        return decoded._replace(output=self._scaled(decoded.output))

    @nn.nowrap
    def stack(self) -> Stack:
        c = self.config
        return Stack(c, c.positions, c.decoder_layers, True, c.attention_layers)
