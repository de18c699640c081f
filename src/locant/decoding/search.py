"""The decoding loop, and the interfaces of the search and the model that it runs.

The loop runs in stages, which drop finished sentences and grow the cache. A compiled program has
fixed shapes, so each stage is a separate program.
"""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Step = Int[Array, ""]
LogProbs = Float[Array, "batch beam vocab"]
Parents = Int[Array, "batch beam"]


class Stepper(Protocol):
    """A model, as a pytree. Its state's arrays are grouped by sentence along their first axis."""

    def step(self, state: Any, last: Int[Array, "batch beam"], t: Step) -> tuple[LogProbs, Any]:
        """The log-probabilities of token t, and the next state."""

    def reorder(self, state: Any, parents: Parents) -> Any:
        """Gives each beam the state of its parent, which is a beam of the same sentence."""

    def grow(self, state: Any, max_length: int) -> Any:
        """Grows the cache to hold outputs of `max_length` tokens."""


class Hypotheses(NamedTuple):
    """A search's n outputs for each sentence. One that it did not find has the score -inf."""

    tokens: Int[Array, "batch n length"]  # 0 after the end
    log_probability: Float[Array, "batch n"]
    score: Float[Array, "batch n"]  # what the search ranks by
    cut: Bool[Array, "batch n"]  # it reached its limit without EOS

    @classmethod
    def blank(cls, batch: int, n: int, max_length: int, score: float) -> Self:
        scores = jnp.full((batch, n), score, jnp.float32)
        return cls(
            jnp.zeros((batch, n, max_length), jnp.int32), scores, scores, jnp.ones((batch, n), bool)
        )


class Requests(NamedTuple):
    """The length limit and the line number of each sentence in a batch."""

    limits: Int[Array, " batch"]  # the most tokens, EOS included; 0 skips the sentence
    lines: Int[Array, " batch"]  # the line numbers in the input, which seed the samples

    @classmethod
    def of(cls, indices: list[int], size: int, limits: Sequence[int], lines: Sequence[int]) -> Self:
        """The requests at `indices`, padded to `size`. With no `lines`, the indices are used."""
        requests: Any = np.zeros((2, size), np.int32)
        for j, i in enumerate(indices):
            requests[:, j] = limits[i], lines[i] if lines else i
        return cls(*requests)


class Search(Protocol):
    """A pytree. Its state has the last tokens as `last`, and the hypotheses so far as `best`."""

    @property
    def beam(self) -> int: ...

    def start(self, requests: Requests, max_length: int) -> Any: ...

    def active(self, state: Any, t: Step) -> Bool[Array, " batch"]:
        """Which sentences are still searched. Once a sentence is not, its `best` is final."""

    def extend(self, state: Any, log_probs: LogProbs, t: Step) -> tuple[Any, Parents]: ...


class Stage(NamedTuple):
    batch_size: int
    max_length: int  # it ends when outputs are this long


class _Loop(NamedTuple):
    t: Step
    search_state: Any
    model_state: Any


def shrinking_stages(sentences: int, expected: int, max_length: int) -> list[Stage]:
    """Four stages: a short cache, one of the expected length, half the batch, and a quarter."""
    half, quarter = -(-sentences // 2), -(-sentences // 4)
    stages = [Stage(sentences, expected // 2), Stage(sentences, expected), Stage(half, expected)]
    useful = [stage for stage in dict.fromkeys(stages) if 8 < stage.max_length < max_length]
    return [*useful, Stage(quarter if useful else sentences, max_length)]


def run_search(
    search: Search, stepper: Stepper, state: Any, requests: Requests, stages: Sequence[Stage]
) -> Hypotheses:
    """Decodes a batch. The first stage must fit all sentences, and the last the longest output."""

    def finish(loop: _Loop, sentences: np.ndarray, stages: Sequence[Stage]) -> Hypotheses:
        stage, *later = stages
        few = max((s.batch_size for s in later if s.batch_size < stage.batch_size), default=0)
        loop = _grow(stepper, _keep(loop, sentences), stage.max_length)
        loop, active = _advance(search, stepper, loop, few, stage.max_length)
        found, active = jax.tree.map(np.array, (loop.search_state.best, active))
        if later:
            size, order = later[0].batch_size, np.argsort(~active, kind="stable")
            for first in range(0, active.sum(), size):
                group = order.take(range(first, first + size), mode="wrap")
                for whole, part in zip(found, finish(loop, group, later), strict=True):
                    whole[group] = part
        return found

    start = _Loop(np.int32(0), _start(search, requests, stages[-1].max_length), state)  # type: ignore[arg-type]
    return finish(start, np.arange(len(requests.limits)), stages)


@partial(jax.jit, static_argnames="max_length")
def _start(search: Search, requests: Requests, max_length: int) -> Any:
    return search.start(requests, max_length)


# These two are compiled separately. If they are fused, XLA copies element by element.
@jax.jit
def _keep(loop: _Loop, sentences: Int[Array, " kept"]) -> _Loop:
    def keep(x: Array) -> Array:
        each = len(x) // len(loop.search_state.last)  # -1 would fail on an empty array
        by_sentence = x.reshape(len(loop.search_state.last), each, *x.shape[1:])
        return by_sentence[sentences].reshape(len(sentences) * each, *x.shape[1:])

    return _Loop(loop.t, *jax.tree.map(keep, (loop.search_state, loop.model_state)))


@partial(jax.jit, static_argnames="max_length")
def _grow(stepper: Stepper, loop: _Loop, max_length: int) -> _Loop:
    return loop._replace(model_state=stepper.grow(loop.model_state, max_length))


@jax.jit
def _advance(
    search: Search, stepper: Stepper, loop: _Loop, few: int, max_length: int
) -> tuple[_Loop, Bool[Array, " batch"]]:
    """Steps until the outputs reach `max_length`, or at most `few` sentences are active."""

    def unfinished(loop: _Loop) -> Bool[Array, ""]:
        return (loop.t < max_length) & (search.active(loop.search_state, loop.t).sum() > few)

    def extend(loop: _Loop) -> _Loop:
        log_probs, state = stepper.step(loop.model_state, loop.search_state.last, loop.t)
        search_state, parents = search.extend(loop.search_state, log_probs, loop.t)
        return _Loop(loop.t + 1, search_state, stepper.reorder(state, parents))

    loop = jax.lax.while_loop(unfinished, extend, loop)
    return loop, search.active(loop.search_state, loop.t)


def is_among(tokens: Int[Array, "*shape"], ids: tuple[int, ...]) -> Bool[Array, "*shape"]:
    return reduce(operator.or_, (tokens == token for token in ids))
