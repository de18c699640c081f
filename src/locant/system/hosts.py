"""The processes that train one run together. With one process, each of these is a plain call.

Every process must make the same calls in the same order.
"""

import ipaddress
import os
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from locant.errors import InputError, LocantError

_Result = TypeVar("_Result")

_leader = 0


def join(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """Joins the other processes. With no coordinator, JAX finds them from Slurm or a TPU pod."""
    options: dict[str, Any] = {}
    if coordinator is not None:
        options["cluster_detection_method"] = "deactivate"
        if _is_loopback(coordinator):  # by default it would listen on every interface
            options["coordinator_bind_address"] = coordinator
    elif gpus := slurm_gpus(os.environ):
        options["local_device_ids"] = gpus
    # JAX's handler for SIGTERM would replace the one that saves a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, processes, process, **options)
    except ValueError as error:
        raise InputError(
            f"found no Slurm job or TPU pod to join ({str(error).rstrip('.')}). "
            "Give --coordinator, --processes and --process-id."
        ) from None


def slurm_gpus(environment: Mapping[str, str]) -> list[int]:
    """The indices of the visible GPUs that this Slurm task should use, or [] to let JAX choose.

    JAX would take only the GPU whose index is the task's rank on its node. That fails if the task
    sees just one GPU, and leaves GPUs idle if it was given several.
    """
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    layout = environment.get("SLURM_STEP_TASKS_PER_NODE")
    if not (visible and layout) or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return []
    seen, groups = visible.count(",") + 1, re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
    tasks = [int(size) for size, nodes in groups for _ in range(int(nodes or 1))]
    if asked := environment.get("SLURM_GPUS_PER_TASK"):
        each = sum(int(kind.rpartition(":")[2]) for kind in asked.split(","))
    else:
        on_node = max(seen, int(environment.get("SLURM_GPUS_ON_NODE", 0)))
        each = max(1, on_node // tasks[int(environment["SLURM_NODEID"])])
    first = int(environment["SLURM_LOCALID"]) * each % seen
    return list(range(seen) if seen <= each else range(first, min(first + each, seen)))


def leave() -> None:
    """Waits for the other processes, which would otherwise treat this one's exit as a crash."""
    jax.distributed.shutdown()


def count() -> int:
    # jax.process_count() would open the devices, which a sweep's launcher leaves to its workers.
    return jax.process_count() if jax.distributed.is_initialized() else 1


def index() -> int:
    return jax.process_index() if jax.distributed.is_initialized() else 0


def devices() -> list[Any]:
    found = jax.devices() if count() > 1 else jax.local_devices()
    return sorted(found, key=lambda device: (device.process_index, device.id))


def on_each(work: Callable[[], _Result]) -> list[_Result]:
    """Every process's result. An error or a signal in one is raised in all, so none hangs."""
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
    """As `on_each`, but returns only this process's result, and sends none to the others."""
    kept: list[_Result] = []
    on_each(lambda: kept.append(work()))
    return kept[0]


def elect_leader(priority: Callable[[], Any]) -> None:
    """Makes the process with the highest priority the leader. The lowest index wins a tie."""
    global _leader
    priorities = on_each(priority)
    _leader = priorities.index(max(priorities))


def is_leader() -> bool:
    return index() == _leader


def on_leader(work: Callable[[], _Result]) -> _Result:
    """Runs `work` on the leader, which alone touches the run folder. All get its result."""
    return on_each(lambda: work() if is_leader() else None)[_leader]  # type: ignore[return-value]


def arrays_from_leader(load: Callable[[], Any]) -> Any:
    """As `on_leader`, for a tree of NumPy arrays too large to pickle."""
    tree = locally(lambda: load() if is_leader() else None)
    if count() == 1:
        return tree
    shapes = on_leader(lambda: jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree))
    if not is_leader():
        tree = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    # One at a time, since each passes through the devices.
    return jax.tree.map(lambda x: multihost_utils.broadcast_one_to_all(x, is_leader()), tree)


def map_over_hosts(work: Callable[[range], Sequence[_Result]], items: int) -> list[_Result]:
    """Every item's result, from processes that each run `work` on a range of the items."""
    results: list[Any] = [None] * items
    for process, part in enumerate(on_each(lambda: work(range(index(), items, count())))):
        results[process :: count()] = part
    return results


def _gather(value: Any) -> list[Any]:
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    # Each size is compiled separately, so pad to a power of two. Unpickling ignores the padding.
    padded = np.pad(data, (0, (1 << longest.bit_length()) - len(data)))
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
