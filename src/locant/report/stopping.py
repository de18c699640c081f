"""What a launcher asks when it adds seeds until the comparisons are decided."""

from pathlib import Path

from locant.report.selection import select
from locant.report.study import Study
from locant.statistics.comparison import Pair
from locant.statistics.looks import looks

__all__ = ["looks", "undecided"]


def undecided(folder: str | Path, seeds: int) -> list[Pair]:
    """The declared comparisons that are open at the look with so many seeds.

    Later seeds are not read, so a resumed launch gets the same answer. A comparison that could not
    be made is left out, since more seeds would not mend it.
    """
    return [each.pair for each in Study(select([folder])).as_of(seeds) if not each.decided]
