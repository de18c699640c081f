"""Fills all tokens at once, then again the least certain (Ghazvininejad et al. 2019)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from locant.data.vocabulary import EOS, PAD

Tokens = Int[Array, "rows slots"]
Confidence = Float[Array, "rows slots"]


def mask_predict(
    predict: Callable[[Tokens], tuple[Tokens, Confidence]],
    lengths: Int[Array, " rows"],
    slots: int,
    passes: int,
    mask: int,
) -> tuple[Tokens, Confidence]:
    """`predict` gives each slot's likeliest token and its log-probability. Lengths count EOS.

    Of a row's N words, pass t of T masks the N (T - t) / T least likely.
    """
    slot, words = jnp.arange(slots), lengths[:, None] - 1
    is_word = slot < words

    def refine(t: Int[Array, ""], state: tuple[Tokens, Confidence]) -> tuple[Tokens, Confidence]:
        tokens, confidence = state
        rank = jnp.argsort(jnp.argsort(jnp.where(is_word, confidence, jnp.inf)))
        masked = rank < words * (passes - t) // passes
        new = predict(jnp.where(masked, mask, tokens))
        return jax.tree.map(lambda a, b: jnp.where(masked, a, b), new, state)

    start = jnp.where(slot == words, EOS, PAD).astype(jnp.int32), jnp.zeros(is_word.shape)
    return jax.lax.fori_loop(0, passes, refine, start)
