"""Dropout's mask from an integer hash, which costs far less than a threefry draw."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, PRNGKeyArray, UInt32


def keep_mask(key: PRNGKeyArray, shape: tuple[int, ...], rate: float) -> Bool[Array, "*shape"]:
    return keep_elements(key, jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape), rate)


def keep_elements(
    key: PRNGKeyArray, numbers: UInt32[Array, "*shape"], rate: float, laps: ArrayLike = 0
) -> Bool[Array, "*shape"]:
    """Hashes each element's number in three xorshift-multiply rounds (Wellons's constants).

    Two rounds leave masks measurably correlated. The key enters twice, or any two masks would be
    shifted copies of one sequence. `laps` counts the times that a number has passed 2^32.
    """
    first, second = jax.random.key_data(key)[-2:]
    second ^= jnp.uint32(laps) * jnp.uint32(0x9E3779B9)
    bits = numbers + first
    bits = (bits ^ (bits >> 17)) * jnp.uint32(0xED5AD4BB)
    bits = (bits ^ (bits >> 11) ^ second) * jnp.uint32(0xAC4C1B51)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x31848BAB)
    return bits >= jnp.uint32(rate * 2**32)
