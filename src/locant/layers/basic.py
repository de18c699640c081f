"""The linear map and the norm, as the config describes them."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig


class Linear(nn.Module):
    """x W + b, with float32 weights multiplied in the config's dtype."""

    config: ModelConfig
    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "*tokens inputs"]) -> Float[Array, "*tokens features"]:
        dtype, inputs = self.config.dtype, x.shape[-1]
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (inputs, self.features))
        y = _project(x.reshape(-1, inputs).astype(dtype), kernel.astype(dtype))
        if self.config.bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(dtype)
        return y.reshape(*x.shape[:-1], self.features)


def norm(config: ModelConfig) -> nn.LayerNorm | nn.RMSNorm:
    if config.norm == "rms":
        return nn.RMSNorm(config.norm_epsilon)
    # The fast variance, E[x^2] - E[x]^2, loses its digits when the mean is large.
    return nn.LayerNorm(config.norm_epsilon, use_bias=config.bias, use_fast_variance=False)


@jax.custom_vjp
def _project(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs features"]
) -> Float[Array, "tokens features"]:
    """x @ kernel, with the kernel's gradient written as x^T dy.

    JAX derives (dy^T x)^T, for which XLA on a CPU computes dy a second time in transposed order.
    """
    return x @ kernel


def _project_backward(inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    return dy @ kernel.T, jax.lax.dot_general(x, dy, (((0,), (0,)), ((), ())))


_project.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _project_backward)
