"""What several schemes measure from the tokens' positions."""

from jaxtyping import Array, Int

from locant.positions.base import Mask, Positions


def offsets(query: Positions, key: Positions) -> Int[Array, "batch query key"]:
    """j - i: positive where the key comes after the query."""
    return key.index[:, None, :] - query.index[:, :, None]


def sentence_lengths(positions: Positions) -> Int[Array, "batch length"]:
    """The length of each token's sentence. In a decoder it would give away the future."""
    return (positions.segment[:, :, None] == positions.segment[:, None, :]).sum(axis=-1)


def attention_mask(query: Positions, key: Positions, causal: bool = False) -> Mask:
    """The keys of the query's own sentence, and if causal only those with j <= i.

    Padding is a segment of its own, so no real token sees it.
    """
    visible = query.segment[:, :, None] == key.segment[:, None, :]
    return visible & (offsets(query, key) <= 0) if causal else visible
