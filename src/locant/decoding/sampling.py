"""Draws each token, with a temperature, from the top k or the nucleus (Holtzman et al. 2020)."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.decoding.greedy import GreedySearch
from locant.decoding.search import LogProbs, Requests, Step


class Sampling(GreedySearch):
    """Each beam is one sample. Its draws depend on the seed, its line and its number alone."""

    seed: int = 0
    temperature: float = 1.0
    top_k: int = struct.field(pytree_node=False, default=0)
    top_p: float = struct.field(pytree_node=False, default=1.0)

    def pick(self, log_probs: LogProbs, requests: Requests, t: Step) -> Int[Array, "batch beam"]:
        def draw(scores: Float[Array, " vocab"], line: Array, sample: Array) -> Int[Array, ""]:
            key = jax.random.key(self.seed)
            for number in (line, sample, t):
                key = jax.random.fold_in(key, number)
            return self._draw(scores / self.temperature, key)

        by_sample = jax.vmap(draw, (0, None, 0))
        return jax.vmap(by_sample, (0, 0, None))(log_probs, requests.lines, jnp.arange(self.beam))

    def _draw(self, logits: Float[Array, " vocab"], key: PRNGKeyArray) -> Int[Array, ""]:
        if not self.top_k and self.top_p == 1:
            return jax.random.categorical(key, logits)
        logits, tokens = jax.lax.top_k(logits, min(self.top_k or len(logits), len(logits)))
        if self.top_p < 1:  # the fewest tokens that together reach top_p
            shares = jax.nn.softmax(logits)
            logits = jnp.where(jnp.cumsum(shares) - shares < self.top_p, logits, -jnp.inf)
        return tokens[jax.random.categorical(key, logits)]
