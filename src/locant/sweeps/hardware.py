"""Divides a machine's GPUs and cores among workers, without opening a GPU."""

import os
import subprocess
from importlib.metadata import entry_points
from itertools import takewhile
from typing import NamedTuple

from locant.config.schema import Count
from locant.config.values import checked
from locant.errors import InputError
from locant.nouns import count_of
from locant.system.devices import has_tpu, usable_cores
from locant.system.terminal import warn

# Each worker holds its own copy of JAX and of a model, so memory runs out before cores do.
_MOST_AUTOMATIC_CPU_JOBS = 4


class Share(NamedTuple):
    """A worker's GPUs and cores. The default is all that the launcher may use."""

    gpus: str | None = None  # as CUDA_VISIBLE_DEVICES lists them
    cores: tuple[int, ...] = ()


def shares(jobs: int | str, runs: int) -> list[Share]:
    """A share for each worker. `jobs` is their number or "auto", and at most `runs` have work."""
    gpus, cores = _gpus(), usable_cores()
    if jobs == "auto":
        jobs = 1 if has_tpu() else len(gpus) or min(len(cores), _MOST_AUTOMATIC_CPU_JOBS)
    number = checked("jobs", jobs, Count)
    if number > 1 and has_tpu():
        raise InputError(
            f"--jobs {number} would start several processes on a TPU, which serves one. "
            "Use --seeds-at-once, or set JAX_PLATFORMS=cpu."
        )
    if gpus and number > len(gpus):
        raise InputError(
            f"--jobs {number} needs a GPU for each job, and there "
            f"{'is' if len(gpus) == 1 else 'are'} {len(gpus)}. "
            "Lower it, or set JAX_PLATFORMS=cpu."
        )
    # Dropout's masks follow the devices, so a share must not depend on how many runs are left.
    each, number = len(gpus) // number, min(number, max(runs, 1))
    if number > len(cores):
        warn(f"{number} jobs must share {count_of(len(cores), 'cores')}.")
    starts = [len(cores) * job // number for job in range(number + 1)]
    return [
        Share(
            ",".join(gpus[job * each : (job + 1) * each]) or None,
            tuple(cores[start : max(starts[job + 1], start + 1)]),
        )
        for job, start in enumerate(starts[:-1])
    ]


def _gpus() -> list[str]:
    """The NVIDIA GPUs that JAX would use, as CUDA_VISIBLE_DEVICES names them."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not _jax_has_cuda():
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA reads the list up to its first invalid entry, so "" and "-1" hide every GPU.
        names = (name.strip() for name in visible.split(","))
        return list(takewhile(lambda n: n.isdigit() or n.startswith(("GPU-", "MIG-")), names))
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []


def _jax_has_cuda() -> bool:
    return any("cuda" in plugin.name for plugin in entry_points(group="jax_plugins"))
