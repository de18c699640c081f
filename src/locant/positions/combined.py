"""The scheme that a string describes: each term's hooks, applied from left to right."""

from typing import Any

import flax.linen as nn
import jax
from jaxtyping import Array

from locant.errors import InputError
from locant.positions.base import (
    TOKEN,
    Heads,
    History,
    Mask,
    Pairs,
    Positions,
    PositionScheme,
    Site,
    Slot,
    StackShape,
    Stream,
)
from locant.positions.registry import SCHEMES, parse
from locant.positions.schemes.bias import OffsetBias

Relations = list[Any]  # one for each term
_IN_ATTENTION = ("mask_keys", "relate_layer", "rotate", "score", "weigh_keys", "mix")


class Combined(nn.Module):
    """Also wraps a lone scheme, whose weights then start the same in a sum as without one."""

    stack: StackShape
    text: str

    def setup(self) -> None:
        self.terms = self._build_terms()

    @nn.nowrap
    def _build_terms(self, **where: Any) -> list[PositionScheme]:
        return [
            SCHEMES[name](self.stack, name=name, **options, **where)
            for name, options in parse(self.text)
            if not (self.stack.causal and SCHEMES[name].needs_trees)
        ]

    @nn.nowrap
    def length_limit(self) -> int | None:
        limits = [term.length_limit() for term in self._build_terms(parent=None)]
        return min((limit for limit in limits if limit is not None), default=None)

    @nn.nowrap
    def using(self, *hooks: str) -> list[str]:
        """The names of the terms that use any of the hooks."""
        terms = self._build_terms(parent=None)
        return [str(term.name) for term in terms if any(map(term.uses_hook, hooks))]

    @nn.nowrap
    def unfusable(self) -> list[str]:
        """The terms that need the logits or the weights, which a fused kernel never shows."""
        scoring = [name for name in self.using("score") if not OffsetBias.only_adds(SCHEMES[name])]
        return scoring + self.using("weigh_keys", "mix")

    @nn.nowrap
    def beyond_the_input(self) -> list[str]:
        """The terms that need more of a model than its embeddings and their indices."""
        return self.using("read_tokens", "embed_layer", "mix_tokens", *_IN_ATTENTION)

    def read_tokens(
        self, query: Positions, key: Positions, slot: Slot
    ) -> tuple[Positions, Positions]:
        """Both positions with the extras that the terms derive from the keys' tokens."""
        for term in (term for term in self.terms if term.uses_hook("read_tokens")):
            if TOKEN not in key.extras:
                raise InputError(f"the scheme {term.name} reads tokens, and this model has none.")
            key = key.with_extras(term.read_tokens(key.extras[TOKEN], key))
            length = query.index.shape[1]
            query = jax.tree.map(
                lambda x, n=length: jax.lax.dynamic_slice_in_dim(x, slot, n, 1), key
            )
        return query, key

    def relate(self, query: Positions, key: Positions) -> Relations:
        return [term.relate(query, key) for term in self.terms]

    def embed(self, x: Stream, positions: Positions) -> Stream:
        for term in self.terms:
            x = term.embed(x, positions)
        return x

    def embed_layer(self, x: Stream, positions: Positions, layer: int) -> Stream:
        for term in self.terms:
            x = term.embed_layer(x, positions, layer)
        return x

    def mask_keys(self, mask: Mask, query: Positions, key: Positions, layer: int) -> Mask:
        for term in self.terms:
            mask &= term.mask_keys(mask, query, key, layer)
        return mask

    def mix_tokens(self, x: Array, site: Site, history: History, layer: int) -> Array:
        for term in self.terms:
            x = term.mix_tokens(x, site, history, layer)
        return x

    def relate_layer(
        self, relations: Relations, x: Stream, history: History, layer: int
    ) -> Relations:
        pairs = zip(self.terms, relations, strict=True)
        return [term.relate_layer(relation, x, history, layer) for term, relation in pairs]

    def rotate(self, x: Heads, positions: Positions, layer: int) -> Heads:
        for term in self.terms:
            x = term.rotate(x, positions, layer)
        return x

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relations: Relations, layer: int
    ) -> Pairs:
        for term, relation in zip(self.terms, relations, strict=True):
            logits = term.score(logits, queries, keys, relation, layer)
        return logits

    def weigh_keys(
        self, weights: Pairs, logits: Pairs, mask: Mask, relations: Relations, layer: int
    ) -> Pairs:
        for term, relation in zip(self.terms, relations, strict=True):
            weights = term.weigh_keys(weights, logits, mask, relation, layer)
        return weights

    def mix(self, output: Heads, weights: Pairs, relations: Relations, layer: int) -> Heads:
        for term, relation in zip(self.terms, relations, strict=True):
            output = term.mix(output, weights, relation, layer)
        return output
