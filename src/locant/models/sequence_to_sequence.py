"""The encoder-decoder as a config describes it, with what every architecture may add."""

from typing import Any, ClassVar

import flax.linen as nn
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.errors import InputError
from locant.layers.stack import Stack, StackOutput
from locant.layers.variants.pointer import Pointer
from locant.layers.variants.stack import VariantStack
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.base import Positions, Tokens
from locant.positions.combined import Combined
from locant.positions.parser import tree_terms


class SequenceToSequence(EncoderDecoder):
    """An EncoderDecoder that may copy from its source, and that checks its schemes."""

    architecture: ClassVar[str]  # the `model.architecture` that a subclass is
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
        # A sentence's beams share one row, as in its attention.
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
