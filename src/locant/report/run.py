"""A sweep's finished runs, with their saved files."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from locant.config.wording import search_in_words
from locant.metrics.metric import Lines, Metric, References
from locant.metrics.tokenisers import tokeniser_in
from locant.runs.folder import RunFolder
from locant.runs.metrics import read_rows
from locant.runs.sweep import Entry, Manifest, Status, SweepFolder
from locant.tasks.metrics import metric_for
from locant.tasks.registry import describe


class Run:
    """A finished run, whose files are each read once. `metric` names the sweep's."""

    def __init__(self, folder: RunFolder, metric: str) -> None:
        self.folder, self.config, self.manifest = folder, folder.config(), folder.manifest()
        self.task, self.metric = describe(self.config), metric_for(self.config, metric)
        self.results: dict[str, Any] = folder.results() or {}
        self._texts: dict[tuple[str, str], Lines] = {}

    @cached_property
    def log(self) -> list[dict[str, Any]]:
        return read_rows(self.folder.metrics)

    @property
    def training_set(self) -> dict[str, Any]:
        return self.manifest["data"]["train"]

    @property
    def training_words(self) -> int:
        return self.training_set["longest_source_words"]

    @property
    def search(self) -> str:
        if self.task.translates:
            return search_in_words(self.config.model, self.config.decode)
        return self.results["dev"].get("search", "")

    def text(self, split: str, side: str) -> Lines:
        if (split, side) not in self._texts:
            self._texts[split, side] = tuple(self.folder.text(split, side))
        return self._texts[split, side]

    def references(self, split: str) -> References:
        tokeniser = tokeniser_in(self.results[split].get("signature", ""))  # as the run was scored
        return References((self.text(split, "reference"),), self.config.data.target_lang, tokeniser)

    def counts(self, split: str, metric: Metric) -> Float[np.ndarray, "sentences counts"]:
        return metric.counts(self.text(split, "hypothesis"), self.references(split))

    def score(self, split: str, metric: Metric | None = None) -> float:
        """The recorded score. A run from before a metric existed is scored from its outputs."""
        metric = metric or self.metric
        if metric.name in self.results[split]:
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


class Outcome(NamedTuple):
    entry: Entry
    status: Status
    run: Run | None  # if it finished


def outcomes(sweep: SweepFolder, manifest: Manifest) -> list[Outcome]:
    """What became of each of the sweep's final runs."""
    found = []
    for entry in manifest["runs"]:
        status = sweep.final_status(entry, manifest)
        run = Run(sweep.run(entry), manifest["metric"]) if status == "finished" else None
        found.append(Outcome(entry, status, run))
    return found
