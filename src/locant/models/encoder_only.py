"""An encoder with a head for masked tokens, or for a label (Devlin et al. 2019)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.layers.basic import Linear, Norm
from locant.layers.block import Stream
from locant.layers.dropout import Dropout
from locant.layers.feed_forward import ACTIVATIONS
from locant.layers.stack import Stack
from locant.models.base import TokenModel, Tokens
from locant.positions.base import Positions

TYPE = "type"  # in a token's extras: 0 in the first text of a pair, and 1 in the second
# The weights that a task has of its own. All the others pass from run to run.
HEADS = ("token_head", "token_norm", "output_embedding", "output_bias", "pooler", "label_head")


class EncoderOnly(TokenModel):
    def setup(self) -> None:
        self.encoder, self.input_table = self.stack(), self._table("embedding")
        self.type_table = self.param("types", nn.initializers.zeros, (2, self.config.d_model))

    def encode(self, tokens: Tokens, positions: Positions) -> Stream:
        types = self.type_table[positions.extras.get(TYPE, 0)]
        return self.encoder(self._embed(self.input_table, tokens) + types, positions).output

    @nn.nowrap
    def stack(self) -> Stack:
        return Stack(self.config, self.config.positions, self.config.encoder_layers, causal=False)


class MaskedLanguageModel(EncoderOnly):
    def setup(self) -> None:
        super().setup()
        self.token_head, self.token_norm = (
            Linear(self.config, self.config.d_model),
            Norm(self.config),
        )
        tied = self.config.tie_embeddings
        self.output_table = self.input_table if tied else self._table("output_embedding")
        self.output_bias = self.param("output_bias", nn.initializers.zeros, (self.vocab_size,))

    def __call__(self, tokens: Tokens, positions: Positions) -> Float[Array, "batch length vocab"]:
        return self.logits(self.transform(self.encode(tokens, positions))) + self.output_bias

    def transform(self, x: Float[Array, "*tokens d_model"]) -> Float[Array, "*tokens d_model"]:
        x = ACTIVATIONS[self.config.activation](self.token_head(x)).astype(jnp.float32)
        return self._scaled(self.token_norm(x))


class TextClassifier(EncoderOnly):
    outputs: int  # one for each label, or one number

    def setup(self) -> None:
        super().setup()
        self.pooler, self.dropout = (
            Linear(self.config, self.config.d_model),
            Dropout(self.config.dropout),
        )
        self.label_head = nn.Dense(self.outputs, kernel_init=nn.initializers.normal(0.02))

    def __call__(
        self, tokens: Tokens, positions: Positions
    ) -> Float[Array, "batch length outputs"]:
        """A text's outputs are those of its first token."""
        pooled = jnp.tanh(self.pooler(self.encode(tokens, positions)).astype(jnp.float32))
        return self.label_head(self.dropout(pooled))
