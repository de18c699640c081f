"""Dropout's mask from an integer hash, which costs far less than a threefry draw."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, PRNGKeyArray, UInt32

from locant.positions.microbatch import local_rows


def keep_mask(key: PRNGKeyArray, shape: tuple[int, ...], rate: float) -> Bool[Array, "*shape"]:
    """Which elements to keep. They are numbered across the whole batch, not the microbatch."""
    size = math.prod(shape)
    first, high_bits = first_numbers(1, size)
    return keep_elements(
        key, jax.lax.iota(jnp.uint32, size).reshape(shape) + first, rate, high_bits
    )


def first_numbers(parts: int, size: int) -> tuple[UInt32[Array, " parts"], UInt32[Array, " parts"]]:
    """The low and high 32 bits of the first element's number, in each part of a microbatch."""
    words = local_rows(
        lambda n: np.array(np.divmod(np.arange(n) * size, 2**32), np.uint32).T, parts
    )
    return words[:, 1], words[:, 0]


def keep_elements(
    key: PRNGKeyArray, numbers: UInt32[Array, "*shape"], rate: float, high_bits: ArrayLike = 0
) -> Bool[Array, "*shape"]:
    """Hashes each element's number in three xorshift-multiply rounds (Wellons's constants).

    Two rounds leave masks measurably correlated. The key enters twice, or any two masks would be
    shifted copies of one sequence. `high_bits` are the bits of each number above the lowest 32.
    """
    first, second = jax.random.key_data(key)[-2:]
    second ^= jnp.uint32(high_bits) * jnp.uint32(0x9E3779B9)
    bits = numbers + first
    bits = (bits ^ (bits >> 17)) * jnp.uint32(0xED5AD4BB)
    bits = (bits ^ (bits >> 11) ^ second) * jnp.uint32(0xAC4C1B51)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x31848BAB)
    return bits >= jnp.uint32(rate * 2**32)
