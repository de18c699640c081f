"""The nine GLUE tasks (Wang et al. 2019), from their official TSV files or from TFDS."""

from pathlib import Path
from typing import Any, NamedTuple

from locant.data.corpora.sources import LABELLED_TEXTS, family_and_split, local_file, manual_file
from locant.data.corpora.tfds import Split, class_of
from locant.data.corpus import Pair
from locant.data.formats.delimited import tab_rows, under_header
from locant.data.formats.records import (
    Numbered,
    Record,
    class_name,
    converted,
    header_names,
    number,
    one_line,
)
from locant.data.formats.text import error_at, lines
from locant.errors import InputError, unknown


class Task(NamedTuple):
    """Where a task's files and TFDS keep its texts and labels."""

    folder: str
    texts: tuple[str, ...]  # the columns, in lower case
    label: str
    labels: tuple[str, ...]  # as the TSV files spell them, in the order of TFDS's numbers
    features: tuple[str, ...] = ()  # TFDS's names for `texts`, where they differ
    part: str = ""  # the suffix of the dev set's name, since MNLI has two


_BINARY, _SENTENCES = ("0", "1"), ("sentence1", "sentence2")
_ENTAILMENT = "entailment", "not_entailment"
_MNLI = Task(
    "MNLI",
    _SENTENCES,
    "gold_label",
    ("entailment", "neutral", "contradiction"),
    ("premise", "hypothesis"),
)
TASKS = {
    "cola": Task("CoLA", ("sentence",), "label", _BINARY),
    "sst2": Task("SST-2", ("sentence",), "label", _BINARY),
    "mrpc": Task("MRPC", ("#1 string", "#2 string"), "quality", _BINARY, _SENTENCES),
    "stsb": Task("STS-B", _SENTENCES, "score", ()),
    "qqp": Task("QQP", ("question1", "question2"), "is_duplicate", _BINARY),
    "mnli": _MNLI._replace(part="_matched"),
    "mnli_mismatched": _MNLI._replace(part="_mismatched"),
    "qnli": Task("QNLI", ("question", "sentence"), "label", _ENTAILMENT),
    "rte": Task("RTE", _SENTENCES, "label", _ENTAILMENT),
    "wnli": Task("WNLI", _SENTENCES, "label", _BINARY),
}
_COLA_COLUMNS = "origin", "label", "original_label", "sentence"
_UNLABELLED = "GLUE publishes no labels for its test sets, so only its server can score them"


def is_named(name: str) -> bool:
    return name.startswith(("glue:", "tfds:glue:", "tfds:glue/"))


def read(name: str, glue: str) -> list[Pair]:
    """Reads a split or a file of the task `glue`, which is a key of TASKS."""
    task, (family, split) = TASKS[glue], family_and_split(name)
    if is_named(name) and name.rpartition(":")[2].startswith("test"):
        raise InputError(f"{name}: {_UNLABELLED}. Report the dev set's score.")
    if family == "tfds" and is_named(name):
        return _from_tfds(split, glue)
    if family == "glue":
        if split not in ("train", "dev"):
            raise unknown("split of glue", split, ("train", "dev"))
        file = "train.tsv" if split == "train" else f"dev{task.part}.tsv"
        folders = f"glue/{task.folder}", _config(glue)
        path = manual_file(f"GLUE's {task.folder}", (f"{folder}/{file}" for folder in folders))
    else:
        path = local_file(name, LABELLED_TEXTS)
        if task.part and path.name.startswith("dev_m") and task.part not in path.name:
            raise InputError(f"data.glue={glue} is scored on dev{task.part}.tsv, not on {name}.")

    def convert(record: Record) -> Pair:
        return _pair(task, [record[column] for column in task.texts], record[task.label])

    return list(converted(path, _records(path, glue), convert))


def _config(glue: str) -> str:
    return glue.removesuffix("_mismatched")


def _records(path: Path, glue: str) -> Numbered:
    task, rows = TASKS[glue], tab_rows(lines(path))
    if (first := next((row for row in rows if "".join(row[1]).strip()), None)) is None:
        return
    line, header = first
    names = [name.strip().lower() for name in header]
    if names[0] in ("index", "id") and task.label not in names and set(task.texts) <= set(names):
        raise error_at(path, line, f"there is no column of labels. {_UNLABELLED}")
    if glue == "cola":  # CoLA's files have no header
        yield from under_header(path, [first, *rows], _COLA_COLUMNS)
        return
    try:
        names = header_names(header, [*task.texts, task.label])
    except ValueError as error:
        raise error_at(path, line, f"for data.glue={glue}, the header {error}") from None
    yield from under_header(path, rows, names)


def _pair(task: Task, texts: list[Any], label: Any) -> Pair:
    if task.labels:
        if (label := class_name(label)) not in task.labels:
            known = ", ".join(task.labels)
            raise ValueError(f"the label is {label[:50]!r}, but those of {task.folder} are {known}")
    elif not 0 <= float(label := number(label)) <= 5:
        raise ValueError(f"the score is {label}, but those of {task.folder} are from 0 to 5")
    return Pair("\t".join(map(one_line, texts, task.texts)), label)


def _from_tfds(name: str, glue: str) -> list[Pair]:
    task, (dataset, _, split) = TASKS[glue], name.rpartition(":")
    config = dataset.partition("/")[2]
    if config.partition(":")[0] not in ("", _config(glue), _config(glue) + task.part):
        raise InputError(f"tfds:{name} is another task than data.glue={glue}.")
    splits = {"train": "train"} | dict.fromkeys(
        ("validation", f"validation{task.part}"), f"validation{task.part}"
    )
    if split not in splits:
        raise unknown(f"split of tfds:glue for data.glue={glue}", split, splits)
    version = "".join(config.partition(":")[1:])
    source = Split(f"glue/{_config(glue)}{version}:{splits[split]}")
    source.prepare()

    def convert(record: Record) -> tuple[int, Pair]:
        label = task.labels[class_of(record)] if task.labels else float(record["label"])
        texts = [record[feature] for feature in task.features or task.texts]
        return int(record["idx"]), _pair(task, texts, label)

    # TFDS shuffles the examples. Sorting them makes a run the same as one on the TSV files.
    return [pair for _, pair in sorted(source.examples(convert))]
