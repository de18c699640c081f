"""Sentences and sentence pairs, each with a class or a number.

An example is a Pair whose source is the text, or two texts with a tab between them.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Shaped

from locant.config.schema import DataConfig
from locant.data.corpora import glue
from locant.data.corpora.sources import LABELLED_TEXTS, family_and_split, find_file
from locant.data.corpora.tfds import Split, class_of
from locant.data.corpus import Corpus, Pair
from locant.data.dataset import Dataset
from locant.data.encoding import vocabulary_of_texts
from locant.data.formats.delimited import table_records
from locant.data.formats.records import (
    JSON_LINES,
    Record,
    class_name,
    converted,
    json_examples,
    number,
    one_line,
    require_distinct_classes,
)
from locant.data.formats.text import extension
from locant.data.packing import Sentences
from locant.data.splits import Tally, TrainingSplit, open_splits
from locant.data.synthetic import toy
from locant.data.vocabulary import EOS, Tokeniser
from locant.errors import InputError
from locant.system.terminal import note_once

_UNIT = "examples"
_FIELDS = "text", "label"
_SECOND_TEXT = re.compile("text[ _-]?pair")
_AT_ONCE = 4096

Splits = dict[str, list[Pair]]


def read(name: str, data: DataConfig) -> list[Pair]:
    family, split = family_and_split(name)
    if data.glue:
        if data.regression and glue.TASKS[data.glue].labels:
            raise InputError(f"data.glue={data.glue} has classes, so data.regression must be off.")
        return glue.read(name, data.glue)
    if glue.is_named(name):
        raise InputError(f"{name} needs data.glue, which is one of {', '.join(glue.TASKS)}.")
    if family in ("toy", "tfds") and data.regression:
        raise InputError(f"{name} is read as classes, so data.regression must be off.")
    if family == "toy":
        return list(map(Pair._make, toy.subject_numbers(split)))
    if family == "tfds":
        return _from_tfds(Split(split))
    path = find_file(name, LABELLED_TEXTS)
    convert = partial(_pair, spell=number if data.regression else class_name)
    if extension(path) in JSON_LINES:
        return list(json_examples(path, _FIELDS, convert))
    return list(converted(path, table_records(path, _FIELDS), convert))


def encode(pairs: Sequence[Pair], vocabulary: Tokeniser, data: DataConfig) -> tuple[Sentences, int]:
    """Each example as BERT takes it, and how many were truncated to `data.max_length`."""
    examples, types, shortened = [], [], 0
    for start in range(0, len(pairs), _AT_ONCE):
        block = [pair.source.split("\t", 1) for pair in pairs[start : start + _AT_ONCE]]
        encoded = iter(vocabulary.encode_all([text for texts in block for text in texts]))
        for texts in block:
            parts = [next(encoded)[:-1] for _ in texts]
            shortened += _cut(parts, data.max_length)
            first, *rest = ([*part, EOS] for part in parts)
            ids = np.array([vocabulary.start, *first, *(rest[0] if rest else ())], np.int32)
            examples.append(ids)
            types.append((np.arange(len(ids)) > len(first)).astype(np.int32))
    nothing = np.zeros(0, np.int32)
    tokens, kinds = (np.concatenate([nothing, *arrays]) for arrays in (examples, types))
    return Sentences(tokens, np.cumsum([0, *map(len, examples)]), {"type": kinds}), shortened


def targets(pairs: Sequence[Pair], labels: list[str]) -> Shaped[np.ndarray, " examples"]:
    """Each example's place in `labels`, or its value if there are none."""
    if not labels:
        try:
            return np.array([number(pair.target) for pair in pairs], np.float32)
        except ValueError as error:
            raise InputError(f"{error}.") from None
    places = {label: place for place, label in enumerate(labels)}
    for i, pair in enumerate(pairs, start=1):
        if pair.target not in places:
            known = ", ".join(labels[:20]) + ", ..." * (len(labels) > 20)
            raise InputError(
                f"example {i} has the label {pair.target!r}, which the training data lacks. "
                f"Its labels are {known}."
            )
    return np.array([places[pair.target] for pair in pairs], np.int32)


def prepare(
    data: DataConfig, vocabulary: Tokeniser | None = None
) -> Dataset[tuple[Sentences, np.ndarray]]:
    """Encodes the training examples, with a vocabulary built from them unless one is given."""
    given, others = open_splits(data, lambda name: read(name, data))
    texts, unlabelled = _without_unlabelled({"train": given} | others, data)
    whole = texts.pop("train")
    training = TrainingSplit(Corpus.of(whole), data, _UNIT)
    filled, kept = [pair for pair, fate in training if fate != "empty"], list(training.kept())
    labels = _labels(filled, kept, data)
    for split, pairs in texts.items():
        _require_like_training(getattr(data, split), pairs, filled, labels)

    vocabulary = vocabulary or vocabulary_of_texts(training, lambda pair: pair.source.split("\t"))
    sentences, shortened = encode(kept, vocabulary, data)
    tally = Tally.of(training)
    texts, summary = tally.summarise(
        texts, data, labels=labels, longest_tokens=sentences.longest, shortened=shortened
    )
    for split, count in unlabelled.items():
        summary[split]["dropped"]["no_label"] = count
    train = sentences, targets(kept, labels)
    return Dataset(_UNIT, vocabulary, train, texts, summary, trained_on=tally.known["sources"])


