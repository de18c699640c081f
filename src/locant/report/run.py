"""A sweep's finished runs, with their saved files."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from locant.config.keys import freeze
from locant.config.schema import Config
from locant.config.schema.decode import search_in_words
from locant.data.languages import count_spaced_words, count_words
from locant.data.vocabulary import symbols_of
from locant.errors import InputError
from locant.metrics.metric import Lines, Metric, References
from locant.metrics.own import OWN_METRICS
from locant.metrics.translation import tokeniser_in
from locant.runs.folder import RunFolder
from locant.runs.metrics import read_rows
from locant.runs.sweep import Entry, Manifest, SweepFolder
from locant.runs.validations import has_validations, validation_scores
from locant.tasks.description import Curve
from locant.tasks.metrics import metric_for
from locant.tasks.registry import describe

_RESULTS = {"steps", "target_tokens", "parameters", "train_seconds", "weights"}
_SPLIT_RESULTS = {"sentences", "sha256", "signature", "synthetic"}
_MOST_POINTS = 25  # of a dev curve that must be scored from saved outputs


class Run:
    """A finished run, whose files are each read once. `metric` names the sweep's."""

    def __init__(self, folder: RunFolder, metric: str) -> None:
        self.folder, self.config, self.manifest = folder, folder.config(), folder.manifest()
        self.task, self._metric = describe(self.config), metric
        self.results: dict[str, Any] = folder.results() or {}
        self._texts: dict[tuple[str, str], Lines] = {}

    def check(self) -> None:
        """Reads the files that a report needs, so that a damaged one fails here."""
        lacking = _RESULTS - self.results.keys()
        for split in self.folder.splits():
            lacking |= {f"{split}.{k}" for k in _SPLIT_RESULTS - set(self.results.get(split) or ())}
            for side in ("source", "reference", "hypothesis"):
                self.text(split, side)
            self.folder.documents(split)
        if lacking:
            raise InputError(f"the results of {self.folder.path} lack {min(lacking)}.")
        _ = self.log

    @cached_property
    def metric(self) -> Metric:
        return metric_for(self.config, self._metric)

    @cached_property
    def log(self) -> list[dict[str, Any]]:
        return read_rows(self.folder.metrics)

    @property
    def curve(self) -> Curve:
        return self.task.curve(self.config)

    @cached_property
    def dev_scores(self) -> dict[int, float]:
        """The study's metric by step: as logged, or else from the validations' saved outputs."""
        key, train = f"dev_{self.metric.name}", self.config.train
        logged = {row["step"]: row[key] for row in self.log if key in row}
        if logged and self.metric.name not in OWN_METRICS:  # whose code may have changed since
            return logged
        stride = train.eval_every * math.ceil(train.steps / train.eval_every / _MOST_POINTS)
        steps = [row["step"] for row in self.log if "dev_loss" in row]
        steps = [step for step in steps if step % stride == 0 or step == steps[-1]]
        source = self.folder.source()
        is_saved = steps and has_validations(source, steps)
        return validation_scores(source, self.metric, steps) if is_saved else {}

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """The log, with the study's metric, and the FLOPs and training seconds up to each row."""
        rows, tokens, seconds = [], 0, 0.0
        for row in self.log:
            # A row's speed is of the steps since the last multiple of log_every.
            so_far = seconds + (row["target_tokens"] - tokens) / row["tokens_per_second"]
            if row["step"] % self.config.train.log_every == 0:
                tokens, seconds = row["target_tokens"], so_far
            rows.append(row | {"train_seconds": so_far})
            if row["step"] in self.dev_scores:
                rows[-1][f"dev_{self.metric.name}"] = self.dev_scores[row["step"]]
            if flops := self.results.get("flops"):
                rows[-1]["flops"] = flops * row["step"] // self.results["steps"]
        return rows

    @property
    def scoring(self) -> dict[str, Any]:
        """The results on any one split, for what they all share: the signatures and the search."""
        return self.results[self.folder.splits()[0]]

    @property
    def imported(self) -> str:
        """The name of the published model, if the run only scores one."""
        return self.manifest.get("imported", {}).get("name", "")

    @property
    def training_set(self) -> dict[str, Any]:
        return self.manifest["data"]["train"]

    @property
    def search(self) -> str:
        if self.task.translates:
            return search_in_words(self.config.model, self.config.decode)
        return self.scoring.get("search", "")

    def text(self, split: str, side: str) -> Lines:
        if (split, side) not in self._texts:
            self._texts[split, side] = tuple(self.folder.text(split, side))
        return self._texts[split, side]

    def references(self, split: str) -> References:
        tokeniser = tokeniser_in(self.results[split].get("signature", ""))  # as the run was scored
        return References.of(self.config, self.text(split, "reference"))._replace(
            tokeniser=tokeniser
        )

    def counts(self, split: str, metric: Metric) -> Float[np.ndarray, "sentences counts"]:
        return metric.counts(self.text(split, "hypothesis"), self.references(split))

    def score(self, split: str, metric: Metric | None = None) -> float:
        """The recorded score. If the metric is new or may have changed, the outputs are scored."""
        metric = metric or self.metric
        is_stable = not (metric.redefined or metric.name in OWN_METRICS)
        if metric.name in self.results[split] and is_stable:
            return self.results[split][metric.name]
        return metric.total(self.counts(split, metric))

    def mismatch(self, other: "Run", split: str, same_metric: bool = True) -> str | None:
        """Why the two runs' scores cannot be compared, if they cannot."""
        if split not in self.results or split not in other.results:
            return f"no {split} set"
        ours, theirs = self.results[split], other.results[split]
        same_text = all(
            self.text(split, s) == other.text(split, s) for s in ("source", "reference")
        )
        if not same_text or ours["sha256"] != theirs["sha256"]:
            return f"another {split} set"
        if any(ours.get(key) != theirs.get(key) for key in ("signature", "chrf_signature")):
            return "another metric signature"
        # Runs with one signature differ in their metric only by the window that its title names.
        if same_metric and self.metric.title != other.metric.title:
            return "another longest window"
        return None


