"""How often a study's verdicts are false, and how small a difference it finds.

Each trial draws a test set and every system's runs, and passes them to the code that reports use.
The results go to experiments/results/verdicts, and from there into docs/reference/statistics.md.
"""

import argparse
import csv
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from locant.metrics.translation import METRICS
from locant.statistics.comparison import Comparison, Pair, declared, interim_analyses, sequential
from locant.statistics.design import Design
from locant.statistics.difference import Difference
from locant.statistics.sample import Sample
from locant.statistics.t_test import POWER

RESULTS = Path(__file__).parents[1] / "experiments" / "results" / "verdicts"
MEAN = METRICS["exact_match"]  # a plain mean over sentences
BASELINE, FIRST = "0", "1"
SPREAD = 0.2  # between a steady system's seeds, in points
SOLVED_SCORE = 98
RATE_GAP = 0.4  # between systems that differ by the margin, in the share of runs that solve
PLANS = 300  # the trials that state their detectable difference, which is slow

Samples = Mapping[str, Sample]


class Setting(NamedTuple):
    name: str
    systems: int = 4
    seeds: int = 3
    shared: float = 0  # the part of the seeds' variance that all systems share
    unsteady: tuple[str, float] = (FIRST, 1)  # a system, and how many times as far it spreads
    units: float = 0.1  # the test set's noise in a system's score, as a multiple of SPREAD
    documents: int = 0  # if any, that noise is theirs and not the sentences'
    solving: tuple[float, float] | None = None  # the share of runs that solve; a failure's score
    most_seeds: int = 0  # for adding seeds until decided

    @property
    def analyses(self) -> list[int]:
        return interim_analyses(self.seeds, self.most_seeds or self.seeds)

    @property
    def pairs(self) -> list[Pair]:
        return [(str(system), BASELINE) for system in range(1, self.systems)]

    @property
    def margin(self) -> float:
        """The wider the margin, the more false equivalence, unless a difference ends the study."""
        if self.solving:
            return RATE_GAP * (SOLVED_SCORE - self.solving[1])
        return 2 * SPREAD * np.hypot(1, self.unsteady[1]) if self.most_seeds else 25


def unsteady(system: str, times: float, **more: Any) -> Setting:
    who = "the baseline" if system == BASELINE else "one system"
    return Setting(f"{who} spreads {times:g} times as far", unsteady=(system, times), **more)


LIKE = [
    Setting("like spreads", shared=shared, **size)
    for size in ({}, {"seeds": 5}, {"systems": 2}, {"systems": 8})
    for shared in ((0, 0.5) if size else (0, 0.25, 0.5, 0.8))
]
SETTINGS = [
    *LIKE,
    *(unsteady(system, times) for system in (FIRST, BASELINE) for times in (2, 3, 5, 10, 20)),
    *(unsteady(system, 5, shared=0.5) for system in (FIRST, BASELINE)),
    *(unsteady(BASELINE, 4, **size) for size in ({"seeds": 2}, {"seeds": 5})),
    *(unsteady(BASELINE, 4, systems=systems) for systems in (2, 3, 8)),
    Setting("sentences are half the noise", units=0.6),
    Setting("sentences are most of the noise", units=2),
    *(Setting(f"{n} documents are most of the noise", units=2, documents=n) for n in (5, 30)),
    Setting("30 documents are half the noise", units=0.6, documents=30, shared=0.5),
    *(Setting("half the runs solve", seeds=n, solving=(0.5, 2)) for n in (3, 5, 10)),
    Setting("half the runs solve", systems=2, solving=(0.5, 2)),
    Setting("half solve, and the rest guess", solving=(0.5, 50)),
    Setting("9 in 10 solve", seeds=5, solving=(0.9, 2)),
    *(Setting("like spreads", shared=x, most_seeds=n) for n in (5, 12) for x in (0, 0.5)),
    *(unsteady(BASELINE, 4, most_seeds=n) for n in (5, 12)),
    Setting("half the runs solve", solving=(0.5, 2), most_seeds=12),
]


def draw(
    setting: Setting, trials: int, apart: bool = False, ignore_documents: bool = False
) -> Samples:
    """Systems that are equal, or with `apart` lie exactly the margin below the baseline."""
    random = np.random.default_rng(zlib.crc32(repr((setting, apart)).encode()))
    runs, units = (trials, setting.analyses[-1], 1), setting.documents or 30
    # Documents have 1 to 5 sentences.
    documents = np.repeat(np.arange(units), 1 + np.arange(units) % 5 * bool(setting.documents))
    common = random.normal(0, SPREAD * np.sqrt(setting.shared), runs)
    samples = {}
    for name in map(str, range(setting.systems)):
        below = apart and name != BASELINE
        times = setting.unsteady[1] if name == setting.unsteady[0] else 1
        scores = common + random.normal(0, times * SPREAD * np.sqrt(1 - setting.shared), runs)
        if setting.solving:
            rate, failed = setting.solving
            scores += np.where(random.random(runs) < rate - RATE_GAP * below, SOLVED_SCORE, failed)
        else:
            scores += 55 - setting.margin * below
        suits = random.normal(0, setting.units * SPREAD * np.sqrt(units), (trials, 1, units))
        luck = random.normal(0, 0.1 * SPREAD * np.sqrt(units), (*runs[:2], len(documents)))
        values = (scores + suits[..., documents] + luck) / 100
        counts = np.stack([values, np.ones_like(values)], axis=-1)
        by_document = setting.documents and not ignore_documents
        samples[name] = Sample.of(counts, MEAN, documents if by_document else None)
    return samples


