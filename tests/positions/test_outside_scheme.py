"""The Forgetting Transformer as a plug-in, which was written from the manual alone."""

from pathlib import Path

import pytest

PLUGIN = Path(__file__).with_name("plugins") / "fox.py"


@pytest.mark.slow
def test_it_is_short_and_passes_every_check(scratch_registry, command):
    status, out, _ = command("check", "fox", "--plugin", PLUGIN)
    assert status == 0 and out.count(" ok\n") == 8
    assert len(PLUGIN.read_text().splitlines()) < 40
