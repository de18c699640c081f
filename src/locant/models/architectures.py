"""The encoder-decoder model that each `model.architecture` names."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from locant.config.schema import ModelConfig
from locant.data.vocabulary import BOS
from locant.errors import InputError
from locant.layers.basic import Linear
from locant.layers.stack import Memory, Stack, StackOutput
from locant.layers.variants.conv import ConvDecoder, ConvEncoder
from locant.layers.variants.lstm import LstmDecoder, LstmEncoder
from locant.layers.variants.stack import VariantStack
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.base import Positions, Tokens, attention_mask
from locant.positions.combined import Combined
from locant.positions.parser import tree_terms

MASK = BOS  # the non-autoregressive decoder has no other use for BOS
MAX_DELTA = 128  # the most by which its target's length can differ from the source's


class SequenceToSequence(EncoderDecoder):
    """An EncoderDecoder that may copy from its source, and that checks its schemes."""

    architecture: ClassVar[str]  # the value of `model.architecture` that selects a subclass
    stack_classes: ClassVar[tuple[type[Stack], type[Stack]]] = VariantStack, VariantStack

    def setup(self) -> None:
        super().setup()
        self.pointer = Pointer(self.layer_config)

    def __call__(
        self,
        source: Tokens,
        source_positions: Positions,
        shifted_target: Tokens,
        target_positions: Positions,
    ) -> Float[Array, "batch length vocab"]:
        """Logits for each target token, given the tokens before it."""
        if not self.config.copy_source:
            return super().__call__(source, source_positions, shifted_target, target_positions)
        memory = self.encode(source, source_positions)
        return self.log_probs(self.decode(shifted_target, target_positions, memory), memory)

    def log_probs(self, decoded: StackOutput, memory: Any) -> Float[Array, "batch length vocab"]:
        generated = super().log_probs(decoded, memory)
        if not self.config.copy_source:
            return generated
        # A sentence's beams are grouped together, as they are in its cross-attention.
        attention = decoded.alignments[-1]
        words, hidden = (x.reshape(*attention.shape[:2], -1) for x in (generated, decoded.output))
        return self.pointer(words, hidden, attention, memory.tokens).reshape(generated.shape)

    @nn.nowrap
    def stacks(self, c: ModelConfig) -> tuple[Stack, Stack]:
        if c.architecture != self.architecture:
            raise InputError(f"{type(self).__name__} is not model.architecture={c.architecture}.")
        if c.decoder_positions and (names := tree_terms(c.decoder_positions)):
            raise InputError(
                f"model.decoder_positions cannot use {names[0]}: a target has no dependency tree "
                "while it is being written. Put it in model.positions or model.encoder_positions."
            )
        return super().stacks(c)

    @nn.nowrap
    def schemes(self) -> list[Combined]:
        """The encoder's, the decoder's and cross-attention's, unbound."""
        encoder, decoder = self.stacks(self.config)
        cross = Combined(decoder.shape(cross=True), self.config.cross_positions, parent=None)
        return [encoder.unbound_scheme(), decoder.unbound_scheme(), cross]

    @nn.nowrap
    def length_limits(self) -> tuple[int | None, int | None]:
        """The longest source and target that the schemes allow."""
        *sides, cross = (scheme.length_limit() for scheme in self.schemes())
        source, target = (min(filter(None, (side, cross)), default=None) for side in sides)
        return source, target

    @nn.nowrap
    def needs_trees(self) -> bool:
        """Whether the source's positions must carry dependency trees."""
        return bool(tree_terms(self.config.schemes["encoder"]))


class Transformer(SequenceToSequence):
    """Vaswani et al. 2017. Dropout is on when it is applied with `rngs={"dropout": key}`."""

    architecture = "transformer"


class Lstm(SequenceToSequence):
    architecture = "lstm"
    stack_classes = LstmEncoder, LstmDecoder


class Convolutional(SequenceToSequence):
    architecture = "conv"
    stack_classes = ConvEncoder, ConvDecoder


class NonAutoregressive(SequenceToSequence):
    """Predicts a length, and then all masked tokens at once (Ghazvininejad et al. 2019).

    The decoder sees the whole target, unshifted, with MASK for each token that it must predict.
    """

    architecture = "non_autoregressive"
    left_to_right = False

    def setup(self) -> None:
        super().setup()
        self.length = Linear(self.layer_config, 2 * MAX_DELTA + 1)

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
        self, tokens: Tokens, positions: Positions, target: Positions
    ) -> tuple[Memory, Float[Array, "batch length differences"]]:
        """The memory, and log P(target length - source length), from -MAX_DELTA upwards."""
        encoded = self.read(tokens, positions)
        mask = attention_mask(target, positions)
        mean = mask / jnp.maximum(mask.sum(axis=-1, keepdims=True), 1) @ encoded.output
        memory = Memory(tokens, positions, self.decoder.source_keys_and_values(encoded))
        return memory, nn.log_softmax(self.length(mean).astype(jnp.float32))


class Pointer(nn.Module):
    """The pointer-generator, which copies from the source (See et al. 2017).

    P(w) = p P_vocab(w) + (1 - p) sum_{j: x_j = w} a_j, with the gate p = sigmoid(W h + b).
    """

    config: ModelConfig

    @nn.compact
    def __call__(
        self,
        generated: Float[Array, "batch query vocab"],
        hidden: Float[Array, "batch query d_model"],
        attention: Float[Array, "batch query source"],
        source: Int[Array, "batch source"],
    ) -> Float[Array, "batch query vocab"]:
        """Takes and gives log-probabilities."""
        gate = Linear(self.config, 1, name="gate")(hidden).astype(jnp.float32)
        row, query, _ = jnp.indices(attention.shape, sparse=True)
        copied = jnp.zeros_like(generated).at[row, query, source[:, None]].add(attention)
        return jnp.logaddexp(
            nn.log_sigmoid(gate) + generated,
            nn.log_sigmoid(-gate) + jnp.log(jnp.maximum(copied, 1e-30)),
        )


_MODELS = {m.architecture: m for m in (Transformer, Lstm, Convolutional, NonAutoregressive)}


def build_model(config: ModelConfig, vocab_size: int) -> SequenceToSequence:
    return _MODELS[config.architecture](config, vocab_size)
