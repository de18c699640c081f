"""How often the comparison finds a difference between equal systems, and finds a planted one.

Each trial draws a test set and both systems' runs as BLEU's own n-gram counts, and passes them to
the code that reports use. docs/reference/statistics.md holds the results.
"""

import argparse
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special
from tabulate import tabulate

from locant.metrics.translation import METRICS
from locant.statistics.difference import LEVEL, Difference
from locant.statistics.sample import Sample

BLEU = METRICS["bleu"]
SENTENCES, RESAMPLES = 200, 200
# The log-odds that an n-gram is right. These give a BLEU near 35.
LOG_ODDS = special.logit(np.array([0.66, 0.42, 0.29, 0.20]))


class World(NamedTuple):
    """Standard deviations, in log-odds. 0.01 is about 0.2 BLEU."""

    seed: tuple[float, float]  # a run is better or worse throughout; one value for each system
    system_by_sentence: float  # a system suits a sentence, in all its runs
    residual: float  # one run gets one sentence right or wrong


WORLDS = {
    "mostly seeds": World((0.15, 0.15), 0.2, 0.3),
    "seeds and sentences": World((0.04, 0.04), 0.3, 0.3),
    "mostly sentences": World((0.01, 0.01), 0.6, 0.3),
    "one unsteady system": World((0.12, 0.02), 0.2, 0.3),
}


class Rates(NamedTuple):
    false_alarms: float
    bootstrap_false_alarms: float
    detectable: float  # BLEU points; the median of what the trials reported
    power: float  # at that true difference


def draw(
    random: np.random.Generator, world: World, seeds: int, gain: float, sentences: int = SENTENCES
) -> Float[np.ndarray, "2 seeds sentences counts"]:
    """Two systems' counts. The first is better by `gain` in log-odds."""
    words = 4 + random.poisson(random.gamma(4, 2.5, sentences))
    total = words[:, None] - np.arange(4)
    quality = (
        np.array([gain, 0])[:, None, None]
        + random.normal(0, 0.8, sentences)
        + random.normal(0, np.array(world.seed)[:, None, None], (2, seeds, 1))
        + random.normal(0, world.system_by_sentence, (2, 1, sentences))
        + random.normal(0, world.residual, (2, seeds, sentences))
    )
    counts = np.empty((2, seeds, sentences, 10))
    counts[..., 0], counts[..., 1] = words, words + random.integers(-1, 3, sentences)
    # One draw rounds all four orders, which keeps them as correlated as they are in real text.
    right = total * special.expit(quality[..., None] + LOG_ODDS)
    counts[..., 2:6], counts[..., 6:] = np.floor(right + random.random((*quality.shape, 1))), total
    return counts


def difference(counts: Float[np.ndarray, "2 seeds sentences counts"]) -> Difference:
    return Difference(*(Sample.of(system, BLEU) for system in counts))


def bootstrap_finds_one(
    counts: Float[np.ndarray, "2 seeds sentences counts"],
    resamples: Float[np.ndarray, "resamples sentences"],
) -> bool:
    """The paired bootstrap over sentences alone, on the mean over seeds."""
    first, second = BLEU.score(resamples @ counts).mean(axis=1)
    low, high = np.quantile(first - second, [LEVEL / 2, 1 - LEVEL / 2], method="weibull")
    return not low <= 0 <= high


def gain_for(points: float, random: np.random.Generator, world: World) -> float:
    """The log-odds that raise BLEU by `points`, found on a very large test set."""
    steady, gain, key = world._replace(seed=(0, 0)), points / 20, random.integers(2**32)

    def bleu(gain: float) -> float:
        counts = draw(np.random.default_rng(key), steady, 1, gain, sentences=50_000)
        return float(BLEU.score(counts[0, 0].sum(axis=0)))

    for _ in range(3):
        gain *= points / (bleu(gain) - bleu(0))
    return gain


def simulate(world: World, seeds: int, trials: int) -> Rates:
    random = np.random.default_rng(0)
    evenly = np.full(SENTENCES, 1 / SENTENCES)
    resamples = random.multinomial(SENTENCES, evenly, RESAMPLES).astype(float)
    ours, theirs, reported = [], [], []
    for _ in range(trials):
        counts = draw(random, world, seeds, gain=0)
        found = difference(counts)
        ours.append(found.p < LEVEL)
        theirs.append(bootstrap_finds_one(counts, resamples))
        reported.append(found.detectable())
    detectable = float(np.median(reported))
    gain = gain_for(detectable, random, world)
    planted = [difference(draw(random, world, seeds, gain)) for _ in range(trials)]
    power = np.mean([found.p < LEVEL and found.delta > 0 for found in planted])
    return Rates(float(np.mean(ours)), float(np.mean(theirs)), detectable, float(power))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    trials, rows = parser.parse_args().trials, []
    for name, world in WORLDS.items():
        for seeds in (3, 5):
            rates = simulate(world, seeds, trials)
            rows.append([name, seeds, *map(format, rates, [".1%", ".1%", ".1f", ".1%"])])
    titles = ["noise", "seeds", "false alarms", "sentences-only bootstrap", "detectable", "found"]
    print(tabulate(rows, titles, tablefmt="pipe", disable_numparse=True))


if __name__ == "__main__":
    main()
