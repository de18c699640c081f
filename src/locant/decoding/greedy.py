"""The likeliest token at every step."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

from locant.data.vocabulary import BOS, EOS
from locant.decoding.search import Hypotheses, LogProbs, Parents, Step
from locant.decoding.top_k import top_k


class _Frontier(NamedTuple):
    limits: Int[Array, " batch"]
    last: Int[Array, "batch 1"]
    best: Hypotheses


class GreedySearch(struct.PyTreeNode):
    @property
    def beam(self) -> int:
        return 1

    def start(self, limits: Int[Array, " batch"], slots: int) -> _Frontier:
        batch = len(limits)
        tokens = jnp.zeros((batch, slots), jnp.int32)
        best = Hypotheses(tokens, jnp.zeros(batch, jnp.float32), cut=jnp.ones(batch, bool))
        return _Frontier(limits, jnp.full((batch, 1), BOS, jnp.int32), best)

    def active(self, frontier: _Frontier, t: Step) -> Bool[Array, " batch"]:
        return frontier.best.cut & (t < frontier.limits)

    def extend(
        self, frontier: _Frontier, log_probs: LogProbs, t: Step
    ) -> tuple[_Frontier, Parents]:
        gain, token = (x[:, 0] for x in top_k(log_probs[:, 0], 1))
        going, so_far = self.active(frontier, t), frontier.best
        best = Hypotheses(
            tokens=so_far.tokens.at[:, t].set(jnp.where(going, token, 0)),
            log_probability=so_far.log_probability + jnp.where(going, gain, 0),
            cut=so_far.cut & ~(going & (token == EOS)),
        )
        return _Frontier(frontier.limits, token[:, None], best), jnp.zeros_like(frontier.last)
