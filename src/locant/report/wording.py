"""Results in words that claim no more than was shown."""

from collections.abc import Iterable, Mapping, Sequence

from locant.metrics.metric import Metric
from locant.nouns import count_of
from locant.statistics.comparison import Comparison
from locant.statistics.difference import LEVEL, MOST_SEEDS
from locant.statistics.sample import Sample

_FEW_SENTENCES, _FEW_DOCUMENTS = 100, 10
_MOST_INTERVALS = 4


def finding(comparisons: Sequence[Comparison], prefix: str = "") -> str:
    """The verdicts, and what qualifies them. `prefix` names the split."""
    return " ".join([verdicts(comparisons, prefix), *qualifications(comparisons)])


def verdicts(comparisons: Sequence[Comparison], prefix: str = "", scope: str = "") -> str:
    """A sentence for each system that others are compared against."""
    sentences = []
    for against in dict.fromkeys(each.against for each in comparisons):
        made = [each for each in comparisons if each.against == against]
        made.sort(key=lambda each: -each.difference.system.oriented_mean)
        metric = made[0].difference.system.metric
        ways = ["lower", "higher"] if metric.lower_is_better else ["higher", "lower"]
        groups: dict[str, list[str]] = {way: [] for way in [*ways, "equivalent", "undecided"]}
        for each in made:
            way = "higher" if each.difference.delta > 0 else "lower"
            text = _with_figures(each, interval=len(comparisons) <= _MOST_INTERVALS)
            groups[way if each.shown else each.verdict].append(text)
        measure, clauses = prefix + metric.title, []
        for way, systems in ((way, systems) for way, systems in groups.items() if systems):
            if way == "undecided":
                stay = "which stays" if len(systems) == 1 else "which stay"
                clauses.append(
                    f"no difference in {measure} is shown for {listed(systems)}, {stay} {way}"
                )
            else:
                how = f"{way} within ±{made[0].margin:g}" if way == "equivalent" else way
                clauses.append(f"{'it' if clauses else measure} is {how} for {listed(systems)}")
        sentences.append(f"Against {against}{scope}, {'; '.join(clauses)}.")
    return " ".join(sentences) or "No comparison could be made."


def qualifications(comparisons: Sequence[Comparison]) -> list[str]:
    sentences = []
    if any(each.difference.system.metric.lower_is_better for each in comparisons):
        sentences.append("Lower is better.")
    if any(each.difference.p < LEVEL * each.share and not each.shown for each in comparisons):
        sentences.append(
            "An interval that misses zero is not enough: Holm's correction for "
            f"{comparisons[0].family} comparisons decides."
        )
    if any(
        each.within and max(map(abs, each.interval)) > (each.margin or 0) for each in comparisons
    ):
        sentences.append("Equivalence takes one-sided tests, so its interval may pass the margin.")
    if not all(each.difference.covers_seeds for each in comparisons):
        sentences.append("Where a system has one seed, this holds for that checkpoint only.")
    several = len({each.against for each in comparisons}) > 1
    remedies: dict[str, list[str]] = {}
    for each in comparisons:
        if not each.decided and each.difference.covers_seeds:
            name = each.system + f" against {each.against}" * several
            remedies.setdefault(what_it_takes(each), []).append(name)
    if remedies:
        takes = (f"{remedy} for {listed(names)}" for remedy, names in remedies.items())
        sentences.append(f"A verdict would take {'; '.join(takes)}.")
    return sentences


def what_it_takes(comparison: Comparison) -> str:
    """What an undecided comparison needs, if the difference is as observed."""
    difference = comparison.difference
    if not difference.covers_seeds:
        return "more than one seed"
    if seeds := comparison.seeds_to_decide:
        return f"about {seeds:,} seeds"
    if difference.solving.saturated:
        return "scores off the floor or the ceiling"
    if difference.solving.applies:
        return f"over {MOST_SEEDS:,} seeds"
    return "a larger test set" + " or a margin" * (not comparison.margin)


def solved_by(comparison: Comparison) -> str:
    """Such as `3 of 3 v 1 of 3`."""
    return " v ".join(f"{k} of {n}" for k, n in comparison.difference.solving.counts)


def _with_figures(comparison: Comparison, interval: bool) -> str:
    delta = signed(comparison.difference.delta)
    if comparison.difference.solving.applies:
        return f"{comparison.system} ({delta}, solved in {solved_by(comparison)} runs)"
    low, high = map(signed, comparison.interval)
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


def few_documents(documents: int) -> list[str]:
    if documents == 1:
        return [
            "The test set is one document, so the intervals take its sentences as independent, "
            "and hold for that document only."
        ]
    wording = f"With only {documents} documents, the intervals are rough."
    return [wording] if documents < _FEW_DOCUMENTS else []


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
