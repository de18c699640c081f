"""Continuing prompts with a language model, and summarising with a summariser."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from locant.config.schema import Length
from locant.config.values import checked
from locant.data.formats.text import lines as lines_of
from locant.errors import InputError
from locant.inference.restore import LINES_AT_ONCE, RestoredRun, batched, restore_run
from locant.system.jax_runtime import memory_advice

NEW_TOKENS = 50
_ADVICE = "Lower --max-tokens, --batch-size or --beam."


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
    max_tokens = checked("max_tokens", max_tokens, Length)
    model = generator(run, positions, decode)
    return [text for stretch in generations(model, prompts, name, max_tokens) for text in stretch]


def generator(run: str | Path, positions: str | None, decode: dict[str, Any]) -> RestoredRun:
    """The run's model, with a greedy search unless `decode` asks for another."""
    if decode.get("beam") is None and not decode.get("sample"):
        decode = decode | {"beam": 1, "sample": False}
    return restore_run(run, positions, "generate", **decode)


def generations(
    model: RestoredRun,
    prompts: Iterable[str] | Path,
    name: str,
    max_tokens: int,
    at_once: int = LINES_AT_ONCE,
) -> Iterator[list[str]]:
    """Yields what `generate` returns, a stretch at a time. Messages call the prompts `name`."""
    texts = lines_of(prompts) if isinstance(prompts, Path) else prompts
    for stretch, lines in batched(texts, at_once):
        with memory_advice(_ADVICE):
            written = model.task.generate(model.params, stretch, lines, name, max_tokens)
        yield written
