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
    """Hashes each element's number with the MurmurHash3 finaliser, keyed in two places."""
    first, second = jax.random.key_data(key)[-2:]
    bits = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + first
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    # Keyed only at the start, two masks would be shifted copies of one sequence.
    bits = (bits ^ (bits >> 13) ^ second) * jnp.uint32(0xC2B2AE35)
    return bits >= jnp.uint32(rate * 2**32)
