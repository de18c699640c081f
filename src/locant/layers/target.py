"""What a model is compiled for. Nothing else in the model or the searches asks JAX for a device."""

from typing import NamedTuple

import jax

from locant.config.schema import ModelConfig


class Target(NamedTuple):
    platform: str  # "cpu", "gpu" or "tpu"
    dtype: str  # of the matrix products


def target_of(config: ModelConfig) -> Target:
    """The platform at hand, and the config's dtype or for "auto" that platform's best."""
    device = jax.local_devices()[0]
    # Cards before Ampere (capability 8) only emulate bfloat16.
    old_card = "cuda" in device.client.platform_version and float(device.compute_capability) < 8
    best = "float32" if device.platform == "cpu" or old_card else "bfloat16"
    return Target(device.platform, best if config.dtype == "auto" else config.dtype)
