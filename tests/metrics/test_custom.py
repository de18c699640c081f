import pytest

import locant
from locant.config.keys import freeze
from locant.errors import InputError
from locant.metrics.metric import References
from locant.tasks.registry import metric_for

pytestmark = pytest.mark.usefixtures("scratch_registry")


def score(function, **options):
    locant.register_metric("mine", **options)(function)
    metric = metric_for(freeze({}), "mine")
    counts = metric.counts(("a", "b c d"), References((("a", "b"),), "de"))
    return metric.oriented(metric.total(counts))


def test_a_number_is_averaged_and_a_pair_is_pooled():
    assert score(lambda output, reference: output == reference) == 0.5
    assert score(lambda output, reference: (1, len(output.split())), lower_is_better=True) == -0.5


@pytest.mark.parametrize("value", [None, "high", float("nan"), (1, 2, 3), (1, -1)])
def test_a_value_that_is_no_score(value):
    with pytest.raises(InputError, match="the metric 'mine' must give a finite number"):
        score(lambda output, reference: value)


def test_names():
    with pytest.raises(InputError, match="add --plugin"):
        metric_for(freeze({}), "mine")
    with pytest.raises(InputError, match="an identifier"):
        locant.register_metric(max)
    locant.register_metric("bleu")(max)
    with pytest.raises(InputError, match="name of a built-in"):
        metric_for(freeze({}), "bleu")
    locant.register_metric("mine")(max)
    with pytest.raises(InputError, match="must be perplexity"):
        metric_for(freeze({"task": "language_model"}), "mine")


@pytest.mark.parametrize(("lower_is_better", "expected"), [(False, 3), (True, 1)])
def test_the_best_of_several_accepted_answers_counts(lower_is_better, expected):
    locant.register_metric("mine", lower_is_better=lower_is_better)(lambda _, text: len(text))
    metric = metric_for(freeze({"task": "completion"}), "mine")
    assert metric.total(metric.counts(("a",), References((("bb\x1fccc\x1fd",),), ""))) == expected
