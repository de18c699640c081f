"""An encoder with a head for masked tokens, or for a label (Devlin et al. 2019)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.basic import ACTIVATIONS, Dropout, Linear, Norm
from locant.layers.variants.stack import VariantStack
from locant.models.base import TokenModel, Tokens
from locant.positions.base import Positions, Stream

TYPE = "type"  # in a token's extras: 0 in the first text of a pair, and 1 in the second
# The weights of the task heads. All other weights carry over to a run of another task.
HEADS = ("token_head", "token_norm", "output_embedding", "output_bias", "pooler", "label_head")


class EncoderOnly(TokenModel):
    def setup(self) -> None:
        self.encoder, self.input_table = self.stack(self.layer_config), self._table("embedding")
        self.type_table = self.param("types", nn.initializers.zeros, (2, self.config.d_model))

    def encode(self, tokens: Tokens, positions: Positions) -> Stream:
        types = self.type_table[positions.extras.get(TYPE, 0)]
        positions = self.encoder.positions.with_tokens(positions, tokens)
        return self.encoder(self.embed(self.input_table, tokens) + types, positions).output

    @nn.nowrap
    def stack(self, config: ModelConfig | None = None) -> VariantStack:
        c = config or self.config
        return VariantStack(c, c.positions, c.encoder_layers, causal=False, pieces=self.pieces)


class MaskedLanguageModel(EncoderOnly):
    def setup(self) -> None:
        super().setup()
        self.token_head = Linear(self.layer_config, self.config.d_model)
        self.token_norm = Norm(self.layer_config)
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
        self.pooler = Linear(self.layer_config, self.config.d_model)
        self.dropout = Dropout(self.config.dropout)
        self.label_head = nn.Dense(self.outputs, kernel_init=nn.initializers.normal(0.02))

    def __call__(
        self, tokens: Tokens, positions: Positions
    ) -> Float[Array, "batch length outputs"]:
        """A text's outputs are those of its first token."""
        pooled = jnp.tanh(self.pooler(self.encode(tokens, positions)).astype(jnp.float32))
        return self.label_head(self.dropout(pooled))
