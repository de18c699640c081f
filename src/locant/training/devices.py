"""Runs an update on all local devices, through jit and a mesh or through jax.pmap."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from locant.config.schema import TrainConfig
from locant.training.step import AXIS, Outcome, State, Update


class DataParallel:
    """Every device holds the whole state and takes an equal share of the rows."""

    def __init__(self, update: Update, train: TrainConfig, devices: Sequence[Any] = ()) -> None:
        self.devices = tuple(devices or jax.local_devices())
        self._accumulation, self._pmap = train.accumulation, train.parallel == "pmap"
        self._mesh = Mesh(np.array(self.devices), (AXIS,))
        self._step = _compiled(update, self._mesh, self._pmap)

    def place(self, state: State) -> State:
        # Through the host, so that donating the result cannot free the caller's arrays.
        state = jax.tree.map(np.array, state)
        if not self._pmap:
            return jax.device_put(state, NamedSharding(self._mesh, PartitionSpec()))
        copies = jax.tree.map(lambda x: np.stack([x] * len(self.devices)), state)
        return jax.device_put(copies, NamedSharding(self._mesh, PartitionSpec(AXIS)))

    def fetch(self, tree: Any) -> Any:
        """One device's copy of a state or an outcome, on the host."""

        def first(x: jax.Array) -> np.ndarray:
            copy = np.array(x.addressable_data(0))
            return copy.reshape(x.shape[1:]) if self._pmap else copy

        return jax.tree.map(first, tree)

    def step(
        self, state: State, batch: Any, seed: int, step: int, learning_rate: float
    ) -> tuple[State, Outcome]:
        """Consumes `state`, and returns without waiting for the devices."""
        scalars = np.int32(seed), np.int32(step), np.float32(learning_rate)
        return self._step(state, jax.tree.map(self._share_out, batch), *scalars)

    def _share_out(self, rows: np.ndarray) -> np.ndarray:
        """Empty rows fill what does not divide, so the devices never change an update's tokens."""
        shares = len(self.devices) * self._accumulation
        rows = np.pad(rows, [(0, -len(rows) % shares)] + [(0, 0)] * (rows.ndim - 1))
        leading = (len(self.devices), self._accumulation) if self._pmap else (shares,)
        return rows.reshape(*leading, -1, *rows.shape[1:])


@functools.lru_cache(maxsize=8)
def _compiled(update: Update, mesh: Mesh, pmap: bool) -> Callable[..., tuple[State, Outcome]]:
    if pmap:
        axes = (0, 0, None, None, None)
        devices = list(mesh.devices)
        return jax.pmap(update, AXIS, in_axes=axes, devices=devices, donate_argnums=0)
    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    # With check_vma on, JAX would sum the gradients itself and the step's psum would repeat it.
    sharded = jax.shard_map(
        update,
        mesh=mesh,
        in_specs=(whole, split, whole, whole, whole),
        out_specs=whole,
        check_vma=False,
    )
    return jax.jit(sharded, donate_argnums=0)
