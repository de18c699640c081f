"""Scoring a run on a corpus."""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from locant.config.schema import DecodeConfig
from locant.errors import InputError
from locant.inference.trained import TrainedModel
from locant.runs.folder import RunFolder
from locant.system.terminal import warn
from locant.tasks.registry import describe, tasks_with

Lengths = str | int | Iterable[int]


def evaluate(
    run: str | Path,
    data: str | Path | None = None,
    *,
    lengths: Lengths | None = None,
    stride: int | None = None,
    first_tokens: int | None = None,
    keep_blank_lines: bool | None = None,
    remove_bpe: bool = False,
    positions: str | None = None,
    **decode: Any,
) -> dict[str, Any]:
    """The run's scores on a corpus: by default its own test set, or else its dev set.

    A language model is also scored in windows of these `lengths`, which advance by `stride`, and
    only on each document's `first_tokens`. `keep_blank_lines` reads WikiText as papers do.
    `remove_bpe` joins subwords before scoring. Any `decode` key of the config is an option too.
    """
    keys = data_keys(lengths, stride, first_tokens, keep_blank_lines, remove_bpe)
    model = evaluator(run, positions, keys, decode)
    return model.evaluate(None if data is None else str(data))


def data_keys(
    lengths: Lengths | None,
    stride: int | None,
    first_tokens: int | None,
    blank_lines: bool | None,
    remove_bpe: bool,
) -> dict[str, Any]:
    """The `data` keys that these options set."""
    if isinstance(lengths, Iterable) and not isinstance(lengths, str):
        lengths = ",".join(map(str, lengths))
    listed = None if lengths is None else str(lengths)
    keys = {"eval_lengths": listed, "eval_stride": stride, "eval_tokens": first_tokens}
    keys |= {"keep_blank_lines": blank_lines, "remove_bpe": remove_bpe or None}
    return {key: value for key, value in keys.items() if value is not None}


def evaluator(
    run: str | Path, positions: str | None, data: dict[str, Any], decode: dict[str, Any]
) -> TrainedModel:
    """The run's model, ready to score. An option that its scores cannot follow is pointed out."""
    config = RunFolder.open(run).config()
    if describe(config).windows:
        for key in fields(DecodeConfig):
            if decode.get(key.name) is not None and key.name != "weights":
                warn(f"decode.{key.name} has no effect on a language model's perplexity.")
    elif data.keys() - {"remove_bpe"}:
        raise InputError(
            f"--lengths, --stride, --first-tokens and --keep-blank-lines need a run of "
            f"task={' or '.join(tasks_with('windows'))}, and this is {config.task}."
        )
    return TrainedModel(run, positions, "evaluate", data, **decode)
