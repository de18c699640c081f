"""The one example that is inspected: what each stack reads, and how its tokens are named."""

from pathlib import Path
from typing import NamedTuple

from locant.data.formats.text import lines
from locant.errors import InputError
from locant.inference.trained import TrainedModel
from locant.report.formats import one_line
from locant.system.terminal import warn
from locant.tasks.base import StackInput
from locant.tasks.registry import describe

MOST_TOKENS = 256


class Example(NamedTuple):
    texts: list[StackInput]
    pieces: dict[str, list[str]]  # of the `input`, and for a translator its `source` and `target`
    facts: dict[str, str]


def example_of(trained: TrainedModel, given: str | Path, target: str | None) -> Example:
    """The text, or a file's first. With no `target`, a translator gets its own translation."""
    if (architecture := trained.config.model.architecture) != "transformer":
        raise InputError(
            f"inspect draws a left-to-right Transformer, and this is architecture={architecture}."
        )
    build = _with_translation if describe(trained.config).translates else _alone
    return build(trained, given, target)


def _alone(trained: TrainedModel, given: str | Path, target: str | None) -> Example:
    text = given if isinstance(given, str) else next(lines(given), "")
    ids = trained.task.input_ids(text) if text.strip() else []
    if target is not None:
        if "decoder" not in describe(trained.config).stacks:
            raise InputError("--target is for a model that writes text, and this is an encoder.")
        ids = ids and ids + trained.vocabulary.encode(target)[:-1]
    if not 0 < len(ids) <= MOST_TOKENS:
        raise InputError(f"the text must have 1 to {MOST_TOKENS} tokens to be drawn, with marks.")
    facts = {"text": text} | ({} if target is None else {"given target": target})
    return Example(trained.task.stack_inputs(ids), _pieces(trained, input=ids), facts)


def _with_translation(trained: TrainedModel, given: str | Path, target: str | None) -> Example:
    translator, vocabulary = trained.task.translator, trained.vocabulary
    sentences, name = ([given], "--text") if isinstance(given, str) else (given, str(given))
    if (source := next(trained.task.sources(sentences, name, at_once=1), None)) is None:
        raise InputError("the input holds no sentence.")
    if not 1 < len(source.ids) <= MOST_TOKENS:
        raise InputError(f"the text must have 1 to {MOST_TOKENS - 1} tokens to be drawn.")
    text = target
    if text is None:
        text = translator.translate(trained.params, [source.ids], [source.extras])[0].text
    ids, limit = vocabulary.encode(text), min(translator.target_limit or MOST_TOKENS, MOST_TOKENS)
    if len(ids) > limit:
        warn(f"the target has {len(ids)} tokens, and only the first {limit} are drawn.")
        del ids[limit:]
    if trained.config.decode.monotonic_window:
        warn("the maps show attention as in training, without decode.monotonic_window.")
    fed = [vocabulary.start, *ids[:-1]]
    facts = {"source": vocabulary.decode(source.ids)}
    facts["translation" if target is None else "given target"] = text
    pieces = _pieces(trained, source=source.ids, target=ids, input=fed)
    return Example([source, (fed, {})], pieces, facts)


def _pieces(trained: TrainedModel, **sides: list[int]) -> dict[str, list[str]]:
    pieces = trained.vocabulary.pieces
    return {side: list(map(one_line, pieces(ids))) for side, ids in sides.items()}
