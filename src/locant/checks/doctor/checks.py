"""The checks, in order."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import jax

from locant.checks.doctor import small_model, whole_runs
from locant.checks.doctor.kernels import kernels
from locant.checks.doctor.verdicts import Failed, Skipped
from locant.layers.target import best_dtype

_NVIDIA_DRIVER = Path("/dev/nvidiactl")


class Check(NamedTuple):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


def devices() -> str:
    found = jax.local_devices()
    if (
        found[0].platform == "cpu"
        and not jax.config.values["jax_platforms"]
        and _NVIDIA_DRIVER.exists()
    ):
        raise Failed('this machine has a GPU, and JAX cannot use it. Install "jax[cuda12]"')
    return f"{len(found)} x {found[0].device_kind}, in {best_dtype()}, with JAX {jax.__version__}"


CHECKS: dict[str, Callable[[], str]] = {
    "devices": devices,
    "float32": small_model.float32_against_the_cpu,
    "bfloat16": small_model.bfloat16_against_float32,
    "float32 kernels": partial(kernels, "float32"),
    "bfloat16 kernels": partial(kernels, "bfloat16"),
    "fused attention": small_model.fused_attention,
    "several devices": small_model.several_devices_against_one,
    "resuming": whole_runs.resuming,
    "speed": whole_runs.speed,
}


def examine() -> Iterator[Check]:
    for name, check in CHECKS.items():
        try:
            yield Check(name, "passed", check())
        except Skipped as reason:
            yield Check(name, "skipped", str(reason))
        except Failed as fault:
            yield Check(name, "failed", str(fault))
        except Exception as error:  # a broken driver raises all kinds, and later checks still tell
            yield Check(name, "failed", f"{type(error).__name__}: {error}")
