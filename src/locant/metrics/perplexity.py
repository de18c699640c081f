"""Perplexity, from lines that hold a document's number of tokens and its nats at each window."""

import numpy as np

from locant.errors import InputError
from locant.metrics.metric import Counts, Lines, Metric, References


def perplexity(name: str, title: str, column: int = 1, windows: int = 1) -> Metric:
    """The perplexity at one of so many window lengths, whose columns count from 1."""

    def count(hypotheses: Lines, _: References) -> Counts:
        rows = [line.split("\t") for line in hypotheses]
        if any(len(row) != 1 + windows for row in rows):
            raise InputError(f"each line of a language model's scores needs {1 + windows} numbers.")
        return np.array([(row[column], row[0]) for row in rows], float)

    def score(counts: Counts) -> Counts:
        return np.exp(counts[..., 0] / np.maximum(counts[..., 1], 1))

    return Metric(name, title, count, score, lower_is_better=True, bounded=False)
