import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from locant.metrics.translation import METRICS
from locant.report.differences import finding
from locant.statistics.comparison import declared, holm, winner
from locant.statistics.difference import Difference
from locant.statistics.sample import Sample

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "scripts/simulate_bleu.py"))


def sample(values):
    """A metric that is a plain mean, for which the textbook tests apply."""
    values = np.atleast_2d(values) / 100
    return Sample.of(np.stack([values, np.ones_like(values)], axis=-1), METRICS["exact_match"])


def test_with_one_seed_it_is_the_paired_t_test():
    a, b = np.random.default_rng(0).normal(50, 10, (2, 40))
    difference, expected = Difference(sample(a), sample(b)), stats.ttest_rel(a, b)
    assert difference.p == pytest.approx(expected.pvalue)
    assert difference.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert not difference.covers_seeds


def test_without_sentence_noise_it_is_welchs_test():
    a, b = np.array([31.0, 32.5, 30.2]), np.array([29.0, 29.4, 28.1])
    sentences = np.random.default_rng(0).normal(0, 20, 30)
    difference = Difference(*(sample(x[:, None] + sentences) for x in (a, b)))
    expected = stats.ttest_ind(a, b, equal_var=False)
    assert difference.p == pytest.approx(expected.pvalue)
    assert difference.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_seeds_that_agree_leave_the_noise_of_sentences():
    a, b = np.random.default_rng(0).normal(50, 10, (2, 40))
    difference = Difference(sample([a] * 3), sample([b] * 3))
    assert difference.p == pytest.approx(stats.ttest_rel(a, b).pvalue)
    assert difference.seeds_needed(difference.detectable() / 2) is None


def test_no_noise_at_all():
    same = Difference(sample([100] * 5), sample([100] * 5))
    unseen = 100 * stats.binomtest(0, 5).proportion_ci().high
    assert (same.p, same.detectable()) == (1, 0)
    assert same.interval == pytest.approx((-unseen, unseen))
    apart = Difference(sample([100] * 5), sample([0] * 5))
    assert apart.p == stats.binomtest(5, 5).pvalue


def test_the_seeds_needed_are_the_textbooks():
    """Two groups a standard deviation apart need 17 each (Cohen 1988, table 2.4.1)."""
    spread = np.random.default_rng(0).normal(size=2000)
    spread = (spread / spread.std(ddof=1))[:, None] + np.zeros(2)
    difference = Difference(sample(spread), sample(-spread))
    assert difference.seeds_needed(1.0) == 17
    assert difference.seeds_needed(1.0, level=0.01) == 26


def test_holm():
    def corrected(*p_values):
        return holm(np.outer(range(len(p_values), 0, -1), p_values)).tolist()

    assert corrected(0.04, 0.01, 0.03, 0.6) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert corrected(0.7, 0.8) == [1, 1] and declared({}) == []


def test_a_comparison_that_could_not_be_made_still_counts_in_the_correction():
    a, b = np.random.default_rng(0).normal(50, 10, (2, 40))
    difference = Difference(sample(a + 9), sample(b))
    assert declared({("a", "b"): difference}, family=3)[0].p == pytest.approx(3 * difference.p)


def test_a_finding_explains_an_interval_that_misses_zero_but_shows_nothing():
    a, b = np.random.default_rng(0).normal(50, 10, (2, 40))
    differences = {("a", "b"): Difference(sample(a + 9), sample(b))}
    assert "Holm" not in finding(declared(differences))
    text = finding(declared(differences, family=1000))
    assert "no difference in exact match is shown" in text
    assert "correction for 1000 comparisons" in text


def test_a_winner_must_beat_every_other_across_seeds():
    def best(seeds, **means):
        noise = np.random.default_rng(0).normal(size=(len(means), seeds, 50))
        samples = {k: sample(means[k] + x) for k, x in zip(means, noise, strict=True)}
        pairs = [("a", other) for other in means if other != "a"]
        return winner(samples, declared({p: Difference(*map(samples.get, p)) for p in pairs}))

    assert best(3, a=30, b=20, c=10) == "a"
    assert best(3, a=30, b=29.95, c=10) is None
    assert best(1, a=30, b=20, c=10) is None


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5])
def test_false_alarms_and_power_in_a_simulation(seeds):
    trials = 1000
    rates = SIMULATION["simulate"](SIMULATION["WORLDS"]["seeds and sentences"], seeds, trials)
    assert rates.false_alarms <= 0.06 < rates.bootstrap_false_alarms
    assert rates.power == pytest.approx(0.8, abs=4 * math.sqrt(0.8 * 0.2 / trials))
