"""Dropout from an integer hash, which costs far less than a threefry draw for each element."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray


class Dropout(nn.Module):
    """Active exactly when the model is applied with a "dropout" key."""

    rate: float

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.rate == 0 or not self.has_rng("dropout"):
            return x
        keep = keep_mask(self.make_rng("dropout"), x.shape, self.rate)
        return jnp.where(keep, x * (1 / (1 - self.rate)), 0)


def keep_mask(key: PRNGKeyArray, shape: tuple[int, ...], rate: float) -> Bool[Array, "*shape"]:
    """Hashes each element's number in three xorshift-multiply rounds (Wellons's constants).

    Two rounds leave masks measurably correlated. The key enters twice, or any two masks would be
    shifted copies of one sequence.
    """
    first, second = jax.random.key_data(key)[-2:]
    bits = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + first
    bits = (bits ^ (bits >> 17)) * jnp.uint32(0xED5AD4BB)
    bits = (bits ^ (bits >> 11) ^ second) * jnp.uint32(0xAC4C1B51)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x31848BAB)
    return bits >= jnp.uint32(rate * 2**32)
