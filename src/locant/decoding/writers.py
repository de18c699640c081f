"""The way from a batch of sources to its hypotheses that the decoding settings describe."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from locant.config.schema import DecodeConfig
from locant.data.trees.tree import Extras
from locant.decoding.beam import BeamSearch
from locant.decoding.greedy import GreedySearch
from locant.decoding.monotonic_window import MonotonicWindow
from locant.decoding.parallel_writer import write_in_parallel
from locant.decoding.sampling import Sampling
from locant.decoding.search import Hypotheses, Requests, Search
from locant.decoding.stages import Stage, run_search
from locant.decoding.stepper import ModelStepper
from locant.errors import InputError


class Job(NamedTuple):
    tokens: Int[np.ndarray, "batch length"]
    extras: Extras
    requests: Requests
    width: int  # to which the memory is padded
    stages: Sequence[Stage]


Writer = Callable[[Job], Hypotheses]


def writer_for(stepper: ModelStepper, settings: DecodeConfig, n_best: int) -> Writer:
    if n_best > settings.beam and not settings.sample:
        raise InputError(
            f"a beam of {settings.beam} cannot give the {n_best} best. Pass --beam {n_best}."
        )

    def in_parallel(job: Job) -> Hypotheses:
        how = job.requests.limits, settings.beam, settings.passes
        return write_in_parallel(stepper, job.tokens, job.extras, *how)

    def left_to_right(job: Job) -> Hypotheses:
        search, reach = search_for(settings, n_best), settings.monotonic_window
        own: Any = MonotonicWindow(stepper, reach) if reach else stepper
        state = own.start(job.tokens, job.extras, job.width, search.beam)
        return run_search(search, own, state, job.requests, job.stages)

    return left_to_right if stepper.model.left_to_right else in_parallel


def search_for(settings: DecodeConfig, n_best: int) -> Search:
    if settings.sample:
        return Sampling(n_best, settings.seed, settings.temperature, settings.top_k, settings.top_p)
    if settings.beam == 1:
        return GreedySearch()
    return BeamSearch.of(settings.beam, settings.alpha, settings.length_penalty, n_best)