def scorable(name: str, pairs: list[Pair], labels: Sequence[str], data: DataConfig) -> list[Pair]:
    """The examples on which a model with the classes `labels` is scored."""
    is_missing = _missing_label(data, labels)
    count = sum(is_missing(pair.target) for pair in pairs)
    found = f"{name}: {count:,} of {len(pairs):,} examples have"
    if data.no_label == "auto" and count == len(pairs):
        raise InputError(f"{found} the label -1, so this set has no labels. Leave it out.")
    if data.is_regression or not count:
        return pairs
    if data.no_label == "auto":
        raise InputError(
            f"{found} the label -1, which may be a class or, as in SNLI, mean that there is no "
            "label. Train with --config.data.no_label='' if it is a class, or with "
            "--config.data.no_label=-1 to leave these examples out."
        )
    if count == len(pairs):
        raise InputError(f"{found} {data.no_label} for no label, so none is left.")
    note_once(f"{found} {data.no_label} for no label, and are left out.")
    return [pair for pair in pairs if not is_missing(pair.target)]


def _missing_label(data: DataConfig, classes: Sequence[str] = ()) -> Callable[[str], bool]:
    """Tests whether a label may stand for having none. One of the `classes` never does."""
    value = "-1" if data.no_label == "auto" else data.no_label
    spellings = {value, f"{value}.0"}  # a column of floats has the second
    return (spellings if value and spellings.isdisjoint(classes) else set()).__contains__


def _without_unlabelled(splits: Splits, data: DataConfig) -> tuple[Splits, dict[str, int]]:
    """The labelled examples of each split, and how many others each had, if any."""
    labels = {pair.target for pair in splits["train"]}
    numbers = {label.removeprefix("+").removesuffix(".0") for label in labels}
    # -1 can only be a class if the one other class is 1, or if the scale goes on below it.
    is_a_class = data.no_label in ("auto", "-1") and (numbers == {"-1", "1"} or "-2" in numbers)
    classes, kept = sorted(labels) if is_a_class else [], {}
    for split, pairs in splits.items():
        has_none = all(map(_missing_label(data, classes), (pair.target for pair in pairs)))
        if split == "test" and has_none and data.no_label != "auto" and not data.is_regression:
            note_once(f"{data.test} has no labels, so no test set is scored.")
        else:
            kept[split] = scorable(getattr(data, split), pairs, classes, data)
    dropped = {split: len(splits[split]) - len(pairs) for split, pairs in kept.items()}
    return kept, {split: count for split, count in dropped.items() if count}


def _pair(record: Record, spell: Callable[[Any], str]) -> Pair:
    first = one_line(record["text"], "text")
    given = next((text for name, text in record.items() if _SECOND_TEXT.fullmatch(name)), None)
    if given is None and (unread := _unread_texts(record)):
        note_once(f"Not read: {', '.join(unread)}. A pair's second text must be named text_pair.")
    second = "" if given is None else one_line(given, "text_pair")
    return Pair(f"{first}\t{second}" if second else first, spell(record["label"]))


def _unread_texts(record: Record) -> list[str]:
    others = (name for name in record if name not in _FIELDS and not _SECOND_TEXT.fullmatch(name))
    return [name for name in others if isinstance(record[name], str)]


def _from_tfds(source: Split) -> list[Pair]:
    source.feature("text", "Text")
    source.feature("label", "ClassLabel")
    source.prepare()
    names = source.feature("label", "ClassLabel").names  # some sets learn them in preparing
    return list(source.examples(lambda r: _pair(r | {"label": names[class_of(r)]}, class_name)))


def _cut(parts: list[list[int]], max_length: int) -> bool:
    """Shortens the parts in place, as BERT does: the longer loses its end, the second on a tie."""
    room = max_length - 1 - len(parts)
    if room < len(parts):
        raise InputError(
            f"data.max_length={max_length} leaves no room for text beside the special tokens."
        )
    excess = sum(map(len, parts)) - room
    for _ in range(excess):
        max(reversed(parts), key=len).pop()
    return excess > 0


def _labels(pairs: Sequence[Pair], kept: Sequence[Pair], data: DataConfig) -> list[str]:
    """The classes of `pairs`, so that a rare one is known even if all of it is held out."""
    if data.is_regression:
        return []
    if len({pair.target for pair in kept}) < 2:
        raise InputError(
            f"classification needs at least two classes, but every example of {data.train} "
            f"that is trained on has the label {kept[0].target!r}."
        )
    if data.glue:
        return list(glue.TASKS[data.glue].labels)
    labels = sorted({pair.target for pair in pairs})
    if data.no_label == "auto":
        require_distinct_classes(labels, data.train)
    return labels


def _require_like_training(
    name: str, pairs: Sequence[Pair], training: Sequence[Pair], labels: list[str]
) -> None:
    paired, trained = (any("\t" in pair.source for pair in split) for split in (pairs, training))
    if paired != trained:
        kinds = "single texts", "pairs of texts"
        raise InputError(f"{name} has {kinds[paired]}, but the training data has {kinds[trained]}.")
    try:
        targets(pairs, labels)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
