"""A causal language model: the decoder's stack, with no source to attend to."""

import flax.linen as nn
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.variants.stack import VariantStack
from locant.models.base import TokenModel
from locant.positions.base import Positions, Tokens


class DecoderOnly(TokenModel):
    def setup(self) -> None:
        self.decoder, self.target_table = self.stack(self.layer_config), self._table("embedding")
        tied = self.config.tie_embeddings
        self.output_table = self.target_table if tied else self._table("output_embedding")

    def __call__(self, tokens: Tokens, positions: Positions) -> Float[Array, "batch length vocab"]:
        """The logits of the next token, at each position."""
        return self.logits(self.decode(tokens, positions).output)

    @nn.nowrap
    def stack(self, config: ModelConfig | None = None) -> VariantStack:
        c = config or self.config
        return VariantStack(
            c, c.positions, c.decoder_layers, True, c.attention_layers, pieces=self.pieces
        )
