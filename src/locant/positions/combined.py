"""The scheme that a string describes: each term's hooks, applied from left to right."""

import inspect
from typing import Any

import flax.linen as nn
from jaxtyping import Array, Float

from locant.positions.base import Positions, PositionScheme
from locant.positions.registry import SCHEMES, parse
from locant.positions.schemes.bias import OffsetBias


class Combined(PositionScheme):
    """Also wraps a lone scheme, whose weights then start the same in a sum as without one."""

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
    def unfusable(self) -> list[str]:
        """The terms that need the logits or the weights, which a fused kernel never shows."""
        return [
            str(term.name)
            for term in self._build_terms(parent=None)
            if _hook(term, "mix") is not _hook(PositionScheme, "mix")
            or _hook(term, "score")
            not in (_hook(PositionScheme, "score"), _hook(OffsetBias, "score"))
        ]

    @nn.nowrap
    def beyond_the_input(self) -> list[str]:
        """The terms that act inside attention or on later layers, and so need a Transformer."""

        def overrides(term: PositionScheme, name: str) -> bool:
            return _hook(term, name) is not _hook(PositionScheme, name)

        return [
            str(term.name)
            for term in self._build_terms(parent=None)
            if any(overrides(term, name) for name in ("rotate", "score", "mix"))
            or getattr(term, "every_layer", overrides(term, "embed_layer"))
        ]

    def bias(self, relation: list[Any]) -> Float[Array, "batch heads query key"] | None:
        """All that `score` does, if no term is unfusable."""
        pairs = zip(self.terms, relation, strict=True)
        biases = [own for term, own in pairs if isinstance(term, OffsetBias)]
        return sum(biases[1:], biases[0]) if biases else None

    def embed(
        self, x: Float[Array, "batch length d_model"], positions: Positions
    ) -> Float[Array, "batch length d_model"]:
        for term in self.terms:
            x = term.embed(x, positions)
        return x

    def embed_layer(
        self, x: Float[Array, "batch length d_model"], positions: Positions, layer: int
    ) -> Float[Array, "batch length d_model"]:
        for term in self.terms:
            x = term.embed_layer(x, positions, layer)
        return x

    def relate(self, query: Positions, key: Positions) -> list[Any]:
        return [term.relate(query, key) for term in self.terms]

    def rotate(
        self, x: Float[Array, "batch heads length d_k"], positions: Positions, layer: int
    ) -> Float[Array, "batch heads length d_k"]:
        for term in self.terms:
            x = term.rotate(x, positions, layer)
        return x

    def score(
        self,
        logits: Float[Array, "batch heads query key"],
        queries: Float[Array, "batch heads query d_k"],
        keys: Float[Array, "batch heads key d_k"],
        relation: list[Any],
        layer: int,
    ) -> Float[Array, "batch heads query key"]:
        for term, own_relation in zip(self.terms, relation, strict=True):
            logits = term.score(logits, queries, keys, own_relation, layer)
        return logits

    def mix(
        self,
        output: Float[Array, "batch heads query d_v"],
        weights: Float[Array, "batch heads query key"],
        relation: list[Any],
        layer: int,
    ) -> Float[Array, "batch heads query d_v"]:
        for term, own_relation in zip(self.terms, relation, strict=True):
            output = term.mix(output, weights, own_relation, layer)
        return output


def _hook(scheme: PositionScheme | type[PositionScheme], name: str) -> Any:
    """The function as it was written: Flax wraps it for each class."""
    return inspect.unwrap(getattr(scheme if isinstance(scheme, type) else type(scheme), name))
