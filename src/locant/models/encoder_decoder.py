"""Embeddings, an encoder, a decoder and the output layer (Vaswani et al. 2017, figure 1)."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
from jaxtyping import Array, Float, Int

from locant.errors import InputError
from locant.layers.half import Half, StackOutput
from locant.layers.memory import Memory
from locant.layers.variants.pointer import Pointer
from locant.models.base import TokenModel
from locant.models.base import Tokens as Tokens
from locant.positions.base import Positions
from locant.positions.combined import Combined
from locant.positions.registry import tree_terms


class EncoderDecoder(TokenModel):
    """Dropout is on when the model is applied with `rngs={"dropout": key}`, and off without."""

    # A subclass says which `model.architecture` it is, and what its encoder and decoder are.
    architecture: ClassVar[str]
    halves: ClassVar[tuple[type[Half], type[Half]]]
    left_to_right: ClassVar[bool] = True

    def setup(self) -> None:
        self.encoder, self.decoder = self._halves()
        self.pointer = Pointer(self.config)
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
        decoded = self.decode(shifted_target, target_positions, memory)
        if self.config.copy_source:
            return self.log_probs(decoded, memory)
        return self.logits(decoded.output)

    def encode(self, tokens: Tokens, positions: Positions) -> Memory:
        return Memory(tokens, positions, self.decoder.memorise(self.read(tokens, positions)))

    def read(self, tokens: Tokens, positions: Positions) -> StackOutput:
        return self.encoder(self._embed(self.source_table, tokens), positions)

    def decode(
        self,
        tokens: Tokens,
        positions: Positions,
        memory: Memory,
        past: Any = None,
        slot: Int[Array, ""] | int = 0,
    ) -> StackOutput:
        decoded = self.decoder(
            self._embed(self.target_table, tokens), positions, memory, past, slot
        )
        return decoded._replace(output=self._scaled(decoded.output))

    def log_probs(self, decoded: StackOutput, memory: Memory) -> Float[Array, "batch query vocab"]:
        """A sentence's beams share one row, as in its attention."""
        hidden = decoded.output.reshape(len(memory.tokens), -1, self.config.d_model)
        # Fused with the softmax, XLA's product takes twice as long.
        logits = jax.lax.optimization_barrier(self.logits(jax.lax.collapse(hidden, 0, 2)))
        log_probs = logits - jax.nn.logsumexp(logits, axis=1, keepdims=True)
        log_probs = log_probs.reshape(*hidden.shape[:2], -1)
        if self.config.copy_source:
            return self.pointer(log_probs, hidden, decoded.alignments[-1], memory.tokens)
        return log_probs

    @nn.nowrap
    def schemes(self) -> list[Combined]:
        """The encoder's and the decoder's, unbound. Refuses one that is misspelt."""
        return [half.unbound_scheme() for half in self._halves()]

    @nn.nowrap
    def length_limits(self) -> tuple[int | None, int | None]:
        """The longest source and target that the schemes allow."""
        encoder, decoder = self.schemes()
        return encoder.length_limit(), decoder.length_limit()

    @nn.nowrap
    def needs_trees(self) -> bool:
        """Whether the source's positions must carry dependency trees."""
        return bool(tree_terms(self.config.encoder_positions or self.config.positions))

    @nn.nowrap
    def _halves(self) -> tuple[Any, Any]:
        c, (encoder, decoder) = self.config, self.halves
        if c.architecture != self.architecture:
            raise InputError(f"{type(self).__name__} is not model.architecture={c.architecture}.")
        if c.decoder_positions and (names := tree_terms(c.decoder_positions)):
            raise InputError(
                f"model.decoder_positions cannot use {names[0]}: a target has no dependency tree "
                "while it is being written. Put it in model.positions or model.encoder_positions."
            )
        return (
            encoder(c, c.encoder_positions or c.positions, c.encoder_layers, causal=False),
            decoder(c, c.decoder_positions or c.positions, c.decoder_layers, self.left_to_right),
        )
