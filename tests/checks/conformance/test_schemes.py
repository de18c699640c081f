"""What `locant check` runs, on every registered scheme."""

import pytest

from locant.checks.conformance.check import check
from locant.positions.registry import SCHEMES

PATTERN = "sinusoidal+[rotary+sliding_window(size=5), log_n(trained_length=4)+canon(sites=A)]"


@pytest.mark.slow
@pytest.mark.parametrize("scheme", [*SCHEMES, PATTERN])
def test_nothing_is_broken(scheme):
    assert [(verdict.name, *verdict.faults) for verdict in check(scheme) if verdict.faults] == []
