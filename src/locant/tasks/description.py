"""Describes a task to config, sweeps, the report and the commands, without importing JAX."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from locant.config.schema import Config
from locant.config.schema.declaration import Trait
from locant.data.languages import count_words
from locant.metrics.metric import Lines, Metric, References

Sample = list[tuple[str, str]]  # the lines of a sample in a report, each a title and a text
Scores = Mapping[str, Any]  # of one split, as in results.json
Command = Literal["translate", "generate", "predict", "evaluate", "inspect", "passkey"]

# The smallest late improvement on dev that a report points out, in points and in nats.
NOTABLE_POINTS, NOTABLE_NATS = 0.2, 0.01


class Curve(NamedTuple):
    """A dev metric that training logs at each validation."""

    key: str
    title: str
    as_score: Callable[[float], float] = float  # higher is better
    notable: float = NOTABLE_POINTS  # the smallest notable improvement in that score
    improving: str = "rising"
    scale: str = "linear"
    remark: str = ""


class Suite(NamedTuple):
    """A benchmark of several subtasks. Systems are compared within each, and averaged over all."""

    title: str
    key: str  # the config key that names a run's subtask
    subtasks: tuple[str, ...]
    merged: dict[str, tuple[str, ...]]  # subtasks that count as one, under its title

    @property
    def name(self) -> str:
        """The name of its table in a report, and of its column in results.csv."""
        return self.title.lower()


class Description(ABC):
    """A task's metrics, defaults and wording. Each task's package holds one as `DESCRIPTION`."""

    name: str  # the value of the key `task`
    implementation: str  # "module:Class" of the part that needs JAX
    commands: tuple[Command, ...] = ("evaluate",)
    stacks: tuple[Literal["encoder", "decoder"], ...]
    family: str  # tasks of one family can start from each other's runs
    traits: tuple[Trait, ...]  # which keys it reads, besides those that follow from its stacks
    suite: Suite | None = None
    outputs_folder = "predictions"
    label_smoothing = 0.0  # the default, which is that of the task's papers

    purpose: str  # completes "Models were trained for"
    example: str  # the noun for one held-out example
    unit: str  # what the training budget counts
    outputs: str  # what a run saves, one for each example
    scoring = ""  # for the methods paragraph; {length} is the training length
    real_data = "natural language"  # what a report's caveat contrasts synthetic data with
    length_splits: tuple[str, ...] = ()  # those that the report cuts into bands of source length
    searches = False  # its outputs come from a search
    gives_answers = True  # its saved lines are answers, which any metric can score
    constant_is_suspect = False  # a constant prediction can score well
    # Gives what the report shows of an example, from its source and its reference.
    sample: Callable[[str, str], Sample] | None = None

    @property
    def examples(self) -> str:
        return f"{self.example}s"

    @property
    def windows(self) -> bool:
        """Whether it is scored at several window lengths."""
        return self.has("windows")

    def has(self, trait: Trait | None) -> bool:
        shape = "encoder_decoder" if len(self.stacks) > 1 else f"{self.stacks[0]}_only"
        return trait in (None, shape, *self.stacks, *self.traits)

    def subtask(self, config: Config) -> str:
        """The run's subtask of the suite, or "" if it has none."""
        return config.value(self.suite.key) if self.suite else ""

    def defaults(self, config: Config) -> dict[str, Any]:
        """The defaults that depend on the task or on other keys, for keys declared `derived`."""
        # A dev set that is reported must not also choose the checkpoint.
        has_test = config.data.test not in ("", config.data.dev)
        return {
            "decode.weights": "best" if has_test or config.decode.best_by else "latest",
            "train.label_smoothing": self.label_smoothing,
            "data.keep_blank_lines": self.has("documents"),
            "data.unquote": True,
        }

    def clashes(self, config: Config) -> Iterable[str]:
        """A message for each combination of keys that the task cannot work with."""
        return ()

    @abstractmethod
    def metrics(self, config: Config) -> list[Metric]:
        """The run's metrics, with the main one first."""

    def metric_hint(self, name: str) -> str:
        """How to get a metric that this config lacks, if there is a way."""
        return "For a custom metric, add --plugin." if self.gives_answers else ""

    def scores(
        self, config: Config, outputs: Sequence[str], references: Sequence[str], vocabulary: str
    ) -> dict[str, Any]:
        """Each metric's score of the saved lines, and the signature."""
        wanted = References.of(config, references)
        scores = {
            metric.name: metric.total(metric.counts(tuple(outputs), wanted))
            for metric in self.metrics(config)
        }
        return scores | {"signature": self.signature(config, vocabulary)}

    def signature(self, config: Config, vocabulary: str = "") -> str:
        """What must be the same for two scores to be comparable. `vocabulary` is its SHA-256."""
        parts = [f"task:{self.name}", *self.signature_parts(config, vocabulary)]
        parts += [metric.signature(References((), "")) for metric in self.metrics(config)]
        return "|".join(dict.fromkeys(filter(None, parts)))

    def signature_parts(self, config: Config, vocabulary: str) -> list[str]:
        return []

    def curve(self, config: Config) -> Curve:
        """The dev curve that the report draws."""
        metric = self.metrics(config)[0]
        return Curve(f"dev_{metric.name}", metric.title)

    def window(self, config: Config, metric: Metric) -> int:
        """The length of the windows in which the metric is scored, or 0 if it has none."""
        return 0

    def search(self, config: Config, scores: Scores) -> str:
        """The search that gave the outputs, in words. It is empty if there is none."""
        return scores.get("search", "")

    def is_trivial(self, outputs: Lines) -> bool:
        """Whether these outputs could earn a good score although nothing was learned."""
        return self.constant_is_suspect and len(set(outputs)) == 1

    def output_lengths(
        self, outputs: Lines, references: References
    ) -> Float[np.ndarray, "examples 2"]:
        """The length of each output and of its reference."""
        return np.array([[*map(count_words, lines)] for lines in (outputs, references.texts[0])]).T

    def titles(self, config: Config) -> dict[str, str]:
        """The title of each score that is printed and put in a report's main table, by its name."""
        return {metric.name: metric.title for metric in self.metrics(config)}

    def summary(self, config: Config, scores: Scores) -> str:
        """One split's scores, on a line."""
        return "  ".join(f"{title} {scores[key]:.2f}" for key, title in self.titles(config).items())

    def column_metrics(self, config: Config) -> list[Metric]:
        """The metrics that results.csv has, besides the one that the study compares."""
        return self.metrics(config)

    def columns(self, config: Config, splits: Mapping[str, Scores]) -> dict[str, Any]:
        """A run's columns in results.csv. Each split's scores include all of `column_metrics`."""
        row: dict[str, Any] = {"task": self.name}
        if self.suite and self.subtask(config):
            row[self.suite.name] = self.subtask(config)
        row |= {"unit": self.unit, "signature": next(iter(splits.values()))["signature"]}
        for split, scores in splits.items():
            columns = {metric.name: scores[metric.name] for metric in self.column_metrics(config)}
            columns |= {f"perplexity_at_{n}": x for n, x in scores.get("by_length", {}).items()}
            columns |= {"loss": scores["loss"], "examples": scores["sentences"]}
            columns |= {key: scores[key] for key in ("synthetic", "sha256")}
            row |= {f"{split}_{key}": value for key, value in columns.items()}
        return row

    def stated_signature(self, scores: Scores) -> str:
        """The signature that is printed below a run's scores."""
        return scores["signature"]

    def metric_signature(self, metric: Metric, references: References, scores: Scores) -> str:
        """The signature of one metric's score."""
        return scores["signature"]

    def training_method(self, config: Config) -> str:
        """Completes "Models were trained for" in a report's methods paragraph."""
        return self.purpose

    def scoring_method(self, config: Config, metric: Metric, scores: Scores) -> str:
        """Says how the scores are defined, for a report's methods paragraph."""
        return f"{self.scoring.format(length=config.data.max_length)} ({scores['signature']})."
