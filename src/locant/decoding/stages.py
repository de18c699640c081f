"""Runs a search, in stages that drop finished sentences and widen the cache.

A compiled program has fixed shapes, so each stage is a program of its own.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from locant.decoding.search import Hypotheses, Requests, Search, Step, Stepper


class Stage(NamedTuple):
    sentences: int
    slots: int  # it ends when outputs are this long


class _Loop(NamedTuple):
    t: Step
    frontier: Any
    state: Any


def shrinking(sentences: int, expected: int, slots: int) -> list[Stage]:
    """A short cache at first, then one of the expected length, half the batch, and stragglers."""
    half, quarter = -(-sentences // 2), -(-sentences // 4)
    stages = [Stage(sentences, expected // 2), Stage(sentences, expected), Stage(half, expected)]
    useful = [stage for stage in dict.fromkeys(stages) if 8 < stage.slots < slots]
    return [*useful, Stage(quarter if useful else sentences, slots)]


def run_search(
    search: Search,
    stepper: Stepper,
    state: Any,
    requests: Requests,
    stages: Sequence[Stage],
) -> Hypotheses:
    """The first stage takes all sentences, and the last has a slot for each token of any limit."""

    def finish(loop: _Loop, sentences: np.ndarray, stages: Sequence[Stage]) -> Hypotheses:
        stage, *later = stages
        few = max((s.sentences for s in later if s.sentences < stage.sentences), default=0)
        loop = _widen(stepper, _keep(loop, sentences), stage.slots)
        loop, active = _advance(search, stepper, loop, few, stage.slots)
        found, active = jax.tree.map(np.array, (loop.frontier.best, active))
        if later:
            size, order = later[0].sentences, np.argsort(~active, kind="stable")
            for first in range(0, active.sum(), size):
                group = order.take(range(first, first + size), mode="wrap")
                for whole, part in zip(found, finish(loop, group, later), strict=True):
                    whole[group] = part
        return found

    start = _Loop(np.int32(0), _start(search, requests, stages[-1].slots), state)  # type: ignore[arg-type]
    return finish(start, np.arange(len(requests.limits)), stages)


@partial(jax.jit, static_argnames="slots")
def _start(search: Search, requests: Requests, slots: int) -> Any:
    return search.start(requests, slots)


# These two are compiled apart: fused with each other, XLA copies element by element.
@jax.jit
def _keep(loop: _Loop, sentences: Int[Array, " kept"]) -> _Loop:
    def keep(x: Array) -> Array:
        rows = len(x) // len(loop.frontier.last)  # -1 would fail on an empty array
        by_sentence = x.reshape(len(loop.frontier.last), rows, *x.shape[1:])
        return by_sentence[sentences].reshape(len(sentences) * rows, *x.shape[1:])

    return _Loop(loop.t, *jax.tree.map(keep, (loop.frontier, loop.state)))


@partial(jax.jit, static_argnames="slots")
def _widen(stepper: Stepper, loop: _Loop, slots: int) -> _Loop:
    return loop._replace(state=stepper.widen(loop.state, slots))


@jax.jit
def _advance(
    search: Search, stepper: Stepper, loop: _Loop, few: int, slots: int
) -> tuple[_Loop, Bool[Array, " batch"]]:
    """Steps until the slots are full, or no more than a `few` sentences are active."""

    def unfinished(loop: _Loop) -> Bool[Array, ""]:
        return (loop.t < slots) & (search.active(loop.frontier, loop.t).sum() > few)

    def extend(loop: _Loop) -> _Loop:
        log_probs, state = stepper.step(loop.state, loop.frontier.last, loop.t)
        frontier, parents = search.extend(loop.frontier, log_probs, loop.t)
        return _Loop(loop.t + 1, frontier, stepper.follow(state, parents))

    loop = jax.lax.while_loop(unfinished, extend, loop)
    return loop, search.active(loop.frontier, loop.t)
