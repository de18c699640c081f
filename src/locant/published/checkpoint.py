"""A published model's files, from a local folder or the Hugging Face Hub."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from locant.data.published_vocabulary import PublishedVocabulary
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.files import file_hash, read_json

_WANTED = [
    "config.json",
    "spiece.model",
    "tokenizer.json",
    "tokenizer_config.json",
    "model*.safetensors",
]
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "silu": "silu"} | dict.fromkeys(
    ["gelu_new", "gelu_pytorch_tanh"], "gelu_tanh"
)


class Imported(NamedTuple):
    settings: dict[str, Any]  # config keys
    vocabulary: Tokeniser
    weights: dict[str, np.ndarray]  # by our names
    longest_tokens: int  # that it was trained on


class Published:
    def __init__(self, name: str) -> None:
        self.name, path = name, Path(name).expanduser()
        self.folder = path if path.is_dir() else _download(name)
        self.settings = _read_settings(self.file("config.json"), "model")
        shards = sorted(self.folder.glob("model-[0-9]*-of-*[0-9].safetensors"))
        self._weight_files = list(self.folder.glob("model.safetensors")) or shards

    def file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise InputError(f"{self.name} has no {name}.")
        return self.folder / name

    def setting(self, key: str) -> Any:
        if self.settings.get(key) is None:
            raise InputError(f"{self.file('config.json')} does not give {key}.")
        return self.settings[key]

    def require(self, **usual: Any) -> None:
        """Refuses a variant of the family that our layers would compute differently."""
        for key, value in usual.items():
            if self.settings.get(key, value) != value:
                raise InputError(
                    f"{self.name} has {key}={self.settings[key]}, and locant imports only {value}."
                )

    def activation(self, key: str, default: str) -> str:
        if (name := self.settings.get(key, default)) not in _ACTIVATIONS:
            raise InputError(f"{self.name} has the activation {name}, which locant lacks.")
        return _ACTIVATIONS[name]

    def vocabulary(self, size: int, *marks: str) -> PublishedVocabulary:
        """The tokeniser. `marks` spells the start, the end, the mask, and any other non-text."""
        path = self.file("tokenizer.json")
        tokenizer = read_json(path)
        try:
            known = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
            start, end, mask, *_ = ids = [known[mark] for mark in marks]
            vocabulary = PublishedVocabulary.of(tokenizer, start, end, mask, ids)
        except Exception as error:  # the tokenizers library raises bare Exception
            raise InputError(f"{path} is no tokenizer of this family ({error!r}).") from None
        if len(vocabulary) != size:
            raise InputError(f"{path} has {len(vocabulary):,} tokens, and the model {size:,}.")
        self._require_one_casing(tokenizer)
        return vocabulary

    def _require_one_casing(self, tokenizer: dict[str, Any]) -> None:
        """Refuses two files that differ: transformers follows the one that we do not use."""
        path = self.folder / "tokenizer_config.json"
        options = _read_settings(path, "tokenizer") if path.is_file() else {}
        used = (tokenizer.get("normalizer") or {}).get("lowercase")
        if used is not None and options.get("do_lower_case", used) != used:
            raise InputError(
                f"{path} has do_lower_case={options['do_lower_case']}, and tokenizer.json has "
                f"lowercase={used}. Correct the wrong one in a copy of the folder, and import that."
            )

    def tensors(self) -> dict[str, np.ndarray]:
        if not self._weight_files:
            raise InputError(
                f"{self.name} has no model.safetensors. Other formats can run code when they are "
                "read, so convert it first."
            )
        tensors: dict[str, np.ndarray] = {}
        for path in self._weight_files:
            try:
                with safetensors.safe_open(path, "numpy") as file:
                    shard = {k: file.get_tensor(k).astype(np.float32) for k in file.keys()}  # noqa: SIM118
            except safetensors.SafetensorError as error:
                raise InputError(f"{path} is cut or damaged: {error}.") from None
            if twice := shard.keys() & tensors.keys():
                raise InputError(f"{path} and another shard both hold {min(twice)}.")
            tensors |= shard
        return tensors

    def hashes(self) -> dict[str, str]:
        return {path.name: file_hash(path) for path in self._weight_files}


class Tensors:
    """A checkpoint's tensors. Each is taken once, so that none is missed."""

    def __init__(
        self, model: Published, tensors: dict[str, np.ndarray], transposed: bool = False
    ) -> None:
        self._model, self._left, self._transposed = model, tensors, transposed

    def take(self, name: str, default: np.ndarray | None = None) -> np.ndarray:
        if (tensor := self._left.pop(name, default)) is None:
            raise InputError(f"{self._model.name} lacks the tensor {name}.")
        return tensor

    def module(self, ours: str, *theirs: str) -> dict[str, np.ndarray]:
        """A layer norm, or linear maps side by side."""
        weights = [self.take(f"{part}.weight") for part in theirs]
        weight = np.concatenate([x.T if self._transposed else x for x in weights], axis=-1)
        bias = np.concatenate([self.take(f"{part}.bias") for part in theirs])
        return {f"{ours}/{'scale' if weight.ndim == 1 else 'kernel'}": weight, f"{ours}/bias": bias}

    def require_all_taken(self, family: str) -> None:
        if self._left:
            name, first = self._model.name, min(self._left)
            raise InputError(f"{name} has the tensor {first}, which is no part of {family}.")


def _read_settings(path: Path, subject: str) -> dict[str, Any]:
    if not isinstance(settings := read_json(path), dict):
        raise InputError(f"{path} does not describe a {subject}.")
    return settings


def _download(name: str) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=_WANTED))
    except HFValidationError:
        raise InputError(f"{name} is no folder, and no name such as google-t5/t5-small.") from None
    except Exception as error:  # the kinds are those of the Hub's HTTP library, which has changed
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} is no folder, and could not be fetched from the Hugging Face Hub: {cause}. "
            "Give a folder with its config.json, model.safetensors, and spiece.model or "
            "tokenizer.json."
        ) from None
