"""The linear map and the norm, as the config describes them."""

import flax.linen as nn
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.kernels import normalise, project


class Linear(nn.Module):
    """x W + b, with float32 weights multiplied in the config's dtype."""

    config: ModelConfig
    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "*tokens inputs"]) -> Float[Array, "*tokens features"]:
        dtype, inputs = self.config.dtype, x.shape[-1]
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (inputs, self.features))
        y = project(x.reshape(-1, inputs).astype(dtype), kernel.astype(dtype))
        if self.config.bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(dtype)
        return y.reshape(*x.shape[:-1], self.features)


class Norm(nn.Module):
    """Layer norm, or RMS norm, which neither centres nor shifts."""

    config: ModelConfig

    @nn.compact
    def __call__(self, x: Float[Array, "*tokens d_model"]) -> Float[Array, "*tokens d_model"]:
        centre, shape = self.config.norm == "layer", x.shape[-1:]
        y = normalise(x, self.config.norm_epsilon, centre)
        y *= self.param("scale", nn.initializers.ones, shape)
        if centre and self.config.bias:
            y += self.param("bias", nn.initializers.zeros, shape)
        return y
