"""Keys and values kept for later queries: the decoder's own past."""

from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from locant.layers.ops.products import Pairs, Queries, dot_products, weighted_sum
from locant.positions.base import Positions, StackShape

Slot = Int[Array, ""] | int
_Tree = TypeVar("_Tree")


class KeyValues(struct.PyTreeNode):
    keys: Float[Array, "batch heads slots d_k"]
    values: Float[Array, "batch heads slots d_v"]

    def logits(self, queries: Queries) -> Pairs:
        return dot_products(queries, self.keys)

    def mixture(self, weights: Pairs) -> Queries:
        return weighted_sum(weights, self.values)

    def adding(self, new: "KeyValues", slot: Slot) -> "KeyValues":
        return write(self, new, slot, axis=2)

    def widened(self, slots: int) -> Self:
        return padded(self, slots, axis=2)


class BeamKeyValues(struct.PyTreeNode):
    """As KeyValues with a row for each beam, but nothing is copied when beams change places.

    A key stays with the beam that wrote it. Each query meets the keys of all its sentence's beams,
    which reads no more memory, and keeps those of its own ancestors.
    """

    stored: KeyValues  # a row for each sentence, in which slot t * beam + b is beam b's token t
    ancestors: Int[Array, "sentences beam slots"]  # where in that row each beam's past is

    @property
    def keys(self) -> Float[Array, "rows heads slots d_k"]:
        """A copy, which XLA makes only for a position scheme that looks at it."""
        return _by_row(_pick(self.stored.keys[:, :, None], self.ancestors[:, None, ..., None], -2))

    def logits(self, queries: Float[Array, "rows heads 1 d_k"]) -> Pairs:
        products = self.stored.logits(self._by_sentence(queries))
        return _by_row(_pick(products, self.ancestors[:, None], -1))[:, :, None]

    def mixture(self, weights: Float[Array, "rows heads 1 slots"]) -> Queries:
        spread, ancestors = (
            jnp.repeat(x, self._beam, -1) for x in (self._by_sentence(weights), self.ancestors)
        )
        own = ancestors[:, None] == jnp.arange(ancestors.shape[-1])
        return _by_row(self.stored.mixture(jnp.where(own, spread, 0)))[:, :, None]

    def adding(self, new: KeyValues, slot: Slot) -> "BeamKeyValues":
        first = slot * self._beam
        return BeamKeyValues(
            self.stored.adding(jax.tree.map(self._by_sentence, new), first),
            self.ancestors.at[:, :, slot].set(first + jnp.arange(self._beam)),
        )

    def widened(self, slots: int) -> "BeamKeyValues":
        stored = self.stored.widened(slots * self._beam)
        return BeamKeyValues(stored, padded(self.ancestors, slots, axis=2))

    def following(self, parents: Int[Array, "sentences beam"]) -> "BeamKeyValues":
        return BeamKeyValues(self.stored, _pick(self.ancestors, parents[..., None], 1))

    @property
    def _beam(self) -> int:
        return self.ancestors.shape[1]

    def _by_sentence(
        self, x: Float[Array, "rows heads 1 n"]
    ) -> Float[Array, "sentences heads beam n"]:
        return x.reshape(-1, self._beam, x.shape[1], x.shape[3]).swapaxes(1, 2)


class Cache(struct.PyTreeNode):
    """Every layer's keys and values, and the positions of the tokens that they came from."""

    positions: Positions
    layers: tuple[KeyValues | BeamKeyValues, ...]

    @classmethod
    def empty(
        cls, stack: StackShape, batch: int, slots: int, dtype: DTypeLike, beam: int = 1
    ) -> Self:
        """Unwritten slots are padding, so the ordinary mask hides them."""
        shapes = ((batch, stack.heads, slots * beam, width) for width in (stack.d_k, stack.d_v))
        stored = KeyValues(*(jnp.zeros(shape, dtype) for shape in shapes))
        ancestors = jnp.zeros((batch, beam, slots), jnp.int32)
        blank = stored if beam == 1 else BeamKeyValues(stored, ancestors)
        positions = Positions.unpacked(jnp.zeros((batch * beam, slots), bool))
        return cls(positions, (blank,) * stack.layers)

    def widened(self, slots: int) -> Self:
        layers = tuple(layer.widened(slots) for layer in self.layers)
        return self.replace(positions=padded(self.positions, slots, axis=1), layers=layers)

    def following(self, parents: Int[Array, "sentences beam"]) -> Self:
        """A sentence's beams all have the same positions, and a lone beam is its own parent."""
        layers = (x.following(parents) if isinstance(x, BeamKeyValues) else x for x in self.layers)
        return self.replace(layers=tuple(layers))


class Carry(struct.PyTreeNode):
    """A past that does not grow, such as an LSTM's state. Its arrays have a row for each beam."""

    arrays: Any

    def widened(self, slots: int) -> Self:
        return self

    def following(self, parents: Int[Array, "sentences beam"]) -> Self:
        sentences, beam = parents.shape
        rows = (jnp.arange(sentences)[:, None] * beam + parents).ravel()
        return jax.tree.map(lambda x: x[rows], self)


def write(old: _Tree, new: _Tree, slot: Slot, axis: int) -> _Tree:
    """`old` with `new` in place from `slot` on. The caller leaves room: JAX would shift it."""
    return jax.tree.map(
        lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, slot, axis), old, new
    )


def padded(tree: _Tree, size: int, axis: int) -> _Tree:
    def pad(x: Array) -> Array:
        return jnp.pad(x, [(0, size - n if i == axis else 0) for i, n in enumerate(x.shape)])

    return jax.tree.map(pad, tree)


def _pick(x: Array, index: Array, axis: int) -> Array:
    return jnp.take_along_axis(x, index, axis, mode="promise_in_bounds")


def _by_row(x: Float[Array, "sentences heads beam ..."]) -> Float[Array, "rows heads ..."]:
    return x.swapaxes(1, 2).reshape(-1, x.shape[1], *x.shape[3:])
