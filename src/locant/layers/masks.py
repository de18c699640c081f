"""Which keys a query may see."""

from jaxtyping import Array, Bool

from locant.positions.base import Positions


def attention_mask(
    query: Positions, key: Positions, causal: bool = False
) -> Bool[Array, "batch query key"]:
    """The keys of the query's own sentence, and if causal only those with j <= i.

    Padding is a segment of its own, so no real token sees it.
    """
    visible = query.segment[:, :, None] == key.segment[:, None, :]
    if causal:
        visible &= key.index[:, None, :] <= query.index[:, :, None]
    return visible