def length_unit(runs: Sequence[Run]) -> str:
    """What the length of a source is counted in, for these runs together."""
    by_characters = runs and all("longest_source_characters" in run.training_set for run in runs)
    return "characters" if by_characters else "words"


def training_limits(runs: Sequence[Run]) -> list[int]:
    """Each run's longest source in training, or 0 for a model that was trained elsewhere."""
    key = f"longest_source_{length_unit(runs)}"
    return [run.training_set.get(key, 0) for run in runs]


def source_lengths(
    sources: Iterable[str], runs: Sequence[Run] = ()
) -> Int[np.ndarray, " sentences"]:
    """Each source's length, counted as these runs counted their longest training source."""
    if length_unit(runs) == "characters":
        return np.array([len(symbols_of(source, "character")) for source in sources])
    by_spaces = any("words_by" not in run.training_set for run in runs)
    return np.array(list(map(count_spaced_words if by_spaces else count_words, sources)))


class Outcome(NamedTuple):
    """What became of one of a sweep's final runs."""

    label: str  # in the report
    entry: Entry
    sweep: SweepFolder
    manifest: Manifest
    status: str
    run: Run | None = None  # if it finished
    damage: str = ""

    @property
    def config(self) -> Config:
        """The run's config, or the one that was planned for it."""
        planned = self.manifest["planned"].get(self.entry["folder"], {})
        return self.run.config if self.run else freeze(self.manifest.get("base", {}), planned)

    @property
    def weights(self) -> str:
        """Where its weights are. Variants that differ only in scoring share them."""
        return str(self.sweep.path / (self.entry.get("weights") or self.entry["folder"]))


def outcomes(sweep: SweepFolder, manifest: Manifest) -> list[Outcome]:
    def outcome(entry: Entry) -> Outcome:
        known = entry["variant"], entry, sweep, manifest
        try:
            if (status := sweep.final_status(entry, manifest)) != "finished":
                return Outcome(*known, status)
            (run := Run(sweep.run(entry), manifest["metric"])).check()
        except (InputError, OSError, UnicodeError) as error:
            return Outcome(*known, "damaged", damage=str(error))
        return Outcome(*known, status, run)

    return list(map(outcome, manifest["runs"]))
