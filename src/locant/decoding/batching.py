"""Groups inputs of similar length into batches of a few shapes, so that few programs compile."""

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
    indices: list[int]  # of the inputs, shortest first
    size: int  # with padding
    bucket: int  # a power of two that no input is longer than


def length_batches(
    lengths: Mapping[int, int], batch_size: int, full_length: int
) -> Iterator[LengthBatch]:
    """The batches, longest first. Past `full_length` they shrink, to use no more memory."""
    waiting = sorted(lengths, key=lengths.__getitem__)
    while waiting:
        bucket = max(_SHORTEST_BUCKET, power_of_two(lengths[waiting[-1]]))
        size = batch_size * full_length // max(bucket, full_length)
        size = max(1, min(size, power_of_two(len(lengths))))
        yield LengthBatch(waiting[-size:], size, bucket)
        del waiting[-size:]


def search_batches(
    search: Callable[[ModelStepper, LengthBatch], Hypotheses],
    stepper: ModelStepper,
    batches: Sequence[LengthBatch],
) -> dict[int, Hypotheses]:
    """Each input's hypotheses. A step leaves cores idle, so a CPU takes two batches at once."""
    found: dict[int, Hypotheses] = {}
    threads = min(2, len(usable_cores())) if stepper.model.target.platform == "cpu" else 1
    with (
        map_over_devices(search, stepper, batches, threads) as results,
        progress_bar("Decoding", sum(len(batch.indices) for batch in batches)) as show,
    ):
        for batch, hypotheses in zip(batches, results, strict=True):
            for i, index in enumerate(batch.indices):
                if not np.isfinite(hypotheses.score[i, 0]):
                    raise DivergedError("the model's probabilities are not finite")
                found[index] = Hypotheses(*(x[i] for x in hypotheses))
            show(len(found), count_of(len(found), "texts"))
    return found
