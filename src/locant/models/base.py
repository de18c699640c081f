"""What all models share, and the embeddings and softmax of those that read text."""

from dataclasses import KW_ONLY, replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.ops.linear import TRANSPOSED, table_logits
from locant.layers.stack import Memory, StackOutput
from locant.positions.base import NO_PIECES, CacheIndex, Pieces, Positions, Stream, Tokens
from locant.system.jax_runtime import Target, best_dtype

Params = dict[str, Any]
Table = Float[Array, "vocab d_model"]


class Model(nn.Module):
    """A whole network. Dropout is on when it is applied with `rngs={"dropout": key}`."""

    config: ModelConfig

    @property
    def target(self) -> Target:
        return Target(best_dtype() if self.config.dtype == "auto" else self.config.dtype)

    @property
    def layer_config(self) -> ModelConfig:
        """The config with its dtype resolved, so that no layer asks for a device."""
        return replace(self.config, dtype=self.target.dtype)  # type: ignore[arg-type]

    @nn.nowrap
    def unfused(self) -> Self:
        """The model without a fused kernel, which is only for training and needs a GPU."""
        return self.clone(config=replace(self.config, attention_kernel="xla"))


class TokenModel(Model):
    """A model of text. To predict tokens, a subclass sets `output_table`."""

    vocab_size: int
    _: KW_ONLY
    pieces: Pieces = NO_PIECES  # for a scheme that reads tokens

    def embed(self, table: Table, tokens: Tokens) -> Stream:
        scale = self.config.d_model**0.5 if self.config.scale_embeddings else 1.0
        return jnp.take(table, tokens, axis=0) * scale

    def decode(
        self,
        tokens: Tokens,
        positions: Positions,
        memory: Memory | None = None,
        cache: Any = None,
        cache_index: CacheIndex = 0,
    ) -> StackOutput:
        """Runs `self.decoder` on the embeddings in `self.target_table`."""
        positions = self.decoder.positions.with_tokens(positions, tokens)
        x = self.embed(self.target_table, tokens)
        decoded = self.decoder(x, positions, memory, cache, cache_index)
        return decoded._replace(output=self._scaled(decoded.output))

    def logits(self, hidden: Float[Array, "*tokens d_model"]) -> Float[Array, "*tokens vocab"]:
        hidden, table = (x.astype(self.target.dtype) for x in (hidden, self.output_table))
        return table_logits(hidden, table, decoding=TRANSPOSED in self.variables)

    def log_probs(self, decoded: StackOutput, memory: Any) -> Float[Array, "batch length vocab"]:
        # Fused with the softmax, XLA's product takes twice as long.
        logits = jax.lax.optimization_barrier(self.logits(jax.lax.collapse(decoded.output, 0, 2)))
        log_probs = logits - jax.nn.logsumexp(logits, axis=1, keepdims=True)
        return log_probs.reshape(*decoded.output.shape[:2], -1)

    def _table(self, name: str) -> Table:
        initial = nn.initializers.normal(self.config.initial_deviation(name))
        return self.param(name, initial, (self.vocab_size, self.config.d_model))

    def _scaled(self, output: Float[Array, "*tokens d_model"]) -> Float[Array, "*tokens d_model"]:
        return output * (self.config.d_model**-0.5 if self.config.scale_output else 1.0)
