"""Continuing prompts with a language model, and summarising with a summariser."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

from locant.config.schema import DECODER_ONLY, Count
from locant.config.values import checked
from locant.data.formats.text import lines as lines_of
from locant.data.lengths import require_within
from locant.decoding.continuation import Continuer
from locant.errors import InputError
from locant.inference.one_stack import OneStack
from locant.inference.trained import LINES_AT_ONCE
from locant.tasks.summarisation import data as summaries
from locant.tasks.summarisation.task import Summarisation
from locant.terminal import warn
from locant.training.runtime import DECODING_ADVICE, memory_advice

NEW_TOKENS = 50


def generate(
    run: str | Path,
    prompts: Iterable[str] | Path,
    *,
    max_tokens: int = NEW_TOKENS,
    positions: str | None = None,
    **decode: Any,
) -> list[str]:
    """Each prompt with its continuation, or from a summariser each document's summary.

    A `Path` is read as a file, a prompt to a line. The search is greedy unless a `decode` key of
    the config is given, such as `beam=4` or `sample=True`.
    """
    if isinstance(prompts, str):
        raise InputError("generate takes a list of prompts, not one string.")
    name = str(prompts) if isinstance(prompts, Path) else "the input"
    stretches = Generator(run, positions, max_tokens, decode).generate(prompts, name)
    return [text for stretch in stretches for text in stretch]


class Generator(OneStack):
    def __init__(
        self, path: str | Path, positions: str | None, max_tokens: int, decode: dict[str, Any]
    ) -> None:
        self.tokens = checked("max_tokens", max_tokens, Count)
        if decode.get("beam") is None and not decode.get("sample"):
            decode = decode | {"beam": 1, "sample": False}
        super().__init__(path, DECODER_ONLY, positions, decode)

    def generate(
        self, prompts: Iterable[str] | Path, name: str, at_once: int = LINES_AT_ONCE
    ) -> Iterator[list[str]]:
        """A stretch at a time, so memory does not grow with the input."""
        texts = lines_of(prompts) if isinstance(prompts, Path) else iter(prompts)
        write = self._summaries if self.config.task == "summarisation" else self._continuations
        done = 0
        while stretch := list(islice(texts, at_once)):
            numbers, done = range(done, done + len(stretch)), done + len(stretch)
            with memory_advice(DECODING_ADVICE):
                written = write(stretch, numbers, name)
            yield written

    def _continuations(self, texts: Sequence[str], numbers: range, name: str) -> list[str]:
        vocabulary, limit = self.vocabulary, self.kind.length_limit
        prompts = [[vocabulary.start, *ids[:-1]] for ids in vocabulary.encode_all(texts)]
        for number, prompt in zip(numbers, prompts, strict=True):
            require_within(limit, len(prompt), f"{name}, line {number + 1}")
        continuer = Continuer(self.kind.model, vocabulary, self.config.decode, self.tokens, True)
        found = continuer(self.params, prompts, numbers)
        if short := sum(cut and len(ids) < self.tokens for ids, cut in found):
            warn(f"{name}: {short:,} texts ended early, at the position scheme's {limit:,} tokens.")

        def joined(text: str, prompt: list[int], new: list[int]) -> str:
            """Decoded after its prompt, a continuation keeps the space that it opens with."""
            before, after = vocabulary.decode(prompt[1:]), vocabulary.decode(prompt[1:] + new)
            return text + after[len(before) :]

        return list(map(joined, texts, prompts, (ids for ids, _ in found)))

    def _summaries(self, texts: Sequence[str], numbers: range, name: str) -> list[str]:
        """A blank line gets a blank summary."""
        pairs, written = {}, dict.fromkeys(numbers, "")
        for number, text in zip(numbers, texts, strict=True):
            try:
                if text.strip():
                    pairs[number] = summaries.from_text(text)
            except (InputError, ValueError) as error:
                raise InputError(f"{name}, line {number + 1}: {str(error).rstrip('.')}.") from None
        if pairs:
            kind, data = cast(Summarisation, self.kind), self.config.data
            extracts, _ = summaries.encode(list(pairs.values()), self.vocabulary, data)
            found = kind.summarise(self.params, extracts, list(pairs), self.tokens)
            written.update(zip(pairs, (text for text, _ in found), strict=True))
            if cut := sum(cut for _, cut in found):
                warn(f"{name}: {cut:,} summaries were cut at the length limit.")
        return list(written.values())
