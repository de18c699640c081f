"""What a model is compiled for. Nothing else in the model or the searches asks JAX for a device."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax

from locant.config.schema import ModelConfig


class Target(NamedTuple):
    dtype: str  # of the matrix products

    @property
    def platform(self) -> str:
        """One of "cpu", "gpu" and "tpu". Asking opens the device, so a dry run never does."""
        return jax.default_backend()

    def precision(self) -> AbstractContextManager[Any]:
        """Keeps float32 products in float32: a GPU would round to TF32, and a TPU to bfloat16.

        It goes around the body of a jitted function, so that it covers every scheme and gradient.
        """
        exact = self.dtype == "float32"
        return jax.default_matmul_precision("highest") if exact else nullcontext()


def target_of(config: ModelConfig) -> Target:
    return Target(best_dtype() if config.dtype == "auto" else config.dtype)


def best_dtype() -> str:
    """The fastest dtype of the device at hand."""
    device = jax.local_devices()[0]
    # Cards before Ampere (capability 8) only emulate bfloat16.
    old_card = "cuda" in device.client.platform_version and float(device.compute_capability) < 8
    return "float32" if device.platform == "cpu" or old_card else "bfloat16"
