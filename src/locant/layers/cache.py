"""Keys and values kept for later queries: the decoder's own past, or the encoder's output."""

from typing import Self, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from locant.positions.base import Positions, StackShape

_Tree = TypeVar("_Tree")


class KeyValues(struct.PyTreeNode):
    keys: Float[Array, "batch heads slots d_k"]
    values: Float[Array, "batch heads slots d_v"]


class Cache(struct.PyTreeNode):
    """Every layer's keys and values, and the positions of the tokens that they came from."""

    positions: Positions
    layers: tuple[KeyValues, ...]

    @classmethod
    def empty(cls, stack: StackShape, batch: int, slots: int, dtype: DTypeLike) -> Self:
        """Unwritten slots are padding, so the ordinary mask hides them."""
        blank = KeyValues(
            keys=jnp.zeros((batch, stack.heads, slots, stack.d_k), dtype),
            values=jnp.zeros((batch, stack.heads, slots, stack.d_v), dtype),
        )
        return cls(Positions.unpacked(jnp.zeros((batch, slots), bool)), (blank,) * stack.layers)


def write(old: _Tree, new: _Tree, slot: Int[Array, ""] | int, axis: int) -> _Tree:
    """`old` with `new` in place from `slot` on. The caller leaves room: JAX would shift it."""
    return jax.tree.map(
        lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, slot, axis), old, new
    )
