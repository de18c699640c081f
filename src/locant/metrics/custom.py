"""A custom metric from a plug-in, which is a function of one output and its reference."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from locant.data.formats.records import accepted_answers
from locant.errors import InputError
from locant.metrics.metric import Counts, Lines, Metric, References, Scores
from locant.metrics.plain_text import normalised
from locant.plugins.registry import remember, require_name

CUSTOM_METRICS: dict[str, Metric] = {}

_Function = TypeVar("_Function", bound=Callable[[str, str], float | tuple[float, float]])


def register_metric(
    name: str, *, lower_is_better: bool = False
) -> Callable[[_Function], _Function]:
    """Decorator that makes `function(output, reference)` a metric under `name`.

    A set's score is the mean of the function's values. If it returns a pair, such as errors and
    words, the score is the sum of the first over the sum of the second. Of several accepted
    answers, the one that scores best counts.
    """
    require_name("metric", name)
    if name in ("loss", "perplexity"):
        raise InputError(f"{name!r} is the name of a built-in score. Rename your metric.")

    def add(function: _Function) -> _Function:
        plugin = remember("metric", name, function)
        plugin.options = lower_is_better

        def signature(_: References) -> str:
            return f"code:{plugin.code().sha256:.8}"

        def closest(output: str, reference: str) -> list[float]:
            found = [_counts(name, function, output, each) for each in accepted_answers(reference)]
            scores = _ratio(np.array(found))
            return found[scores.argmin() if lower_is_better else scores.argmax()]

        @functools.lru_cache(maxsize=512)
        def counts(outputs: Lines, references: References) -> Counts:
            sides = (normalised(x, references.remove_bpe) for x in (outputs, references.texts[0]))
            pairs = zip(*sides, strict=True)
            return np.array([closest(*pair) for pair in pairs])

        CUSTOM_METRICS[name] = Metric(
            name, name, counts, _ratio, signature, lower_is_better, bounded=False
        )
        return function

    return add


def _counts(name: str, function: _Function, output: str, reference: str) -> list[float]:
    try:
        value = function(output, reference)
        part, whole = map(float, value if isinstance(value, tuple) else (value, 1))
        if not (np.isfinite(part + whole) and whole >= 0):
            raise ValueError(f"it returned {value!r}")
    except Exception as error:
        raise InputError(
            f"the metric {name!r} must give a finite number, or a pair of them, but failed on "
            f"{output!r:.60} against {reference!r:.60}: {type(error).__name__}: {error}"
        ) from error
    return [part, whole]


def _ratio(counts: Counts) -> Scores:
    return counts[..., 0] / np.where(counts[..., 1] > 0, counts[..., 1], np.inf)
