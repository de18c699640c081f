"""The tables of differences, shared by `locant compare` and the report."""

import math
from collections.abc import Iterable, Mapping, Sequence

from locant.report.formats import Cell, Table
from locant.report.wording import direction, signed, solved_by, what_it_takes
from locant.statistics.comparison import Comparison, Pair
from locant.statistics.difference import MOST_SEEDS
from locant.statistics.t_test import POWER

PAIR_TITLES = ("system", "against", "seeds")
Seeds = Mapping[str, str]  # for each system, such as `3` or `2, 1 diverged`


def differences(
    comparisons: Sequence[Comparison], seeds: Seeds, measure: str, unmade: Mapping[Pair, str] = {}
) -> Table:
    """The table of declared comparisons. `unmade` gives the reason for each that is absent."""
    rows = [[*_figures(each, seeds), *_verdict(each)] for each in comparisons]
    rows += [
        [*pair_cells(pair, seeds), "-", "-", "-", "-", f"not compared: {why}"]
        for pair, why in unmade.items()
    ]
    caption = (
        f"Differences in {measure}. The p-values and verdicts are Holm-corrected over the declared "
        "comparisons. Each interval stands alone, so one can miss zero and still show nothing."
    )
    if any(each.share < 1 for each in comparisons):
        caption += (
            " Both allow for the repeated looks, and a comparison stays as it was at the look that "
            "decided it."
        )
    if any(not (each.margin or each.decided) for each in comparisons):
        caption += " No margin was set (--margin), so nothing is called equivalent."
    titles = ["difference", "95% interval", "p (Holm)", "verdict", "reading", "would take"]
    return Table("differences", caption, [*PAIR_TITLES, *titles], rows)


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
        [*_pair_of(each, seeds), _detectable(each)]
        + [_seeds_needed(each, effect) for effect in effects]
        for each in comparisons
    ]
    return Table(
        "power",
        f"The smallest true difference in {measure} that each comparison would detect "
        f"{POWER:.0%} of the time, and the seeds of each system that other differences would need. "
        f"Both are rough, being estimated from these runs. Never: even {MOST_SEEDS:,} seeds "
        "would not do on a test set of this size. None: no difference on the scale would do.",
        [*PAIR_TITLES, "detectable", *(f"seeds for {effect:g}" for effect in effects)],
        rows + [pair_cells(pair, seeds) for pair in unmade],
    )


def pair_cells(pair: Pair, seeds: Seeds) -> list[Cell | str]:
    return [*pair, " v ".join(seeds.get(name, "0") for name in pair)]


def _pair_of(comparison: Comparison, seeds: Seeds) -> list[Cell | str]:
    """The names and the seeds that were compared, which an early verdict leaves fewer than ran."""
    sides = zip(
        comparison.pair, (comparison.difference.system, comparison.difference.against), strict=True
    )
    used = {
        name: f"first {side.seeds}"
        for name, side in sides
        if seeds[name].partition(",")[0] != str(side.seeds)
    }
    return pair_cells(comparison.pair, {**seeds, **used})


def _figures(comparison: Comparison, seeds: Seeds) -> list[Cell | str]:
    (low, high), p = comparison.interval, comparison.p
    return [
        *_pair_of(comparison, seeds),
        Cell.number(comparison.difference.delta, "+.2f"),
        Cell(f"{signed(low)} to {signed(high)}", {" low": low, " high": high}),
        Cell(f"{p:.3f}" if p >= 0.001 else "<0.001", {"": p}),
    ]


def _verdict(comparison: Comparison) -> list[str]:
    needs = "-" if comparison.decided else what_it_takes(comparison)
    return [comparison.verdict, _reading(comparison), needs]


def _reading(comparison: Comparison) -> str:
    difference = comparison.difference
    way = "higher" if difference.delta > 0 else "lower"
    if difference.system.metric.lower_is_better:
        way += " (better)" if way == "lower" else " (worse)"
    parts = [way] if comparison.shown else []
    parts += [f"within ±{comparison.margin:g}"] if comparison.within else []
    parts = parts or ["no difference shown"]
    parts += [f"solved in {solved_by(comparison)}"] if difference.solving.applies else []
    return ", ".join(parts + ["for these checkpoints"] * (not difference.covers_seeds))


def _detectable(comparison: Comparison) -> Cell:
    size = comparison.detectable
    # With no noise at all in the sample, there is none to estimate from.
    return Cell("none") if math.isinf(size) else Cell.number(size or None)


def _seeds_needed(comparison: Comparison, effect: float) -> Cell:
    if not comparison.difference.can_plan:
        return Cell("unknown")
    seeds = comparison.seeds_needed(effect)
    return Cell("never") if seeds is None else Cell.number(seeds, "d")
