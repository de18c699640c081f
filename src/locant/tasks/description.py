"""What a report must know about each task: its words, its dev curve and its samples."""

import json
import math
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from locant.config.schema import Config, TaskName
from locant.tasks.metrics import metric_for

Rows = list[tuple[str, str]]  # of a sample: each a name and a text

_SHOWN_CHARACTERS = 700
# Gains that are worth a warning: in points of a score, and in nats.
_POINTS, _NATS = 0.2, 0.01


class Curve(NamedTuple):
    """What training logs at each validation."""

    key: str
    title: str
    merit: Callable[[float], float] = float  # higher is better
    notable: float = _POINTS  # as a gain in merit
    improving: str = "rising"
    scale: str = "linear"
    remark: str = ""


class Description(NamedTuple):
    purpose: str  # completes "Models were trained for"
    example: str  # what a held-out set is made of
    unit: str  # what the budget counts
    output: str  # what a run saves for each example
    scoring: str = ""  # for the methods paragraph; {length} is the training length
    sample: Callable[[str, str], Rows] | None = None  # from an example's source and reference
    curve: Curve | None = None  # by default the main metric's
    translates: bool = False  # has bands of source length, and sacreBLEU's scores
    searches: bool = False
    windows: bool = False  # is scored at several window lengths
    constant_is_suspect: bool = False  # one answer for all examples can earn a good score

    @property
    def examples(self) -> str:
        return f"{self.example}s"


def describe(config: Config) -> Description:
    return _DESCRIPTIONS[config.task]


def dev_curve(config: Config) -> Curve:
    metric = metric_for(config)
    return describe(config).curve or Curve(f"dev_{metric.name}", metric.title)


def _translation(source: str, reference: str) -> Rows:
    return [("source", source), ("reference", reference)]


def _summary(source: str, references: str) -> Rows:
    given = json.loads(source)
    passages = " ".join(passage for document in given["documents"] for passage in document)
    rows = [("title", given["title"])] if given["title"] else []
    rows += [("input", textwrap.shorten(passages, _SHOWN_CHARACTERS))]
    return rows + [("reference", summary) for summary in references.split("\t")]


def _labelled(source: str, label: str) -> Rows:
    return [*(("text", text) for text in source.split("\t")), ("reference", label)]


_PERPLEXITY = Curve("dev_perplexity", "perplexity", lambda x: -math.log(x), _NATS, "falling", "log")
_DESCRIPTIONS: dict[TaskName, Description] = {
    "translation": Description(
        "translation",
        example="sentence",
        unit="target tokens",
        output="translation",
        sample=_translation,
        curve=Curve("dev_bleu", "BLEU", remark=", greedy"),
        translates=True,
        searches=True,
    ),
    "language_model": Description(
        "language modelling",
        example="document",
        unit="tokens",
        output="log-likelihood",
        scoring="Perplexity is per token of the vocabulary, and unless another length is named, "
        "in windows of the training length, {length} tokens",
        curve=_PERPLEXITY,
        windows=True,
    ),
    "masked_lm": Description(
        "masked language modelling",
        example="document",
        unit="masked tokens",
        output="log-likelihood",
        scoring="Perplexity is per masked token, in windows of {length} tokens, and cannot be "
        "compared with that of a left-to-right model",
        curve=_PERPLEXITY._replace(title="masked perplexity"),
    ),
    "summarisation": Description(
        "summarisation",
        example="example",
        unit="tokens",
        output="summary",
        scoring="ROUGE is rouge-score's F-measure with stemming, times 100: the best over an "
        "example's references, and the mean over examples",
        sample=_summary,
        curve=Curve("dev_loss", "loss", lambda x: -x, _NATS, "falling"),
        searches=True,
    ),
    "classification": Description(
        "labelling or rating text",
        example="example",
        unit="training examples",
        output="prediction",
        scoring="Scores are times 100",
        sample=_labelled,
        constant_is_suspect=True,
    ),
    "images": Description(
        "image classification",
        example="image",
        unit="training images",
        output="prediction",
        scoring="Accuracy is in percent",
        constant_is_suspect=True,
    ),
}
