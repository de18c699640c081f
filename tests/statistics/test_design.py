"""Blocking by seed, documents, solved-or-failed runs, equivalence and interim analyses."""

import csv
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from locant.errors import InputError
from locant.metrics.translation import METRICS
from locant.statistics.comparison import declared, interim_analyses, sequential, shares
from locant.statistics.design import Design
from locant.statistics.difference import Difference
from locant.statistics.sample import Sample
from locant.statistics.t_test import TTest

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "scripts/simulate_statistics.py"))
Setting, unsteady = SIMULATION["Setting"], SIMULATION["unsteady"]
SCORES = {"a": [30.0, 32.1, 31.2], "b": [31.5, 33.0, 32.9], "c": [29.0, 31.9, 30.1]}
PAIR = "b", "a"


def sample(values, documents=None):
    values = np.asarray(values) / 100
    counts = np.stack([values, np.ones_like(values)], axis=-1)
    return Sample.of(counts, METRICS["exact_match"], documents)


def runs(scores):
    """Runs with these scores, and no noise of sentences."""
    return sample(np.array(scores)[:, None] + np.zeros(50))


def design(scores, **more):
    seeds = {name: range(len(each)) for name, each in scores.items()}
    return Design({name: runs(each) for name, each in scores.items()}, seeds, **more)


def test_the_pooled_test_is_the_two_way_analysis_of_variance():
    table = np.array(list(SCORES.values()))
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    blocks = design(SCORES).difference(PAIR).blocks
    assert tuple(blocks.pooled) == pytest.approx((2 * (residuals**2).sum() / 4, 4))


def test_two_systems_alone_are_blocked_as_in_the_paired_t_test():
    difference = design({name: SCORES[name] for name in PAIR}).difference(PAIR)
    expected = stats.ttest_rel(SCORES["b"], SCORES["a"]).pvalue
    for estimate in difference.blocks:
        assert TTest(difference.system, difference.against, estimate).p == pytest.approx(expected)
    assert difference.p == pytest.approx(1.25 * expected)
    assert Difference(difference.system, difference.against).p > 0.1 > 0.05 > difference.p


def test_what_stays_out_of_the_pool():
    def freedom(**more):
        return design(SCORES | more).difference(PAIR).blocks.pooled.dof

    assert freedom(alike=[30, 33, 31]) == 6
    assert freedom(wild=[15, 60, 31]) == freedom(fewer_seeds=[30, 33]) == 4
    assert design(SCORES, weights={"c": "a"}).difference(PAIR).blocks.pooled.dof == 2
    assert design(SCORES, weights={"b": "a"}).difference(PAIR).blocks.pooled.dof == 2
    other_seeds = Design(design(SCORES).samples, {"a": [0, 1, 2], "b": [0, 1, 3]})
    assert other_seeds.difference(PAIR).blocks is None


@pytest.mark.parametrize("seed", range(5))
def test_the_interval_ends_where_p_crosses_the_level(seed):
    random = np.random.default_rng(seed)
    noise = random.normal(size=(4, 3)) + random.normal(0, seed / 2, 3)
    scores = dict(zip("abcd", 40 + noise, strict=True))
    for end in design(scores).difference(PAIR).interval:
        moved = design(scores | {"b": scores["b"] - end})
        assert moved.difference(PAIR).p == pytest.approx(0.05)


def test_equivalence_is_two_one_sided_tests():
    a, b = np.array(SCORES["a"]), np.array(SCORES["c"])
    tests = [(a + 4, "greater"), (a - 4, "less")]
    expected = max(stats.ttest_ind(x, b, equal_var=False, alternative=way)[1] for x, way in tests)
    differences = {PAIR: Difference(runs(a), runs(b))}
    assert differences[PAIR].p_within(4) == pytest.approx(expected)
    verdicts = [declared(differences, margin=margin)[0].verdict for margin in (None, 1, 4)]
    assert verdicts == ["undecided", "undecided", "equivalent"]


def test_documents_of_one_size_give_the_paired_t_test_on_their_means():
    a, b = np.random.default_rng(0).normal(50, 10, (2, 1, 40))
    difference = Difference(*(sample(x, np.arange(40) % 8) for x in (a, b)))
    means = (x.reshape(5, 8).mean(axis=0) for x in (a, b))
    assert difference.p == pytest.approx(stats.ttest_rel(*means).pvalue)
    assert sample(a, np.zeros(40)).units == 40


