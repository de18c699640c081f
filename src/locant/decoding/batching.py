"""Batches of like length, in so few shapes that little is compiled."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from locant.data.lengths import power_of_two
from locant.decoding.search import Hypotheses
from locant.decoding.stepper import ModelStepper
from locant.errors import DivergedError
from locant.nouns import count_of
from locant.system.devices import usable_cores
from locant.system.replicas import map_over_devices
from locant.system.terminal import progress_bar

_SHORTEST_BUCKET = 16


class LengthBatch(NamedTuple):
    members: list[int]  # shortest first
    rows: int  # those past the members are empty
    bucket: int  # a power of two that no member is longer than


def length_batches(
    lengths: Mapping[int, int], batch_size: int, full_length: int
) -> Iterator[LengthBatch]:
    """The batches, longest first. Past `full_length` they get fewer rows, to level the memory."""
    waiting = sorted(lengths, key=lengths.__getitem__)
    while waiting:
        bucket = max(_SHORTEST_BUCKET, power_of_two(lengths[waiting[-1]]))
        rows = batch_size * full_length // max(bucket, full_length)
        rows = max(1, min(rows, power_of_two(len(lengths))))
        yield LengthBatch(waiting[-rows:], rows, bucket)
        del waiting[-rows:]


def search_batches(
    search: Callable[[ModelStepper, LengthBatch], Hypotheses],
    stepper: ModelStepper,
    batches: Sequence[LengthBatch],
) -> dict[int, Hypotheses]:
    """Each member's hypotheses. A step leaves cores idle, so a CPU takes two batches at once."""
    found: dict[int, Hypotheses] = {}
    threads = min(2, len(usable_cores())) if stepper.model.target.platform == "cpu" else 1
    with (
        map_over_devices(search, stepper, batches, threads) as results,
        progress_bar("Decoding", sum(len(batch.members) for batch in batches)) as show,
    ):
        for batch, hypotheses in zip(batches, results, strict=True):
            for row, member in enumerate(batch.members):
                if not np.isfinite(hypotheses.score[row, 0]):
                    raise DivergedError("the model's probabilities are not finite")
                found[member] = Hypotheses(*(x[row] for x in hypotheses))
            show(len(found), count_of(len(found), "texts"))
    return found
