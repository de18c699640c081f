"""The tables of differences, shared by `locant compare` and the report."""

from collections.abc import Iterable, Mapping, Sequence

from locant.report.formats import Cell, Table
from locant.report.wording import direction, signed
from locant.statistics.comparison import Comparison, Pair
from locant.statistics.difference import MOST_SEEDS, POWER

PAIR_TITLES = ("system", "against", "seeds")
Seeds = Mapping[str, str]  # for each system, such as `3` or `2, 1 diverged`


def differences(
    comparisons: Sequence[Comparison], seeds: Seeds, measure: str, unmade: Mapping[Pair, str] = {}
) -> Table:
    """The table of declared comparisons. `unmade` gives the reason for each that is absent."""
    rows = [[*_figures(each, seeds), _reading(each)] for each in comparisons]
    rows += [
        [*pair_cells(pair, seeds), "-", "-", "-", f"not compared: {why}"]
        for pair, why in unmade.items()
    ]
    return Table(
        "differences",
        f"Differences in {measure}. The p-values and readings are Holm-corrected over these "
        "comparisons. Each interval stands alone, so one can miss zero and still show nothing.",
        [*PAIR_TITLES, "difference", "95% interval", "p (Holm)", "reading"],
        rows,
    )


def exploratory(
    comparisons: Sequence[Comparison], seeds: Seeds, measure: str, unmade: Iterable[Pair]
) -> Table:
    return Table(
        "exploratory",
        f"Exploratory differences in {measure}. They were not declared, and are not corrected: "
        "one in twenty between equal systems will look real."
        + direction(*(each.difference.system.metric for each in comparisons)),
        [*PAIR_TITLES, "difference", "95% interval", "p (uncorrected)"],
        [_figures(each, seeds) for each in comparisons] + [pair_cells(p, seeds) for p in unmade],
    )


def power(
    comparisons: Sequence[Comparison],
    seeds: Seeds,
    measure: str,
    effects: Sequence[float],
    unmade: Iterable[Pair] = (),
) -> Table:
    rows = [
        [*pair_cells(each.pair, seeds), _detectable(each)]
        + [_seeds_needed(each, effect) for effect in effects]
        for each in comparisons
    ]
    return Table(
        "power",
        f"The smallest true difference in {measure} that each comparison would detect "
        f"{POWER:.0%} of the time, and the seeds of each system that other differences would need. "
        f"Both are rough, being estimated from these runs. Never: even {MOST_SEEDS:,} seeds "
        "would not do on a test set of this size.",
        [*PAIR_TITLES, "detectable", *(f"seeds for {effect:g}" for effect in effects)],
        rows + [pair_cells(pair, seeds) for pair in unmade],
    )


def pair_cells(pair: Pair, seeds: Seeds) -> list[Cell | str]:
    return [*pair, " v ".join(seeds.get(name, "0") for name in pair)]


def _figures(comparison: Comparison, seeds: Seeds) -> list[Cell | str]:
    (low, high), p = comparison.difference.interval, comparison.p
    return [
        *pair_cells(comparison.pair, seeds),
        Cell.number(comparison.difference.delta, "+.2f"),
        Cell(f"{signed(low)} to {signed(high)}", {" low": low, " high": high}),
        Cell(f"{p:.3f}" if p >= 0.001 else "<0.001", {"": p}),
    ]


def _reading(comparison: Comparison) -> str:
    way = "higher" if comparison.difference.delta > 0 else "lower"
    if comparison.difference.system.metric.lower_is_better:
        way += " (better)" if way == "lower" else " (worse)"
    reading = way if comparison.shown else "no difference shown"
    return reading if comparison.difference.covers_seeds else f"{reading}, for these checkpoints"


def _detectable(comparison: Comparison) -> Cell:
    # With no noise at all in the sample, there is none to estimate from.
    return Cell.number(comparison.difference.detectable(comparison.level) or None)


def _seeds_needed(comparison: Comparison, effect: float) -> Cell:
    difference = comparison.difference
    if not difference.covers_seeds or not difference.detectable():
        return Cell("unknown")
    seeds = difference.seeds_needed(effect, comparison.level)
    return Cell("never") if seeds is None else Cell.number(seeds, "d")