@pytest.mark.parametrize(("ours", "theirs", "seeds"), [(3, 0, 3), (5, 1, 5), (2, 7, 10)])
def test_runs_that_solve_or_fail_get_the_exact_test(ours, theirs, seeds):
    difference = Difference(*(runs([99] * k + [1] * (seeds - k)) for k in (ours, theirs)))
    assert difference.solving.counts == [[ours, seeds], [theirs, seeds]]
    # Between equal systems, a lead is likeliest where half the runs solve.
    lead = stats.binom.sf(seeds + abs(ours - theirs) - 1, 2 * seeds, 0.5)
    assert difference.p == pytest.approx(2 * lead)
    low, high = difference.interval
    assert -100 <= low < difference.delta <= high <= 100
    assert (low > 0 or high < 0) == (difference.p < 0.05)


def test_runs_that_all_solved_may_still_differ_in_how_often_they_fail():
    steady = {name: [score / 100 + 98 for score in SCORES[name]] for name in PAIR}
    assert design(steady).difference(PAIR).p_within(5) > 0.5


def test_no_detectable_difference_is_off_the_scale():
    difference = Difference(runs([20, 70]), runs([45, 47]))
    (result,) = (each.to_json(1) for each in declared({PAIR: difference}))
    assert result["detectable"] is None and (result["low"], result["high"]) == (-100, 100)


def test_scores_that_are_all_zero_promise_nothing():
    (result,) = declared({PAIR: design({"a": [0] * 3, "b": [0] * 3}).difference(PAIR)}, margin=5)
    keys = "verdict", "detectable", "seeds_needed", "seeds_to_decide"
    assert [result.to_json(1)[key] for key in keys] == ["undecided", None, None, None]
    assert result.interval[1] > 50


def test_the_analyses_divide_the_level():
    assert interim_analyses(3, 12) == [3, 5, 8, 12] and interim_analyses(1, 2) == [2]
    assert shares([3, 4]) == pytest.approx([0.36, 0.64])
    with pytest.raises(InputError, match="at least 3"):
        interim_analyses(3, 2)


def test_a_verdict_stays_as_its_look_left_it():
    clear, unclear = (Difference(runs(np.add(SCORES["a"], x)), runs(SCORES["a"])) for x in (9, 1))
    (kept,) = sequential([{PAIR: clear}, {PAIR: unclear}], [3, 4], 1, None)
    (later,) = sequential([{PAIR: unclear}, {PAIR: clear}], [3, 4], 1, None)
    assert (kept.p, later.p) == pytest.approx((clear.p / 0.36, clear.p / 0.64))


@pytest.mark.parametrize(
    "setting",
    [
        Setting("like spreads", shared=0.5),
        pytest.param(unsteady("1", 10), marks=pytest.mark.slow),
        pytest.param(Setting("solving", seeds=5, solving=(0.5, 2)), marks=pytest.mark.slow),
        pytest.param(unsteady("0", 4, most_seeds=5), marks=pytest.mark.slow),
    ],
    ids=lambda setting: setting.name,
)
def test_false_verdicts_in_a_simulation(setting):
    trials = 10_000 if setting.unsteady[1] > 1 else 2000
    assert max(SIMULATION["errors"](setting, trials).values()) <= 0.06


def test_taking_a_documents_sentences_as_independent_would_be_caught():
    setting = Setting("documents", systems=2, units=2, documents=20)

    def false_alarms(ignored):
        samples = SIMULATION["draw"](setting, 2000, ignore_documents=ignored)
        return SIMULATION["rate_of"]("shown", samples, setting, setting.pairs)

    assert false_alarms(False) <= 0.06 and false_alarms(True) > 0.2


@pytest.mark.slow
def test_blocking_cuts_the_detectable_difference_by_a_quarter():
    setting = Setting("like spreads", shared=0.5)
    blocked, unblocked = (SIMULATION["power"](setting, 10_000, way) for way in (True, False))
    assert all(blocked[key] <= 0.75 * unblocked[key] for key in ("detectable", "stated"))
    recorded = list(csv.DictReader((SIMULATION["RESULTS"] / "power.csv").read_text().splitlines()))
    row = recorded[SIMULATION["LIKE"].index(setting)]
    assert blocked["detectable"] == pytest.approx(float(row["detectable"]), rel=0.02)
