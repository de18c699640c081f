"""Leaves out the examples whose label is `data.no_label`, the mark for having none."""

from collections.abc import Sequence

from locant.config.schema import DataConfig
from locant.data.corpus import Pair
from locant.errors import InputError
from locant.system.terminal import warn

Splits = dict[str, list[Pair]]


def without_unlabelled(splits: Splits, data: DataConfig) -> tuple[Splits, dict[str, int]]:
    """The labelled examples of each split, and how many others each had, if any.

    A test set with no labels at all, as many benchmarks publish theirs, is left out whole.
    """
    if data.is_regression:
        for split, pairs in splits.items():
            if all(_is_mark(pair.target, data.no_label) for pair in pairs):
                warn(f"every answer in data.{split} is {data.no_label}, which may mean no label.")
        return splits, {}
    if _is_a_class(data.no_label, splits["train"]):
        warn(
            f"{data.no_label} is taken for a class, since the labels are -1 and 1 or go on below "
            "it. If it means no label, remove those examples. Else set data.no_label=''."
        )
        return splits, {}
    kept = {}
    for split, pairs in splits.items():
        if split == "test" and all(_is_mark(pair.target, data.no_label) for pair in pairs):
            warn(f"{_left_out(data.test, len(pairs), len(pairs), data)} No test set is scored.")
        else:
            kept[split] = _labelled(getattr(data, split), pairs, data)
    dropped = {split: len(splits[split]) - len(pairs) for split, pairs in kept.items()}
    return kept, {split: count for split, count in dropped.items() if count}


def scorable(name: str, pairs: list[Pair], labels: Sequence[str], data: DataConfig) -> list[Pair]:
    """The examples on which a model with the classes `labels` can be scored."""
    is_a_class = any(_is_mark(label, data.no_label) for label in labels)
    return pairs if data.is_regression or is_a_class else _labelled(name, pairs, data)


def _labelled(name: str, pairs: list[Pair], data: DataConfig) -> list[Pair]:
    kept = [pair for pair in pairs if not _is_mark(pair.target, data.no_label)]
    if len(kept) < len(pairs):
        message = _left_out(name, len(pairs) - len(kept), len(pairs), data)
        if not kept:
            raise InputError(message)
        warn(message)
    return kept


def _left_out(name: str, count: int, total: int, data: DataConfig) -> str:
    have, are = ("has", "is") if count == 1 else ("have", "are")
    return (
        f"{name}: {count:,} of {total:,} examples {have} {data.no_label} for no label, and {are} "
        f"left out. If {data.no_label} is a class, train with --config.data.no_label=''."
    )


def _is_a_class(mark: str, training: Sequence[Pair]) -> bool:
    """Whether the mark is the -1 of the labels -1 and 1, or of a scale that goes on below it."""
    numbers = {pair.target.removeprefix("+").removesuffix(".0") for pair in training}
    return mark == "-1" and (numbers == {"-1", "1"} or "-2" in numbers)


def _is_mark(label: str, mark: str) -> bool:
    return bool(mark) and label in (mark, f"{mark}.0")  # as a table of floats spells it
