"""The plain formula that each tuned operation equals, for reading and for checking.

The model never calls these. `locant doctor` and the tests compare values and gradients with them.
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from locant.positions.base import Heads, Mask, Pairs


def project(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs features"]
) -> Float[Array, "tokens features"]:
    return x @ kernel


def normalise(
    x: Float[Array, "*tokens width"], scale: Float[Array, " width"], epsilon: float, centre: bool
) -> Float[Array, "*tokens width"]:
    """Layer norm without its bias if `centre` is set, and otherwise RMS norm."""
    x = x - x.mean(axis=-1, keepdims=True) if centre else x
    return scale * x / jnp.sqrt((x**2).mean(axis=-1, keepdims=True) + epsilon)


def dot_products(queries: Heads, keys: Heads) -> Pairs:
    return queries @ keys.mT


def softmax(logits: Pairs, mask: Mask) -> Pairs:
    return jax.nn.softmax(logits, where=mask[:, None])


def weighted_sum(weights: Pairs, values: Heads) -> Heads:
    return weights @ values


def summed_cross_entropy(
    hidden: Float[Array, "tokens d_model"],
    table: Float[Array, "vocab d_model"],
    targets: Int[Array, " tokens"],
    weights: Float[Array, " tokens"],
    smoothing: float,
) -> Float[Array, ""]:
    labels = optax.smooth_labels(jax.nn.one_hot(targets, len(table)), smoothing)
    return weights @ optax.softmax_cross_entropy(hidden @ table.T, labels)
