"""Rotary positions whose offsets stop growing, so that no length brings an unseen angle."""

import jax.numpy as jnp

from locant.config.schema import Count
from locant.errors import InputError
from locant.positions.base import Heads, Pairs, Positions, offsets
from locant.positions.registry import register
from locant.positions.schemes.rotary import QueryAndKey, Rotary, dot_products, rotate_pairs


@register("rerope")
class ReRoPE(Rotary):
    """Rotary, where a key beyond `window` is rotated as if it were at that distance (Su 2023)."""

    window: Count = 64

    training_free = replaces_logits = True
    evaluation_options = (*Rotary.evaluation_options, "window")

    def __post_init__(self) -> None:
        if self.depends_on_length:
            raise InputError(f"rerope needs fixed frequencies, so not scaling={self.scaling}.")
        super().__post_init__()

    def relate(self, query: Positions, key: Positions) -> QueryAndKey:
        return query, key

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: QueryAndKey, layer: int
    ) -> Pairs:
        """Near keys keep rotary's logits. For far ones, the key goes to 0 and the query to +-w."""
        query, key = relation

        def rotated_to(x: Heads, positions: Positions, to: int) -> Heads:
            angles = (to - positions.index)[:, None, :, None] * self.frequencies()
            return rotate_pairs(x, angles, self.layout)

        keys, distance = rotated_to(keys, key, 0), -offsets(query, key)[:, None]
        for side in (1,) if self.stack.causal else (1, -1):
            far = dot_products(rotated_to(queries, query, side * self.window), keys)
            logits = jnp.where(side * distance > self.window, far, logits)
        return logits
