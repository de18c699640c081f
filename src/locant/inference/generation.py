"""Applies a run to lines of input: a decoder generates text, and a classifier predicts labels."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from locant.config.schema import Length
from locant.config.values import checked
from locant.data.formats.records import JSON_LINES
from locant.data.formats.text import composed, extension, lines, name_of
from locant.errors import InputError
from locant.inference.restore import LINES_AT_ONCE, RestoredRun, batched, restore_run
from locant.system.jax_runtime import memory_advice


def generate(
    run: str | Path,
    prompts: Iterable[str] | Path,
    *,
    max_tokens: int | None = None,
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
    if max_tokens is not None:
        max_tokens = checked("max_tokens", max_tokens, Length)
    model = generator(run, positions, decode)
    return [text for batch in generations(model, prompts, name, max_tokens) for text in batch]


def generator(run: str | Path, positions: str | None, decode: dict[str, Any]) -> RestoredRun:
    """The run's model, with a greedy search unless `decode` asks for another."""
    if decode.get("beam") is None and not decode.get("sample"):
        decode = decode | {"beam": 1, "sample": False}
    return restore_run(run, positions, "generate", **decode)


def generations(
    model: RestoredRun,
    prompts: Iterable[str] | Path,
    name: str,
    max_tokens: int | None,
    at_once: int = LINES_AT_ONCE,
) -> Iterator[list[str]]:
    """Yields what `generate` returns, in batches. Messages call the prompts `name`."""
    max_tokens = max_tokens or model.task.new_tokens
    texts = lines(prompts) if isinstance(prompts, Path) else map(composed, prompts)
    for batch, numbers in batched(texts, at_once):
        with memory_advice("Lower --max-tokens, --batch-size or --beam."):
            written = model.task.generate(model.params, batch, numbers, name, max_tokens)
        yield written


def predictions(
    model: RestoredRun, source: Path, at_once: int = LINES_AT_ONCE
) -> Iterator[list[str]]:
    """Yields the labels in batches. A blank line gets a blank one."""
    name, task = name_of(source), model.task
    if (kind := extension(source)) in (".csv", ".parquet", *JSON_LINES):
        raise _table_error(f"{name} is a {kind} file")
    if "dev" in model.run.splits():  # it shows whether the model reads single texts or pairs
        task.data.texts["dev"] = model.run.pairs("dev")
    for texts, numbers in batched(lines(source), at_once):
        if numbers[0] == 0 and "\t" in texts[0] and "label" in texts[0].lower().split("\t"):
            raise _table_error(f"{name} has a header with the column label")
        filled = {line: text for line, text in zip(numbers, texts, strict=True) if text.strip()}
        with memory_advice("Give fewer lines at a time."):
            found = task.predict(model.params, filled, name) if filled else []
        answers = dict(zip(filled, found, strict=True))
        yield [answers.get(line, "") for line in numbers]


def _table_error(cause: str) -> InputError:
    return InputError(
        f"predict reads one example a line, and {cause}. To score labelled examples, use "
        "locant evaluate --data."
    )
