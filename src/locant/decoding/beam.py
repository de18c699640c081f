"""Beam search for the highest log P(y) / penalty(|y|)."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from locant.config.schema import LengthPenalty
from locant.data.vocabulary import BOS, EOS
from locant.decoding.search import Hypotheses, LogProbs, Parents, Requests, Step
from locant.decoding.top_k import top_k


class _Frontier(NamedTuple):
    limits: Int[Array, " batch"]
    last: Int[Array, "batch beam"]
    tokens: Int[Array, "batch beam slots"]
    log_probability: Float[Array, "batch beam"]  # falling from beam to beam
    best: Hypotheses


class BeamSearch(struct.PyTreeNode):
    """A candidate ends with EOS or at its limit, and counts if it is in its step's top `beam`."""

    beam: int = struct.field(pytree_node=False)
    alpha: float
    offset: int
    n_best: int = struct.field(pytree_node=False)
    eos_ids: tuple[int, ...] = struct.field(pytree_node=False, default=(EOS,))

    @classmethod
    def of(cls, beam: int, alpha: float, form: LengthPenalty = "gnmt", n_best: int = 1) -> Self:
        """Wu et al. 2016's penalty, as tensor2tensor has it, or the plain power, as fairseq has."""
        return cls(beam, alpha, offset=5 if form == "gnmt" else 0, n_best=n_best)

    def penalty(self, length: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        return ((self.offset + length) / (self.offset + 1)) ** self.alpha

    def start(self, requests: Requests, slots: int) -> _Frontier:
        batch = len(requests.limits)
        beams = Hypotheses.blank(batch, self.beam, slots, score=-jnp.inf)
        return _Frontier(
            requests.limits,
            last=jnp.full((batch, self.beam), BOS, jnp.int32),
            tokens=beams.tokens,
            # The beams start alike, so only one of them may be extended.
            log_probability=beams.log_probability.at[:, 0].set(0),
            best=Hypotheses.blank(batch, self.n_best, slots, score=-jnp.inf),
        )

    def active(self, frontier: _Frontier, t: Step) -> Bool[Array, " batch"]:
        # Log-probabilities only fall and the penalty is largest at the limit, so nothing can
        # score above this. Stopping here changes no result, whatever the rest of the batch does.
        bound = frontier.log_probability[:, 0] / self.penalty(frontier.limits)
        return (t < frontier.limits) & (bound > frontier.best.score[:, -1])

    def extend(
        self, frontier: _Frontier, log_probs: LogProbs, t: Step
    ) -> tuple[_Frontier, Parents]:
        beam, sentence = self.beam, jnp.arange(len(log_probs))
        # Each beam can end once for each EOS token, so these candidates hold `beam` that go on.
        candidates = (1 + len(self.eos_ids)) * beam
        totals, parent, token = _likeliest(frontier.log_probability, log_probs, candidates)
        tokens = frontier.tokens[sentence[:, None], parent].at[:, :, t].set(token)

        length, is_eos = t + 1, jnp.isin(token, jnp.array(self.eos_ids))
        ends = (is_eos | (length == frontier.limits[:, None])) & (jnp.arange(candidates) < beam)
        ends &= self.active(frontier, t)[:, None]
        scores = jnp.where(ends, totals / self.penalty(length), -jnp.inf)
        best = _best_of(frontier.best, Hypotheses(tokens, totals, scores, cut=~is_eos))

        log_probability, rank = jax.lax.top_k(jnp.where(is_eos, -jnp.inf, totals), beam)
        kept = sentence[:, None], rank
        going = token[kept], tokens[kept], log_probability
        return _Frontier(frontier.limits, *going, best), parent[kept]


def _best_of(old: Hypotheses, new: Hypotheses) -> Hypotheses:
    """The best of both, as many as `old` has. A tie goes to the older."""
    both = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), old, new)
    _, rank = jax.lax.top_k(both.score, old.score.shape[1])
    return jax.tree.map(lambda x: x[jnp.arange(len(x))[:, None], rank], both)


def _likeliest(
    so_far: Float[Array, "batch beam"], log_probs: LogProbs, k: int
) -> tuple[Float[Array, "batch k"], Int[Array, "batch k"], Int[Array, "batch k"]]:
    """Each sentence's k best continuations: their log-probability, their beam and their token."""
    batch, beam, vocab = log_probs.shape
    each = min(k, vocab)
    gains, tokens = top_k(log_probs.reshape(-1, vocab), each)
    totals = so_far[:, :, None] + gains.reshape(batch, beam, each)
    totals, place = jax.lax.top_k(totals.reshape(batch, -1), k)
    return totals, place // each, jnp.take_along_axis(tokens.reshape(batch, -1), place, axis=1)