def differences(
    samples: Samples, pairs: Sequence[Pair], seeds: int, blocked: bool = True
) -> dict[Pair, Difference]:
    so_far = {name: sample.first(seeds) for name, sample in samples.items()}
    design = Design(so_far, dict.fromkeys(samples, range(seeds)) if blocked else {})
    return {pair: design.difference(pair) for pair in pairs}


def among(samples: Samples, trials: Any) -> Samples:
    return {
        name: replace(s, scores=s.scores[trials], influence=s.influence[trials])
        for name, s in samples.items()
    }


def studies(
    samples: Samples, plan: list[int], open_at: list[list[Pair]], margin: float | None
) -> Iterator[list[Comparison]]:
    """The final comparisons of each group of trials that add the same seeds.

    `open_at` has the pairs that were undecided before each analysis so far. After the first, only
    their systems have more seeds.
    """
    seen = []
    for index, (seeds, pairs) in enumerate(zip(plan, open_at, strict=False)):
        grown = {name: s for name, s in samples.items() if not index or name in np.ravel(pairs)}
        seen.append(differences(grown, pairs, seeds))
    made = sequential(seen, plan, len(open_at[0]), margin)
    if len(open_at) == len(plan):
        yield made
        return
    decided = np.stack([each.decided for each in made], axis=-1)
    for pattern in np.unique(decided, axis=0):
        left = [each.pair for each, done in zip(made, pattern, strict=True) if not done]
        group = among(samples, (decided == pattern).all(axis=-1))
        yield from studies(group, plan, [*open_at, left], margin)


def rate_of(
    claim: str, samples: Samples, setting: Setting, pairs: list[Pair], margin: float | None = None
) -> float:
    """The share of trials in which any comparison is `shown`, or `within` the margin."""
    groups = studies(samples, setting.analyses, [pairs], margin)
    claims = [np.any([getattr(each, claim) for each in made], axis=0) for made in groups]
    return float(np.concatenate(claims).mean())


def errors(setting: Setting, trials: int) -> dict[str, float]:
    equal, apart = draw(setting, trials), draw(setting, trials, apart=True)
    pairs, margin = setting.pairs, setting.margin
    return {
        "false alarms": rate_of("shown", equal, setting, pairs),
        "false alarms, one pair": rate_of("shown", equal, setting, pairs[:1]),
        "false equivalence": rate_of("within", apart, setting, pairs, margin),
        "false equivalence, one pair": rate_of("within", apart, setting, pairs[:1], margin),
    }


def power(setting: Setting, trials: int, blocked: bool) -> dict[str, float]:
    """For one better system: the gain that is found at POWER, in SPREADs, and the stated one."""
    equal = draw(setting, trials)

    def compared(samples: Samples) -> Comparison:
        return declared(differences(samples, setting.pairs, setting.seeds, blocked))[0]

    def found(gain: float) -> float:
        better = replace(equal[FIRST], scores=equal[FIRST].scores + gain * SPREAD)
        first = compared({**equal, FIRST: better})
        return float(np.mean(first.shown & (first.difference.delta > 0)))

    stated = float(np.median(compared(among(equal, np.s_[:PLANS])).detectable)) / SPREAD
    true = optimize.brentq(lambda gain: found(gain) - POWER, stated / 2, stated * 2, xtol=0.005)
    return {"detectable": true, "stated": stated, "found at stated": found(stated)}


def described(setting: Setting, trials: int) -> dict[str, Any]:
    seeds = ", ".join(map(str, setting.analyses))
    sizes = {"systems": setting.systems, "seeds": seeds, "shared": setting.shared}
    return {"setting": setting.name, **sizes, "trials": trials}


def record(path: Path, rows: Iterator[dict[str, Any]]) -> None:
    made = []
    for row in rows:
        made.append({key: round(x, 4) if isinstance(x, float) else x for key, x in row.items()})
        print(*made[-1].values(), sep="\t", flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(made[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(made)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--output", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    trials, folder = arguments.trials, arguments.output

    def both_ways(setting: Setting) -> dict[str, float]:
        unblocked = {f"{key}, unblocked": x for key, x in power(setting, trials, False).items()}
        return power(setting, trials, True) | unblocked

    record(folder / "results.csv", (described(s, trials) | errors(s, trials) for s in SETTINGS))
    record(folder / "power.csv", (described(s, trials) | both_ways(s) for s in LIKE))


if __name__ == "__main__":
    main()
