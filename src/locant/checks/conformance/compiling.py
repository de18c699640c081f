"""The checks run each program only a few times, so compiling it is most of their cost."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_QUICK = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`, with results on the host."""
    jitted = jax.jit(function, compiler_options=_quick_options())

    def run(*inputs: Any) -> Any:
        # A GPU would otherwise round float32 products, by more than the checks allow.
        with jax.default_matmul_precision("highest"):
            return jax.device_get(jitted(*inputs))

    return run


@functools.cache
def _quick_options() -> dict[str, Any]:
    try:
        jax.jit(lambda x: -x, compiler_options=_QUICK)(1.0)
    except jax.errors.JaxRuntimeError:  # XLA's options come and go between versions
        return {}
    return _QUICK
