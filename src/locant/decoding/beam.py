"""Beam search for the highest log P(y) / ((5 + |y|) / 6)^alpha (Wu et al. 2016)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from locant.decoding.search import Hypotheses, Problem


class _Loop(NamedTuple):
    t: Int[Array, ""]
    state: Any
    last: Int[Array, "batch beam"]
    tokens: Int[Array, "batch beam slots"]
    log_probability: Float[Array, "batch beam"]  # falling from beam to beam
    best: Hypotheses
    best_score: Float[Array, " batch"]


def length_penalty(length: Int[Array, "*shape"], alpha: ArrayLike) -> Float[Array, "*shape"]:
    return ((5 + length) / 6) ** alpha


def beam_search(problem: Problem, beam: int, alpha: ArrayLike) -> Hypotheses:
    """A candidate ends with EOS or at its limit, and counts if it is in its step's top `beam`."""
    batch = len(problem.limits)
    sentence = jnp.arange(batch)

    def active(loop: _Loop) -> Bool[Array, " batch"]:
        # Log-probabilities only fall and the penalty is largest at the limit, so nothing can
        # score above this. Stopping here changes no result, whatever the rest of the batch does.
        bound = loop.log_probability[:, 0] / length_penalty(problem.limits, alpha)
        return (loop.t < problem.limits) & (bound > loop.best_score)

    def extend(loop: _Loop) -> _Loop:
        log_probs, state = problem.step(loop.state, loop.last, loop.t)
        # A beam has one way to end, so 2 * beam candidates hold `beam` that go on.
        totals = (loop.log_probability[:, :, None] + log_probs).reshape(batch, -1)
        totals, flat = jax.lax.top_k(totals, 2 * beam)
        parent, token = jnp.divmod(flat, log_probs.shape[-1])
        tokens = loop.tokens[sentence[:, None], parent].at[:, :, loop.t].set(token)

        length, is_eos = loop.t + 1, token == problem.eos
        ends = (is_eos | (length == problem.limits[:, None])) & (jnp.arange(2 * beam) < beam)
        scores = jnp.where(ends, totals / length_penalty(length, alpha), -jnp.inf)
        score, winner = scores.max(axis=1), (sentence, scores.argmax(axis=1))
        better = active(loop) & (score > loop.best_score)
        best = Hypotheses(
            tokens=jnp.where(better[:, None], tokens[winner], loop.best.tokens),
            log_probability=jnp.where(better, totals[winner], loop.best.log_probability),
            cut=jnp.where(better, ~is_eos[winner], loop.best.cut),
        )

        log_probability, rank = jax.lax.top_k(jnp.where(is_eos, -jnp.inf, totals), beam)
        kept = sentence[:, None], rank
        rows = (sentence[:, None] * beam + parent[kept]).ravel()
        return _Loop(
            t=length,
            state=jax.tree.map(lambda x: x[rows], state),
            last=token[kept],
            tokens=tokens[kept],
            log_probability=log_probability,
            best=best,
            best_score=jnp.where(better, score, loop.best_score),
        )

    tokens = jnp.zeros((batch, beam, problem.slots), jnp.int32)
    nothing = jnp.full(batch, -jnp.inf, jnp.float32)
    start = _Loop(
        t=jnp.int32(0),
        state=problem.state,
        last=jnp.full((batch, beam), problem.bos, jnp.int32),
        tokens=tokens,
        # The beams start alike, so only one of them may be extended.
        log_probability=jnp.full((batch, beam), -jnp.inf, jnp.float32).at[:, 0].set(0),
        best=Hypotheses(tokens[:, 0], nothing, cut=jnp.ones(batch, bool)),
        best_score=nothing,
    )
    return jax.lax.while_loop(lambda loop: active(loop).any(), extend, start).best
