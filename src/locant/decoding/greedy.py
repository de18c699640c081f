"""The likeliest token at every step."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

from locant.data.vocabulary import BOS, EOS
from locant.decoding.search import Hypotheses, LogProbs, Parents, Requests, Step
from locant.decoding.top_k import top_k


class _Frontier(NamedTuple):
    requests: Requests
    last: Int[Array, "batch beam"]
    best: Hypotheses


class GreedySearch(struct.PyTreeNode):
    """Each beam goes its own way, by the tokens that `pick` gives it."""

    beam: int = struct.field(pytree_node=False, default=1)
    eos_ids: tuple[int, ...] = struct.field(pytree_node=False, default=(EOS,), kw_only=True)

    def pick(self, log_probs: LogProbs, requests: Requests, t: Step) -> Int[Array, "batch beam"]:
        return top_k(log_probs.reshape(-1, log_probs.shape[-1]), 1)[1].reshape(-1, self.beam)

    def start(self, requests: Requests, slots: int) -> _Frontier:
        batch = len(requests.limits)
        last = jnp.full((batch, self.beam), BOS, jnp.int32)
        return _Frontier(requests, last, Hypotheses.blank(batch, self.beam, slots, score=0))

    def active(self, frontier: _Frontier, t: Step) -> Bool[Array, " batch"]:
        return frontier.best.cut.any(axis=1) & (t < frontier.requests.limits)

    def extend(
        self, frontier: _Frontier, log_probs: LogProbs, t: Step
    ) -> tuple[_Frontier, Parents]:
        requests, _, so_far = frontier
        token = self.pick(log_probs, requests, t)
        gain = jnp.take_along_axis(log_probs, token[..., None], axis=-1)[..., 0]
        going = so_far.cut & (t < requests.limits[:, None])
        total = so_far.log_probability + jnp.where(going, gain, 0)
        tokens = so_far.tokens.at[:, :, t].set(jnp.where(going, token, 0))
        best = Hypotheses(
            tokens,
            total,
            total,
            cut=so_far.cut & ~(going & jnp.isin(token, jnp.array(self.eos_ids))),
        )
        return _Frontier(requests, token, best), jnp.broadcast_to(
            jnp.arange(self.beam), token.shape
        )
