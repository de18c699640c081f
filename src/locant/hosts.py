"""The processes that train one run together. With one process, each of these is a plain call.

Every process must make the same calls in the same order.
"""

import ipaddress
import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from locant.errors import InputError, LocantError

_Result = TypeVar("_Result")


def join(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """Joins the other processes. With no coordinator, JAX finds them from Slurm or a TPU pod."""
    options: dict[str, Any] = {}
    if coordinator is not None:
        options["cluster_detection_method"] = "deactivate"
        if _is_loopback(coordinator):  # by default it would listen on every interface
            options["coordinator_bind_address"] = coordinator
    # JAX would take over SIGTERM, and only note it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, processes, process, **options)
    except ValueError as error:
        raise InputError(
            f"found no Slurm job or TPU pod to join ({str(error).rstrip('.')}). "
            "Give --coordinator, --processes and --process-id."
        ) from None


def count() -> int:
    # Asking JAX outright would open the devices, which a sweep's launcher leaves to its workers.
    return jax.process_count() if jax.distributed.is_initialized() else 1


def index() -> int:
    return jax.process_index() if jax.distributed.is_initialized() else 0


def devices() -> list[Any]:
    everyones = jax.devices() if count() > 1 else jax.local_devices()
    return sorted(everyones, key=lambda device: (device.process_index, device.id))


def on_each(work: Callable[[], _Result]) -> list[_Result]:
    """Every process's result. An error or a signal in one is raised in all, or they would wait."""
    if count() == 1:
        return [work()]
    try:
        outcome: Any = work()
    except (Exception, KeyboardInterrupt) as error:
        known = isinstance(error, LocantError | OSError | KeyboardInterrupt)
        _gather(error if known else LocantError(f"process {index()} failed: {error!r}"))
        raise
    outcomes = _gather(outcome)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return outcomes


def locally(work: Callable[[], _Result]) -> _Result:
    """As `on_each`, but each process keeps its result to itself."""
    kept: list[_Result] = []
    on_each(lambda: kept.append(work()))
    return kept[0]


def on_leader(work: Callable[[], _Result]) -> _Result:
    """Runs `work` on process 0, which alone touches the run folder. All get its result."""
    return on_each(lambda: work() if index() == 0 else None)[0]  # type: ignore[return-value]


def arrays_from_leader(load: Callable[[], Any]) -> Any:
    """As `on_leader`, for a tree of NumPy arrays too large to pickle."""
    tree = locally(lambda: load() if index() == 0 else None)
    if count() == 1:
        return tree
    shapes = on_leader(lambda: jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree))
    if index() > 0:
        tree = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    # One at a time, since each passes through the devices.
    return jax.tree.map(multihost_utils.broadcast_one_to_all, tree)


def shared_out(work: Callable[[range], Sequence[_Result]], items: int) -> list[_Result]:
    """Every item's result, from processes that each run `work` on a range of the items."""
    results: list[Any] = [None] * items
    for process, part in enumerate(on_each(lambda: work(range(index(), items, count())))):
        results[process :: count()] = part
    return results


def _gather(value: Any) -> list[Any]:
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    # A power of two, since each size is compiled. Unpickling ignores what follows the end.
    padded = np.pad(data, (0, (1 << longest.bit_length()) - len(data)))
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
