"""Results in words that claim no more than was shown."""

from collections.abc import Iterable, Mapping, Sequence

from locant.metrics.metric import Metric
from locant.nouns import count_of
from locant.statistics.comparison import Comparison
from locant.statistics.difference import LEVEL, Sample

_FEW_SENTENCES = 100
_MOST_INTERVALS = 4


def finding(comparisons: Sequence[Comparison], prefix: str = "") -> str:
    """A sentence for each system that others are compared against. `prefix` names the split."""
    sentences = []
    for against in dict.fromkeys(each.against for each in comparisons):
        made = [each for each in comparisons if each.against == against]
        made.sort(key=lambda each: -each.difference.system.oriented_mean)
        metric = made[0].difference.system.metric
        measure = prefix + metric.title
        better, worse = ("lower", "higher") if metric.lower_is_better else ("higher", "lower")
        groups: dict[str, list[str]] = {"higher": [], "lower": [], "open": []}
        for each in made:
            way = "higher" if each.difference.delta > 0 else "lower"
            text = _with_figures(each, interval=len(comparisons) <= _MOST_INTERVALS)
            groups[way if each.shown else "open"].append(text)
        clauses = [
            f"{opening} {listed(groups[way])}"
            for way, opening in [
                (better, f"{measure} is {better} for"),
                (worse, f"{'it' if groups[better] else measure} is {worse} for"),
                ("open", f"no difference in {measure} is shown for"),
            ]
            if groups[way]
        ]
        sentences.append(f"Against {against}, {'; '.join(clauses)}.")
    if any(each.difference.system.metric.lower_is_better for each in comparisons):
        sentences.append("Lower is better.")
    if any(each.difference.p < LEVEL and not each.shown for each in comparisons):
        sentences.append(
            "An interval that misses zero is not enough: Holm's correction for "
            f"{comparisons[0].family} comparisons decides."
        )
    if not all(each.difference.covers_seeds for each in comparisons):
        sentences.append("Where a system has one seed, this holds for that checkpoint only.")
    return " ".join(sentences) or "No comparison could be made."


def _with_figures(comparison: Comparison, interval: bool) -> str:
    delta = signed(comparison.difference.delta)
    low, high = map(signed, comparison.difference.interval)
    return f"{comparison.system} ({delta}{f', 95% interval {low} to {high}' * interval})"


def seed_caveats(samples: Mapping[str, Sample]) -> list[str]:
    single = [name for name, sample in samples.items() if sample.seeds == 1]
    if not single:
        return []
    who = "Each system has" if len(single) == len(samples) else f"For {listed(single)} there is"
    return [
        f"{who} one seed, so the intervals leave out that seed's noise. They hold for that "
        "checkpoint only, and say nothing of the method that trained it."
    ]


def few_sentences(sentences: int, noun: str = "sentences") -> list[str]:
    wording = f"With only {count_of(sentences, noun)}, the intervals are rough."
    return [wording] if sentences < _FEW_SENTENCES else []


def direction(*metrics: Metric) -> str:
    """A sentence to add if lower is better. That higher is goes without saying."""
    return " Lower is better." * any(metric.lower_is_better for metric in metrics)


def signed(value: float) -> str:
    return f"{value:+.2f}"


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(number: int, noun: str) -> str:
    return count_of(number, plural(noun), noun)


def plural(noun: str) -> str:
    return f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"


def span(values: Iterable[float], unit: str = ",.0f") -> str:
    """The range of the values, such as `3`, or `2 to 3`."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(end, unit) for end in (ordered[0], ordered[-1])))
