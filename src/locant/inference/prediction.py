"""A classifier's label or number for each line of an input."""

from collections.abc import Iterator
from pathlib import Path

from locant.data.formats.records import JSON_LINES
from locant.data.formats.text import extension, lines, name_of
from locant.errors import InputError
from locant.inference.restore import LINES_AT_ONCE, RestoredRun, batched
from locant.system.jax_runtime import memory_advice


def predictions(
    model: RestoredRun, source: Path, at_once: int = LINES_AT_ONCE
) -> Iterator[list[str]]:
    """Yields the answers a stretch at a time. A blank line gets a blank one."""
    name, task = name_of(source), model.task
    if (kind := extension(source)) in (".csv", ".parquet", *JSON_LINES):
        raise _not_lines(f"{name} is a {kind} file")
    if "dev" in model.run.splits():  # it shows what the examples of training were like
        task.data.texts["dev"] = model.run.pairs("dev")
    for texts, numbers in batched(lines(source), at_once):
        if numbers[0] == 0 and "\t" in texts[0] and "label" in texts[0].lower().split("\t"):
            raise _not_lines(f"{name} has a header with the column label")
        filled = {line: text for line, text in zip(numbers, texts, strict=True) if text.strip()}
        with memory_advice("Give fewer lines at a time."):
            found = task.predict(model.params, filled, name) if filled else []
        answers = dict(zip(filled, found, strict=True))
        yield [answers.get(line, "") for line in numbers]


def _not_lines(cause: str) -> InputError:
    return InputError(
        f"predict reads one example a line, and {cause}. To score labelled examples, use "
        "locant evaluate --data."
    )
