"""From token ids to vectors, and from vectors to logits: what every model of text has."""

from dataclasses import replace
from typing import Any, Self

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from locant.config.schema import ModelConfig
from locant.layers.basic import TRANSPOSED, product_dtype
from locant.layers.block import Stream
from locant.layers.ops.products import FEW_ROWS, project_few
from locant.layers.target import Target, target_of

Tokens = Int[Array, "batch length"]


Params = dict[str, Any]


class Model(nn.Module):
    config: ModelConfig

    @property
    def target(self) -> Target:
        return target_of(self.config)

    @nn.nowrap
    def unfused(self) -> Self:
        return self.clone(config=replace(self.config, attention_kernel="xla"))


class TokenModel(Model):
    """A subclass that predicts tokens sets `output_table`."""

    vocab_size: int

    def logits(self, hidden: Float[Array, "*tokens d_model"]) -> Float[Array, "*tokens vocab"]:
        hidden, table = (x.astype(product_dtype(self.config)) for x in (hidden, self.output_table))
        rows = hidden.reshape(-1, self.config.d_model)
        if len(rows) <= FEW_ROWS and TRANSPOSED in self.variables:
            return project_few(rows, table).reshape(*hidden.shape[:-1], -1)
        return jnp.einsum("...d,vd->...v", hidden, table, preferred_element_type=jnp.float32)

    def _table(self, name: str) -> Float[Array, "vocab d_model"]:
        d_model = self.config.d_model
        return self.param(name, nn.initializers.normal(d_model**-0.5), (self.vocab_size, d_model))

    def _embed(self, table: Float[Array, "vocab d_model"], tokens: Tokens) -> Stream:
        scale = self.config.d_model**0.5 if self.config.scale_embeddings else 1.0
        return jnp.take(table, tokens, axis=0) * scale

    def _scaled(self, output: Float[Array, "*tokens d_model"]) -> Float[Array, "*tokens d_model"]:
        return output * (self.config.d_model**-0.5 if self.config.scale_output else 1.0)
