"""A published model's files, from a local folder or the Hugging Face Hub."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import tokenizers
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from locant.data.huggingface_tokeniser import PublishedVocabulary
from locant.errors import InputError
from locant.huggingface.settings import TheirSettings
from locant.system.files import file_hash, read_json

_INDEX = "model.safetensors.index.json"
_DESCRIPTIONS = ["config.json", "spiece.model", "tokenizer.json", "tokenizer_config.json"]
_WEIGHTS = [_INDEX, "model*.safetensors"]
# The options of tokenizer_config.json, and where tokenizer.json has each again.
_SAID_TWICE = {
    "do_lower_case": ("normalizer", "lowercase"),
    "strip_accents": ("normalizer", "strip_accents"),
    "tokenize_chinese_chars": ("normalizer", "handle_chinese_chars"),
    "add_prefix_space": ("pre_tokenizer", "add_prefix_space"),
}


class Published(TheirSettings):
    """A checkpoint. Its weights are fetched only when they are first asked for."""

    def __init__(self, name: str) -> None:
        self.name, path = name, Path(name).expanduser()
        self._is_local = path.is_dir()
        self.folder = path if self._is_local else _download(name, _DESCRIPTIONS)
        self.settings = _read_settings(self.file("config.json"), "model")

    def file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise InputError(f"{self.name} has no {name}.")
        return self.folder / name

    def vocabulary(self, *marks: str) -> PublishedVocabulary:
        """The tokeniser. `marks` spells the start, the end, the mask, and any other non-text."""
        if missing := [mark for mark in marks if not self.has_mark(mark)]:
            path = self.file("tokenizer.json")
            raise InputError(f"{path} is no tokenizer of this family: it lacks {missing[0]}.")
        return self._vocabulary(*map(self._tokenizer.token_to_id, marks))

    def decoder_vocabulary(self) -> PublishedVocabulary:
        """The tokeniser, with the end that config.json names. Without a start, that is both."""
        ends = np.ravel(self.settings.get("eos_token_id", [])).tolist()
        if not ends or ends[0] not in range(self._tokenizer.get_vocab_size()):
            raise InputError(f"{self.file('config.json')} names no token as its eos_token_id.")
        # A chat model lists several. Its tokeniser's is the one that ends an answer.
        own = self._tokenizer.token_to_id(str(self._tokenizer_options.get("eos_token")))
        end, start = own if own in ends else ends[0], self.start_mark()
        return self._vocabulary(end if start is None else start, end, end)

    def has_mark(self, mark: str) -> bool:
        return mark in (x.content for x in self._tokenizer.get_added_tokens_decoder().values())

    def start_mark(self) -> int | None:
        """The token that the model's own tokeniser puts before a text, if any."""
        encoded = self._tokenizer.encode("a")
        return encoded.ids[0] if encoded.ids and encoded.special_tokens_mask[0] else None

    def _vocabulary(self, *marks: Any) -> PublishedVocabulary:
        path, tokens = self.file("tokenizer.json"), self._tokenizer.get_vocab_size()
        rows = self.setting("vocab_size") if "vocab_size" in self.settings else tokens
        if tokens > rows:
            raise InputError(f"{path} has {tokens:,} tokens, and the model {rows:,}.")
        self._require_agreement(tokenizer := read_json(path))
        return PublishedVocabulary.of(tokenizer, marks[0], marks[1], marks[2], marks, rows - tokens)

    @cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        path = self.file("tokenizer.json")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the tokenizers library raises bare Exception
            raise InputError(f"{path} is no tokenizer of this family ({error}).") from None
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def _tokenizer_options(self) -> dict[str, Any]:
        path = self.folder / "tokenizer_config.json"
        return _read_settings(path, "tokenizer") if path.is_file() else {}

    def _require_agreement(self, tokenizer: dict[str, Any]) -> None:
        """Refuses two files that differ: transformers follows the one that we do not use."""
        path, options = self.folder / "tokenizer_config.json", self._tokenizer_options
        for option, (part, name) in _SAID_TWICE.items():
            used = (tokenizer.get(part) or {}).get(name)
            if None not in (used, options.get(option)) and options[option] != used:
                raise InputError(
                    f"{path} has {option}={options[option]}, and tokenizer.json has {name}={used}. "
                    "Correct the wrong one in a copy of the folder, and import that."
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

    @cached_property
    def _weight_files(self) -> list[Path]:
        if not self._is_local:
            self.folder = _download(self.name, _DESCRIPTIONS + _WEIGHTS)
        if (whole := self.folder / "model.safetensors").exists():
            return [whole]
        if not (self.folder / _INDEX).exists():
            return sorted(self.folder.glob("model-[0-9]*-of-*[0-9].safetensors"))
        shards = _read_settings(self.folder / _INDEX, "set of shards").get("weight_map", {})
        return [self.file(name) for name in sorted({Path(x).name for x in shards.values()})]


def _read_settings(path: Path, subject: str) -> dict[str, Any]:
    if not isinstance(settings := read_json(path), dict):
        raise InputError(f"{path} does not describe a {subject}.")
    return settings


def _download(name: str, files: list[str]) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=files))
    except HFValidationError:
        raise InputError(f"{name} is no folder, and no name such as google-t5/t5-small.") from None
    except Exception as error:  # the kinds are those of the Hub's HTTP library, which has changed
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} is no folder, and could not be fetched from the Hugging Face Hub: {cause}. "
            "Give a folder with its config.json, model.safetensors, and spiece.model or "
            "tokenizer.json."
        ) from None
