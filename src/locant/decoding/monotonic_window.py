"""Decoding that can only move forwards through the source (after Chorowski et al. 2015)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Int

from locant.decoding.search import LogProbs, Parents, Step
from locant.decoding.stepper import ModelStepper, State


class _Windowed(NamedTuple):
    inner: State
    peak: Int[Array, "batch beam"]


class MonotonicWindow(struct.PyTreeNode):
    """Every head sees the source from the last step's peak to `reach` tokens past it.

    The peak is that of the mean attention of all layers and heads, and starts on the first token.
    """

    stepper: ModelStepper
    reach: int

    def read_sources(self, source: Any, extras: Any, width: int, beam: int) -> _Windowed:
        peak = jnp.zeros((len(source), beam), jnp.int32)
        return _Windowed(self.stepper.read_sources(source, extras, width, beam), peak)

    def step(
        self, state: _Windowed, last: Int[Array, "batch beam"], t: Step
    ) -> tuple[LogProbs, _Windowed]:
        memory: Any = state.inner.memory
        ahead = memory.positions.index[:, None] - state.peak[..., None]
        focus = (ahead >= 0) & (ahead <= self.reach) & (memory.positions.segment > 0)[:, None]
        focused = state.inner._replace(memory=memory.replace(focus=focus))
        log_probs, decoded = self.stepper.decode(focused, last, t)
        peak = jnp.where(focus, decoded.mean_alignment, -1).argmax(axis=-1)
        return log_probs, _Windowed(state.inner._replace(cache=decoded.cache), peak)

    def follow(self, state: _Windowed, parents: Parents) -> _Windowed:
        peak = jnp.take_along_axis(state.peak, parents, axis=1)
        return _Windowed(self.stepper.follow(state.inner, parents), peak)

    def widen(self, state: _Windowed, slots: int) -> _Windowed:
        return state._replace(inner=self.stepper.widen(state.inner, slots))
