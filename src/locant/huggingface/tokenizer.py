"""Reads a checkpoint's tokeniser from all the files that describe it, as transformers does."""

import base64
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tokenizers import AddedToken, Tokenizer

from locant.data.huggingface_tokeniser import CheckpointMetadata, HuggingFaceVocabulary
from locant.errors import InputError
from locant.huggingface.checkpoint import TEXT_FILES, Checkpoint

# The options of tokenizer_config.json, and where tokenizer.json repeats each.
_REPEATED_OPTIONS = {
    "do_lower_case": ("normalizer", "lowercase"),
    "strip_accents": ("normalizer", "strip_accents"),
    "tokenize_chinese_chars": ("normalizer", "handle_chinese_chars"),
    "add_prefix_space": ("pre_tokenizer", "add_prefix_space"),
}
_ROLES = "bos", "eos", "unk", "sep", "pad", "cls", "mask"  # in the order in which they get new ids
_TOKEN_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"
_COPIED_KEYS = "bos_token_id", "eos_token_id", "pad_token_id", "task_specific_params"


class CheckpointTokenizer:
    """A checkpoint's tokeniser. `defaults` are the special tokens of its class in transformers."""

    def __init__(self, checkpoint: Checkpoint, defaults: dict[str, str]) -> None:
        self.checkpoint, self._defaults = checkpoint, defaults
        self.options = checkpoint.optional_json("tokenizer_config.json")
        if "added_tokens_decoder" not in self.options:  # which replaces the two older files
            self.options |= checkpoint.optional_json("special_tokens_map.json")

    def added_tokens(self) -> list[tuple[int | None, AddedToken]]:
        """Each added or special token, with its id where a file gives one."""
        try:
            numbered, named = self._numbered_tokens(), self._named_tokens()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"the tokenizer files of {self.checkpoint.name} list a malformed token ({error!r})."
            ) from None
        special = {token.content for token in named}
        for token in numbered.values():
            token.special = token.special or token.content in special
        listed = {token.content for token in numbered.values()}
        return [*sorted(numbered.items()), *((None, x) for x in named if x.content not in listed)]

    def _numbered_tokens(self) -> dict[int, AddedToken]:
        in_file = self.checkpoint.optional_json("tokenizer.json").get("added_tokens", [])
        tokens = {token["id"]: token for token in in_file}
        if "added_tokens_decoder" in self.options:
            tokens |= {int(i): token for i, token in self.options["added_tokens_decoder"].items()}
        else:
            special = {token.content for token in self._named_tokens()}
            for text, i in self.checkpoint.optional_json("added_tokens.json").items():
                tokens.setdefault(int(i), {"content": text, "special": text in special})
        return {i: _added_token(token) for i, token in tokens.items()}

    def _named_tokens(self) -> list[AddedToken]:
        """The special tokens that are listed without an id, such as `pad_token`."""
        roles = dict.fromkeys(f"{role}_token" for role in _ROLES) | self.options
        named = [token for key, token in roles.items() if key.endswith("_token")]
        for key in ("additional_special_tokens", "extra_special_tokens"):
            more = self.options.get(key) or []
            named += more.values() if isinstance(more, dict) else more
        tokens = ({"content": token} if isinstance(token, str) else token for token in named)
        return [_added_token(x | {"special": True}) for x in tokens if x and isinstance(x, dict)]

    def metadata(self, *more_files: str) -> CheckpointMetadata:
        folder, settings = self.checkpoint.folder, self.checkpoint.settings
        paths = sorted(path for name in (*TEXT_FILES, *more_files) for path in folder.glob(name))
        files = {
            path.relative_to(folder).as_posix(): base64.b64encode(path.read_bytes()).decode()
            for path in paths
        }
        copied = {key: settings[key] for key in _COPIED_KEYS if key in settings}
        return CheckpointMetadata(self.checkpoint.eos_ids(), copied, files)

    def has_special_token(self, text: str) -> bool:
        return text in (x.content for x in self._tokenizer.get_added_tokens_decoder().values())

    def bos_id(self) -> int | None:
        """The token that the tokeniser puts before a text, if any."""
        encoded = self._tokenizer.encode("a")
        return encoded.ids[0] if encoded.ids and encoded.special_tokens_mask[0] else None

    def encoder_vocabulary(self, *special: str) -> HuggingFaceVocabulary:
        """`special` gives the text of the BOS, EOS, mask and padding tokens, in that order."""
        if missing := [token for token in special if not self.has_special_token(token)]:
            path = self.checkpoint.file("tokenizer.json")
            raise InputError(f"{path} is no tokenizer of this family: it lacks {missing[0]}.")
        ids = list(map(self._tokenizer.token_to_id, special))
        return self._vocabulary(ids[0], ids[1], ids[2], ids)

    def decoder_vocabulary(self, default_eos: str = "") -> HuggingFaceVocabulary:
        """A tokeniser that adds no BOS token gets its EOS token in that role."""
        checkpoint, to_id = self.checkpoint, self._tokenizer.token_to_id
        listed = [*checkpoint.token_ids("eos_token_id"), *checkpoint.eos_ids(), to_id(default_eos)]
        if not (ends := [i for i in listed if i in range(self._tokenizer.get_vocab_size())]):
            raise InputError(
                f"{checkpoint.file('config.json')} names no token as its eos_token_id. "
                "Add the id in a copy of the folder, and import that."
            )
        # A chat model lists several. The tokeniser's `eos_token` is the one that ends an answer.
        named = self.options.get("eos_token")
        named = to_id(str(named["content"] if isinstance(named, dict) else named))
        eos, bos = named if named in ends else ends[0], self.bos_id()
        suppressed = checkpoint.token_ids("suppress_tokens", generation=True)
        return self._vocabulary(eos if bos is None else bos, eos, eos, [eos, *suppressed])

    def _vocabulary(
        self, bos: int, eos: int, mask: int, never_generated: Sequence[int]
    ) -> HuggingFaceVocabulary:
        checkpoint, path = self.checkpoint, self.checkpoint.file("tokenizer.json")
        tokens = self._tokenizer.get_vocab_size()
        size = checkpoint.setting("vocab_size") if "vocab_size" in checkpoint.settings else tokens
        # An added token may lie past the embedding, as a padding token often does.
        needed = max(self._tokenizer.get_vocab_size(with_added_tokens=False), bos + 1, eos + 1)
        if needed > size:
            raise InputError(f"{path} has {tokens:,} tokens, and the model {size:,}.")
        self._require_agreement(tokenizer := checkpoint.optional_json("tokenizer.json"))
        if self._is_sentencepiece_llama(tokenizer):
            tokenizer |= {"normalizer": None, "pre_tokenizer": self._llama_metaspace()}
        tokenizer["added_tokens"] = json.loads(self._tokenizer.to_str())["added_tokens"]
        return HuggingFaceVocabulary.of(
            tokenizer,
            bos,
            eos,
            mask,
            [token for token in never_generated if token < size],
            spare=size - tokens,
            split_special_tokens=bool(self.options.get("split_special_tokens")),
            metadata=self.metadata(),
        )

    def _is_sentencepiece_llama(self, tokenizer: dict[str, Any]) -> bool:
        is_llama = str(self.options.get("tokenizer_class")).startswith("LlamaTokenizer")
        return is_llama and '"Prepend"' in json.dumps(tokenizer.get("normalizer"))

    def _llama_metaspace(self) -> dict[str, Any]:
        """How Llama 2's tokeniser handles spaces, which its options decide.

        An older tokenizer.json always adds a space after a special token, as `legacy` does.
        """
        scheme = "always" if self.options.get("legacy") else "first"
        scheme = "never" if self.options.get("add_prefix_space") is False else scheme
        return {
            "type": "Metaspace",
            "replacement": "\u2581",
            "prepend_scheme": scheme,
            "split": False,
        }

    @cached_property
    def _tokenizer(self) -> Any:
        path = self.checkpoint.file("tokenizer.json")
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the tokenizers library raises bare Exception
            raise InputError(f"{path} is no tokenizer of this family ({error}).") from None
        tokenizer.no_padding()
        tokenizer.add_tokens([token for _, token in self.added_tokens()])
        unset = [text for role, text in self._defaults.items() if role not in self.options]
        tokenizer.add_special_tokens([x for x in unset if tokenizer.token_to_id(x) is not None])
        return tokenizer

    def _require_agreement(self, tokenizer: dict[str, Any]) -> None:
        """Refuses options that differ between tokenizer_config.json and tokenizer.json."""
        path = self.checkpoint.folder / "tokenizer_config.json"
        for option, (part, name) in _REPEATED_OPTIONS.items():
            used, given = (tokenizer.get(part) or {}).get(name), self.options.get(option)
            if None not in (used, given) and given != used:
                raise InputError(
                    f"{path} has {option}={given}, and tokenizer.json has {name}={used}. "
                    "Correct the wrong one in a copy of the folder, and import that."
                )


def _added_token(token: dict[str, Any]) -> AddedToken:
    return AddedToken(token["content"], **{key: token[key] for key in _TOKEN_FLAGS if key in token})
