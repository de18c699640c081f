"""What locant knows of a family of published models."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from locant.config.schema import Config
from locant.data.huggingface_tokeniser import PublishedVocabulary
from locant.huggingface.checkpoint import Published
from locant.huggingface.settings import TheirSettings
from locant.huggingface.weight_map import Link, Order, Tensors


class Family(ABC):
    """A family's settings, vocabulary and weights. The defaults suit a decoder."""

    name: str
    model_type: str  # as in config.json
    tasks: tuple[str, ...] = ("language_model", "summarisation", "completion")
    table: str  # the tensor of embeddings
    head = "lm_head.weight"  # the output's table, which a tied checkpoint may leave out
    template = "<s> $A"  # the marks around a text, in a vocabulary of ours

    @abstractmethod
    def our_settings(self, model: TheirSettings) -> dict[str, Any]:
        """Our config keys. A variant that our layers would compute differently is refused."""

    @abstractmethod
    def their_settings(self, config: Config, longest: int) -> dict[str, Any]:
        """The nearest config.json, for a model that was trained on so many tokens."""

    @abstractmethod
    def weight_map(self, config: Config, order: Order) -> Iterator[Link]:
        """`order` has their id for each of ours."""

    def trained_length(self, model: TheirSettings) -> int:
        return model.setting("max_position_embeddings")

    def vocabulary(self, model: Published) -> tuple[Any, Order]:
        """The tokeniser, and their id for each of ours."""
        vocabulary: PublishedVocabulary = model.decoder_vocabulary()
        return vocabulary, vocabulary.exchanged

    def text_settings(self, model: Published, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """The config keys that say what goes before a text."""
        return {"decode.start_mark": model.start_mark() is not None}

    def labels(self, model: TheirSettings) -> list[str] | None:
        """A classifier's labels, of which one that rates has none."""
        return None

    def tidied(self, model: TheirSettings, tensors: Tensors) -> Tensors:
        """The tensors under today's names, without the buffers that older checkpoints hold."""
        return tensors
