"""Predicts a length, then all masked tokens at once (Ghazvininejad et al. 2019)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.data.vocabulary import BOS
from locant.layers.basic import Linear
from locant.layers.memory import Memory
from locant.layers.stack import Stack
from locant.models.encoder_decoder import EncoderDecoder, Tokens
from locant.positions.base import Positions
from locant.positions.distances import attention_mask

MASK = BOS  # which this decoder has no other use for
REACH = 128  # a target is at most so many tokens longer or shorter than its source


class NonAutoregressive(EncoderDecoder):
    """The decoder sees the whole target, unshifted, with MASK for each token that it must fill."""

    architecture = "non_autoregressive"
    halves = Stack, Stack
    left_to_right = False

    def setup(self) -> None:
        super().setup()
        self.length = Linear(self.config, 2 * REACH + 1)

    def __call__(
        self,
        source: Tokens,
        source_positions: Positions,
        masked_target: Tokens,
        target_positions: Positions,
    ) -> Float[Array, "batch length vocab"]:
        memory, _ = self.encode_with_lengths(source, source_positions, target_positions)
        return self.logits(self.decode(masked_target, target_positions, memory).output)

    def encode_with_lengths(
        self, tokens: Tokens, positions: Positions, asking: Positions
    ) -> tuple[Memory, Float[Array, "batch asking differences"]]:
        """Also gives log P(target length - source length + REACH), from the mean encoder state."""
        encoded, own = self.read(tokens, positions), attention_mask(asking, positions)
        mean = own / jnp.maximum(own.sum(axis=-1, keepdims=True), 1) @ encoded.output
        memory = Memory(tokens, positions, self.decoder.memorise(encoded))
        return memory, nn.log_softmax(self.length(mean).astype(jnp.float32))
