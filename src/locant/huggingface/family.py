"""The interface of a model family, and the map between its tensors and our weights.

One weight map serves both import and export.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Int

from locant.config.schema import FIELDS, Config, DataConfig, TrainConfig
from locant.config.values import checked
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.huggingface.checkpoint import Checkpoint, ConfigJson
from locant.huggingface.tokenizer import CheckpointTokenizer
from locant.positions.parser import parse
from locant.positions.registry import SCHEMES, option_defaults

Tensors = dict[str, np.ndarray]
Order = Int[np.ndarray, " rows"]  # for each of our rows, theirs


class NotExportableError(Exception):
    """A model that a family cannot express."""


class Link(NamedTuple):
    """One of our weights: their tensors are concatenated, then reordered, then transposed."""

    ours: str
    theirs: Sequence[str]
    rows: Sequence[int] = ()  # of each of their tensors, if they differ
    order: Order | None = None
    transposed: bool = False
    optional: bool = False


class Family(ABC):
    """A family's config, vocabulary and weights. The defaults suit a decoder."""

    name: str
    model_type: str  # as in config.json
    tasks: tuple[str, ...] = ("language_model", "summarisation", "completion")
    table: str  # the name of the input embedding
    head = "lm_head.weight"  # the name of the output embedding
    unused: tuple[str, ...] = ()  # how the names of tensors to ignore end, such as buffers'
    template = "<s> $A"  # the special tokens around a text, in a vocabulary of ours
    # The special tokens that the family's tokeniser class has unless its files name others.
    special_tokens: ClassVar[dict[str, str]] = {}
    # Second names that transformers accepts for keys of config.json, and that override the first.
    aliases: ClassVar[dict[str, str]] = {}

    @abstractmethod
    def our_settings(self, model: ConfigJson) -> dict[str, Any]:
        """Our config keys. A variant that our layers would compute differently is refused."""

    @abstractmethod
    def their_settings(self, config: Config, longest: int) -> dict[str, Any]:
        """The nearest config.json, for a model that was trained on `longest` tokens."""

    @abstractmethod
    def weight_map(self, config: Config, order: Order) -> Iterator[Link]:
        """The source of each of our weights. `order` has their token id for each of ours."""

    def embedding_links(self, config: Config, order: Order) -> Iterator[Link]:
        yield Link("embedding", [self.table], order=order)
        if not config.model.tie_embeddings:
            yield Link("output_embedding", [self.head], order=order)

    def require_plain_attention(self, model: ConfigJson) -> None:
        """Refuses the keys with which transformers changes the attention mask or the cache."""
        if "is_causal" in model.settings:  # transformers reads null as false
            model.settings["is_causal"] = bool(model.settings["is_causal"])
        model.require(is_causal=True, is_encoder_decoder=False, add_cross_attention=False)
        model.require(attention_chunk_size=None, kv_sharing_modes=None)
        if set(model.settings.get("layer_types") or ()) - {"full_attention"}:
            model.require(layer_types=None)
        if self.has_sliding_window(model):
            model.require(sliding_window=None)

    def has_sliding_window(self, model: ConfigJson) -> bool:
        window = model.settings.get("sliding_window")
        return window is not None and model.setting("sliding_window") < self.trained_length(model)

    def trained_length(self, model: ConfigJson) -> int:
        return model.setting("max_position_embeddings")

    def vocabulary(self, tokenizer: CheckpointTokenizer) -> Tokeniser:
        return tokenizer.decoder_vocabulary()

    def text_settings(
        self, tokenizer: CheckpointTokenizer, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The config keys that say what goes before a text."""
        return {"decode.start_mark": tokenizer.bos_id() is not None}

    def labels(self, model: ConfigJson) -> list[str] | None:
        """A classifier's labels. They are empty for regression, and None for any other model."""
        return None

    def normalise_state_dict(self, model: Checkpoint, tensors: Tensors) -> Tensors:
        """The tensors under their current names, without those that the model never uses."""
        return {name: x for name, x in tensors.items() if not name.endswith(self.unused)}


def with_batch_size(keys: dict[str, Any], overrides: Mapping[str, Any] = {}) -> dict[str, Any]:
    """The config keys, with a batch that holds a sequence of `data.max_length`, as it must."""
    length = {**keys, **overrides}.get("data.max_length", DataConfig.max_length)
    length = checked("data.max_length", length, FIELDS["data.max_length"].type)
    return keys | {"train.batch_tokens": max(length, TrainConfig.batch_tokens)}


def scheme_text(name: str, options: dict[str, Any]) -> str:
    """A scheme's string, without the options that have their defaults."""
    defaults = option_defaults(SCHEMES[name])
    given = (f"{key}={value}" for key, value in options.items() if value != defaults[key])
    return f"{name}({', '.join(given)})"


def options_of(scheme: str, name: str) -> dict[str, Any]:
    """The options of the scheme's first term if it has this name, and otherwise the defaults."""
    first = parse(scheme)[0]
    return first.settings if first.name == name else option_defaults(SCHEMES[name])


def linear(
    ours: str, *theirs: str, bias: bool, rows: Sequence[int] = (), order: Order | None = None
) -> Iterator[Link]:
    """Fuses their linear layers into one of ours. torch stores each as [outputs, inputs]."""
    yield Link(f"{ours}/kernel", [f"{x}.weight" for x in theirs], rows, order, transposed=True)
    if bias:
        yield Link(f"{ours}/bias", [f"{x}.bias" for x in theirs], rows, order)


def norm(ours: str, theirs: str, bias: bool) -> Iterator[Link]:
    yield Link(f"{ours}/scale", [f"{theirs}.weight"])
    if bias:
        yield Link(f"{ours}/bias", [f"{theirs}.bias"])


def our_weights(links: Iterable[Link], tensors: Tensors, name: str, family: str) -> Tensors:
    """Converts the tensors of the checkpoint `name`. A missing or unused one is refused."""
    weights, left = {}, set(tensors)
    for link in links:
        if missing := [part for part in link.theirs if part not in tensors]:
            if link.optional:
                continue
            raise InputError(f"{name} lacks the tensor {missing[0]}.")
        parts = [tensors[part] for part in link.theirs]
        if not _fit_together(link, parts):
            raise InputError(f"the weights of {name} do not fit its config.json, at {link.ours}.")
        x = np.concatenate(parts)
        x = x if link.order is None else x[link.order]
        weights[link.ours] = np.ascontiguousarray(x.T if link.transposed else x)
        left -= set(link.theirs)
    if left:
        raise InputError(f"{name} has the tensor {min(left)}, which is no part of {family}.")
    return weights


def their_tensors(links: Iterable[Link], weights: Tensors) -> Tensors:
    """The reverse of `our_weights`."""
    tensors: Tensors = {}
    for link in (link for link in links if link.ours in weights or not link.optional):
        x = weights[link.ours].T if link.transposed else weights[link.ours]
        x = x if link.order is None else x[np.argsort(link.order)]
        parts = np.split(x, np.cumsum(link.rows[:-1]) if link.rows else len(link.theirs))
        for name, part in zip(link.theirs, parts, strict=True):
            if name in tensors and not np.array_equal(tensors[name], part):
                raise NotExportableError(
                    f"{link.ours} is a separate table, where transformers shares {name}"
                )
            tensors[name] = np.ascontiguousarray(part)
    return tensors


def _fit_together(link: Link, parts: list[np.ndarray]) -> bool:
    if not all(x.ndim and x.shape[1:] == parts[0].shape[1:] for x in parts):
        return False
    return link.order is None or len(link.order) == sum(map(len, parts))
