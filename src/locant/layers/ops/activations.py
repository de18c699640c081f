"""The feed-forward network's activations."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_jvp
def relu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """max(0, x). Its gradient reads its output, so cuBLAS can apply it as it writes a product."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda dx, y, x: jnp.where(y != 0, dx, 0))  # XLA turns y > 0 back into x > 0

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}
