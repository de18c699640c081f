"""Fully sharded data parallelism: each device holds a slice of every matrix of the state."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
from flax import struct
from flax.core.meta import AxisMetadata, unbox
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from locant.models.base import Params

AXIS = "data"


def split_axis(shape: Sequence[int], devices: int) -> int | None:
    """The first axis that the devices divide. A vector is too small to be worth a collective."""
    even = (axis for axis, size in enumerate(shape) if size % devices == 0)
    return next(even, None) if len(shape) > 1 else None


def shardings(tree: Any, mesh: Mesh, stacked: bool = False) -> Any:
    """Where each array's slices lie. If `stacked`, its first axis holds runs and stays whole."""

    def sharding(x: Any) -> NamedSharding:
        axis = split_axis(x.shape[stacked:], mesh.size)
        spec = () if axis is None else (*[None] * (stacked + axis), AXIS)
        return NamedSharding(mesh, PartitionSpec(*spec))

    return jax.tree.map(sharding, tree)


def unsplit_share(params: Params, devices: int) -> float:
    """The share of the matrices' weights that every device must hold."""
    matrices = [x for x in jax.tree.leaves(params) if x.ndim > 1]
    whole = sum(x.size for x in matrices if split_axis(x.shape, devices) is None)
    return whole / sum(x.size for x in matrices)


class Slice(struct.PyTreeNode, AxisMetadata):
    """One device's slice of a weight.

    Flax unboxes it in `self.param`, so a layer gathers its weights as it runs, and again if it is
    rematerialised. The gather's transpose sums the gradient over devices and slices it.
    """

    value: jax.Array
    axis: int = struct.field(pytree_node=False)

    def unbox(self) -> jax.Array:
        return jax.lax.all_gather(self.value, AXIS, axis=self.axis, tiled=True)

    def replace_boxed(self, val: Any) -> Self:
        return self.replace(value=val)

    def add_axis(self, index: int, params: Any) -> Self:
        return self.replace(axis=self.axis + (index <= self.axis))

    def remove_axis(self, index: int, params: Any) -> Self:
        return self.replace(axis=self.axis - (index < self.axis))


def as_slices(local: Params, whole: Params, devices: int, stacked: bool) -> Params:
    """A device's arrays, boxed where they are slices of the `whole`."""

    def box(x: jax.Array, whole: jax.Array) -> jax.Array | Slice:
        axis = split_axis(whole.shape[stacked:], devices)
        return x if axis is None else Slice(x, axis)

    return jax.tree.map(box, local, whole)


def with_whole_schemes(params: Params) -> Params:
    """Gathers the position schemes' weights at once, since a hook may read them in any way."""
    return _map_weights(lambda name, x: unbox(x) if "positions" in name else x, params)


def summed_over_devices(gradient: Params) -> Params:
    """A slice's gradient is that sum already."""
    return _map_weights(
        lambda _, x: x.value if isinstance(x, Slice) else jax.lax.psum(x, AXIS), gradient
    )


def _map_weights(change: Callable[[str, Any], Any], params: Params) -> Params:
    return jax.tree.map_with_path(
        lambda path, x: change(jax.tree_util.keystr(path), x),
        params,
        is_leaf=lambda x: isinstance(x, Slice),
    )
