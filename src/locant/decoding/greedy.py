"""The likeliest token at every step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from locant.decoding.search import Hypotheses, Problem


class _Loop(NamedTuple):
    t: Int[Array, ""]
    state: Any
    last: Int[Array, " batch"]
    tokens: Int[Array, "batch slots"]
    log_probability: Float[Array, " batch"]
    ended: Bool[Array, " batch"]


def greedy_search(problem: Problem) -> Hypotheses:
    def active(loop: _Loop) -> Bool[Array, " batch"]:
        return ~loop.ended & (loop.t < problem.limits)

    def extend(loop: _Loop) -> _Loop:
        log_probs, state = problem.step(loop.state, loop.last[:, None], loop.t)
        gain, token = (x[:, 0, 0] for x in jax.lax.top_k(log_probs, 1))
        going = active(loop)
        return _Loop(
            t=loop.t + 1,
            state=state,
            last=token,
            tokens=loop.tokens.at[:, loop.t].set(jnp.where(going, token, 0)),
            log_probability=loop.log_probability + jnp.where(going, gain, 0),
            ended=loop.ended | (going & (token == problem.eos)),
        )

    batch = len(problem.limits)
    start = _Loop(
        t=jnp.int32(0),
        state=problem.state,
        last=jnp.full(batch, problem.bos, jnp.int32),
        tokens=jnp.zeros((batch, problem.slots), jnp.int32),
        log_probability=jnp.zeros(batch, jnp.float32),
        ended=jnp.zeros(batch, bool),
    )
    end = jax.lax.while_loop(lambda loop: active(loop).any(), extend, start)
    return Hypotheses(end.tokens, end.log_probability, cut=~end.ended)
