"""What a model is compiled for. Nothing else in the model or the searches asks JAX for a device."""

from typing import NamedTuple

import jax

from locant.config.schema import ModelConfig


class Target(NamedTuple):
    dtype: str  # of the matrix products

    @property
    def platform(self) -> str:
        """One of "cpu", "gpu" and "tpu". Asking opens the device, so a dry run never does."""
        return jax.default_backend()


def target_of(config: ModelConfig) -> Target:
    """The config's dtype, or for "auto" the best one of the device at hand."""
    if config.dtype != "auto":
        return Target(config.dtype)
    device = jax.local_devices()[0]
    # Cards before Ampere (capability 8) only emulate bfloat16.
    old_card = "cuda" in device.client.platform_version and float(device.compute_capability) < 8
    return Target("float32" if device.platform == "cpu" or old_card else "bfloat16")
