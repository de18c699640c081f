"""Random sentences, and rows that hold them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from locant.data.trees import Extras, token_extras
from locant.positions.base import TOKEN, Positions

# Mostly digits, so that there are numbers of several lengths.
PIECES = (*"0123456789+=", "a", "b")


class Sentence(NamedTuple):
    embedded: Float[np.ndarray, "length d_model"]
    extras: Extras

    def cut(self, kept: int, rest: "Sentence | None" = None) -> "Sentence":
        """Its first tokens, and after them those of another sentence."""
        start = jax.tree.map(lambda x: x[:kept], self)
        return jax.tree.map(lambda x, y: np.r_[x, y[kept:]], start, rest) if rest else start


class Inputs(NamedTuple):
    embedded: Float[Array, "batch length d_model"]
    positions: Positions


def random_sentence(length: int, d_model: int, tree: bool, seed: int) -> Sentence:
    rng = np.random.default_rng(seed)
    embedded = rng.normal(size=(length, d_model)).astype(np.float32)
    trees = _random_tree(rng, length) if tree else {}
    return Sentence(embedded, trees | {TOKEN: rng.integers(len(PIECES), size=length, dtype="i")})


def _random_tree(rng: np.random.Generator, length: int) -> Extras:
    """About a quarter of the pieces continue a word. The last token is EOS."""
    words = length - 1 - (length - 1) // 4
    pieces = 1 + rng.multinomial(length - 1 - words, [1 / words] * words)
    order, heads = rng.permutation(words), np.zeros(words, int)
    for attached, word in enumerate(order[1:], start=1):
        heads[word] = order[rng.integers(attached)] + 1
    return token_extras(heads.tolist(), pieces.tolist())


def lay_out(rows: Sequence[Sequence[Sentence]], length: int) -> Inputs:
    """Packs each row's sentences, and pads with zeros."""

    def alone(sentence: Sentence, segment: int) -> Inputs:
        index = np.arange(len(sentence.embedded), dtype=np.int32)
        parts = index, np.full_like(index, segment), sentence.extras
        return Inputs(sentence.embedded, Positions(*parts))  # type: ignore[arg-type]

    def padded(*parts: np.ndarray) -> np.ndarray:
        filled = np.concatenate(parts)
        return np.pad(filled, [(0, length - len(filled))] + [(0, 0)] * (filled.ndim - 1))

    nothing = jax.tree.map(lambda x: x[:0], alone(rows[0][0], 0))
    packed = [
        jax.tree.map(padded, nothing, *(alone(s, n) for n, s in enumerate(row, start=1)))
        for row in rows
    ]
    return jax.tree.map(lambda *row: np.stack(row), *packed)
