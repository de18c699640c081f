"""The linear map and the norm, as the config describes them."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.ops.products import FEW_ROWS, normalise, project, project_few

# A collection beside "params", in which decoding may keep each kernel's transpose.
TRANSPOSED = "transposed"


def product_dtype(config: ModelConfig) -> str:
    if config.dtype != "auto":
        return config.dtype
    device = jax.local_devices()[0]
    # Cards before Ampere (capability 8) only emulate bfloat16.
    old_card = "cuda" in device.client.platform_version and float(device.compute_capability) < 8
    return "float32" if device.platform == "cpu" or old_card else "bfloat16"


class Linear(nn.Module):
    """x W + b, with float32 weights multiplied in the config's dtype."""

    config: ModelConfig
    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "*tokens inputs"]) -> Float[Array, "*tokens features"]:
        dtype, inputs = product_dtype(self.config), x.shape[-1]
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (inputs, self.features))
        rows = x.reshape(-1, inputs).astype(dtype)
        if len(rows) <= FEW_ROWS and self.has_variable(TRANSPOSED, "kernel"):
            y = project_few(rows, self.get_variable(TRANSPOSED, "kernel")).astype(dtype)
        else:
            y = project(rows, kernel.astype(dtype))
        if self.config.bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(dtype)
        return y.reshape(*x.shape[:-1], self.features)


class Norm(nn.Module):
    """Layer norm, RMS norm, which neither centres nor shifts, or none."""

    config: ModelConfig

    @nn.compact
    def __call__(self, x: Float[Array, "*tokens d_model"]) -> Float[Array, "*tokens d_model"]:
        if self.config.norm == "none":
            return x
        centre, shape = self.config.norm == "layer", x.shape[-1:]
        y = normalise(x, self.config.norm_epsilon, centre)
        y *= self.param("scale", nn.initializers.ones, shape)
        if centre and self.config.bias:
            y += self.param("bias", nn.initializers.zeros, shape)
        return y
