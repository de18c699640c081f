"""Runs an update on the devices of all processes, through jit and a mesh or through jax.pmap."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from locant import hosts
from locant.config.schema import TrainConfig
from locant.training.step import AXIS, Outcome, State, Update

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec(AXIS)


class DataParallel:
    """Data parallelism: every device holds the whole state, and takes an equal share of rows."""

    def __init__(self, update: Update, train: TrainConfig, devices: Sequence[Any] = ()) -> None:
        self.devices = tuple(devices or hosts.devices())
        self._accumulation, self._pmap = train.accumulation, train.parallel == "pmap"
        self._local = [d for d in self.devices if d.process_index == jax.process_index()]
        mesh = Mesh(np.array(self.devices), (AXIS,))
        self._step = _compiled(update, mesh, self._pmap)
        # pmap takes and gives each process's own part of an array, and jit the whole.
        self._mesh = Mesh(np.array(self._local), (AXIS,)) if self._pmap else mesh

    def local_rows(self, rows: int) -> range:
        """This process's part of a batch.

        Empty rows fill what does not divide, so the devices never change an update's tokens.
        """
        each = -(-rows // (len(self.devices) * self._accumulation)) * self._accumulation
        first = self.devices.index(self._local[0])
        return range(first * each, (first + len(self._local)) * each)

    def place(self, state: State) -> State:
        def place(x: Any) -> jax.Array:
            # Through the host, so that donating the result cannot free the caller's arrays.
            if self._pmap:
                return self._put(np.stack([np.asarray(x)] * len(self._local)), _SPLIT)
            return self._put(np.array(x), _WHOLE)

        return jax.tree.map(place, state)

    def feed(self, batch: Any) -> Any:
        """This process's rows, on its devices."""

        def feed(rows: np.ndarray) -> jax.Array:
            shares = len(self._local) * self._accumulation
            rows = np.pad(rows, [(0, -len(rows) % shares)] + [(0, 0)] * (rows.ndim - 1))
            leading = (len(self._local), self._accumulation) if self._pmap else (shares,)
            return self._put(rows.reshape(*leading, -1, *rows.shape[1:]), _SPLIT)

        return jax.tree.map(feed, batch)

    def step(
        self, state: State, fed: Any, seed: Any, step: Any, learning_rate: Any
    ) -> tuple[State, Outcome]:
        """Consumes `state`, and returns without waiting for the devices."""
        return self._step(state, fed, np.int32(seed), np.int32(step), np.float32(learning_rate))

    def fetch(self, tree: Any) -> Any:
        """One device's copy of a state or an outcome, on the host."""
        copies = jax.device_get(jax.tree.map(lambda x: x.addressable_data(0), tree))
        return jax.tree.map(
            lambda x, copy: np.array(copy).reshape(x.shape[self._pmap :]), tree, copies
        )

    def peak_flops(self, dtype: str) -> float:
        """What all the devices reach on one large matrix product, measured."""
        on_cpu = self._local[0].platform == "cpu"  # where a process's devices share its cores
        rate = product_rate(1024 if on_cpu else 8192, dtype)
        return rate * (hosts.count() if on_cpu else len(self.devices))

    def _put(self, local: np.ndarray, spec: PartitionSpec) -> jax.Array:
        sharding = NamedSharding(self._mesh, spec)
        if sharding.is_fully_addressable:
            return jax.device_put(local, sharding)
        return jax.make_array_from_process_local_data(sharding, local)


@functools.cache
def product_rate(size: int, dtype: str, tries: int = 5) -> float:
    """FLOP/s of the fastest of some products of square matrices, on one device."""
    # Not constant: a GPU multiplies zeros faster than real data.
    x = jax.jit(lambda: jnp.sin(jnp.arange(size**2.0)).reshape(size, size).astype(dtype))()
    seconds = []
    for _ in range(tries):
        began = time.perf_counter()
        (x @ x).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / min(seconds)


@functools.lru_cache(maxsize=8)
def _compiled(update: Update, mesh: Mesh, pmap: bool) -> Callable[..., tuple[State, Outcome]]:
    if pmap:
        axes = (0, 0, None, None, None)
        devices = list(mesh.devices)
        return jax.pmap(update, AXIS, in_axes=axes, devices=devices, donate_argnums=0)
    # With check_vma on, JAX would sum the gradients itself and the step's psum would repeat it.
    sharded = jax.shard_map(
        update,
        mesh=mesh,
        in_specs=(_WHOLE, _SPLIT, _WHOLE, _WHOLE, _WHOLE),
        out_specs=_WHOLE,
        check_vma=False,
    )
    return jax.jit(sharded, donate_argnums=0)
