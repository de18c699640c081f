"""max(0, x), whose gradient reads its output."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_jvp
def relu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Nothing needs x afterwards, so cuBLAS can apply this as it writes the product before it."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda dx, y, x: jnp.where(y != 0, dx, 0))  # XLA turns y > 0 back into x > 0
