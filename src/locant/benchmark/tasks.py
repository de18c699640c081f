"""The kinds of task in a benchmark: generated ones, and two on real text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from locant.config.keys import freeze
from locant.config.load import resolve
from locant.config.schema import Config
from locant.data.corpus import open_corpus
from locant.data.documents import open_documents
from locant.data.languages import count_words
from locant.data.splits import open_splits
from locant.data.synthetic.generators import examples, generator
from locant.errors import InputError
from locant.metrics.answers import EXACT_MATCH
from locant.metrics.metric import Metric, perplexity
from locant.report.run import Run
from locant.statistics.sample import Documents, Sample
from locant.tasks.metrics import metric_for

Counts = Float[np.ndarray, "*seeds examples counts"]  # as the task's metric adds them up

_SPLITS = ("train", "dev", "test")


class Task:
    """A config to train, and a test set whose examples have seen and unseen lengths."""

    name: str
    config: Config
    metric: Metric
    data: Any  # JSON that changes whenever an example does
    lengths: Int[np.ndarray, " examples"]
    unseen: Bool[np.ndarray, " examples"]
    documents: Documents | None = None
    if_diverged: tuple[int, ...] | None = None  # an example's counts, if such a run has a score
    is_averaged = False  # whether it counts in a scheme's mean and rank
    recipe = ""  # the suite's hash of all that decides a score, but the scheme and the seed

    @property
    def title(self) -> str:
        return self.name if self.is_averaged else f"{self.name} ({self.metric.title})"

    def counts(self, run: Run) -> Counts:
        return run.counts("test", self.metric)

    def sample(self, counts: Counts, among: Bool[np.ndarray, " examples"]) -> Sample:
        documents = None if self.documents is None else self.documents[among]
        return Sample.of(counts[:, among], self.metric, documents)


class Generated(Task):
    metric, if_diverged, is_averaged = EXACT_MATCH, (0, 1), True

    def __init__(self, name: str, base: Config, *changes: Mapping[str, Any]) -> None:
        if not generator(name).unseen:
            raise InputError(f"the generator {name} has no unseen lengths to benchmark on.")
        self.name, self.data = name, {split: examples(name, split) for split in _SPLITS}
        # A row must hold every seen length, with the separator and EOS.
        longest = max(len(f"{x.prompt} {x.answer}".split()) for x in self.data["train"]) + 2
        row = max(base.data.max_length, longest)
        corpora = {f"data.{split}": f"diagnostic:{name}:{split}" for split in _SPLITS}
        sizes = {"data.max_length": row, "train.batch_tokens": row * base.batch_rows}
        self.config = freeze(base, corpora, sizes, *changes)
        self.lengths = np.array([example.length for example in self.data["test"]])
        self.unseen = np.isin(self.lengths, generator(name).unseen)


class Multi30k(Task):
    """Translation that trains on short sources only. A length is the source's words."""

    name = "multi30k"

    def __init__(self, *changes: Mapping[str, Any]) -> None:
        self.config = resolve("multi30k_capped", {"data.concatenate": 0}, *changes)
        self.metric, data = metric_for(self.config, "bleu"), self.config.data
        sides = data.source_lang, data.target_lang, data.columns
        train, others = open_splits(data, lambda name: open_corpus(name, *sides))
        self.data = [corpus.fingerprint() for corpus in (train, *others.values())]
        self.lengths = np.array([count_words(pair.source) for pair in others["test"]])
        self.unseen = self.lengths > data.max_words


class LanguageModel(Task):
    """The user's documents. An example is one of them, in windows of one length."""

    name = "language_model"
    metric = perplexity("perplexity", "perplexity")

    def __init__(self, *changes: Mapping[str, Any]) -> None:
        self.config = resolve("wikitext_tiny", {"data.train": "", "data.test": ""}, *changes)
        data, windows = self.config.data, self.config.data.window_lengths
        if not data.train or not data.test:
            raise InputError(
                "the task language_model needs your documents. Pass --config.data.train=CORPUS "
                "and --config.data.test=CORPUS."
            )
        if max(windows) == data.max_length:
            raise InputError("the task language_model needs a longer window in data.eval_lengths.")
        train, others = open_splits(data, lambda name: open_documents(name, data))
        if (count := sum(1 for _ in others["test"])) < 2:
            raise InputError(f"intervals are over documents, and {data.test} has only {count}.")
        self.data = [corpus.fingerprint() for corpus in (train, *others.values())]
        self.lengths = np.repeat(windows, count)
        self.documents = np.tile(np.arange(count), len(windows))
        self.unseen = self.lengths > data.max_length

    def counts(self, run: Run) -> Counts:
        windows = len(self.config.data.window_lengths)
        metrics = [perplexity("", "", 1 + column, windows) for column in range(windows)]
        return np.concatenate([run.counts("test", metric) for metric in metrics])


REAL_TEXT = {task.name: task for task in (Multi30k, LanguageModel)}
