"""Predicts a length, then all masked tokens at once (Ghazvininejad et al. 2019)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.data.vocabulary import BOS
from locant.layers.basic import Linear
from locant.layers.stack import Memory
from locant.models.sequence_to_sequence import SequenceToSequence
from locant.positions.base import Positions, Tokens
from locant.positions.distances import attention_mask

MASK = BOS  # which this decoder has no other use for
REACH = 128  # a target is at most so many tokens longer or shorter than its source


class NonAutoregressive(SequenceToSequence):
    """The decoder sees the whole target, unshifted, with MASK for each token that it must fill."""

    architecture = "non_autoregressive"
    left_to_right = False

    def setup(self) -> None:
        super().setup()
        self.length = Linear(self.layer_config, 2 * REACH + 1)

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
        """The memory, and log P(target length - source length + REACH) from the mean state."""
        encoded = self.read(tokens, positions)
        mask = attention_mask(asking, positions)
        mean = mask / jnp.maximum(mask.sum(axis=-1, keepdims=True), 1) @ encoded.output
        memory = Memory(tokens, positions, self.decoder.source_keys_and_values(encoded))
        return memory, nn.log_softmax(self.length(mean).astype(jnp.float32))
