"""ReLU in place of attention's softmax (Wortsman et al. 2023)."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from locant.positions.base import Mask, Pairs


def relu_weights(logits: Pairs, mask: Mask, dtype: DTypeLike = "float32") -> Pairs:
    """relu(e_ij) / L, with L the keys that i may see: a row's length would count its neighbours."""
    visible = jnp.maximum(mask.sum(axis=-1, keepdims=True), 1)
    return jnp.where(mask[:, None], jax.nn.relu(logits), 0) / visible[:, None]
