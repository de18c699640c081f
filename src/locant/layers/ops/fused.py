"""Attention as one cuDNN kernel, which never writes the weights to memory."""

from typing import Literal

import jax

from locant.positions.base import Heads, Mask, Pairs

IMPLEMENTATION: Literal["cudnn", "xla"] = "cudnn"


def fused_attention(
    queries: Heads, keys: Heads, values: Heads, mask: Mask, bias: Pairs | None = None
) -> Heads:
    """softmax(q . k + bias) v over the visible keys. The queries already carry their scale."""
    # Only padding can have no visible key. Letting it see them all keeps its softmax finite.
    mask = mask | ~mask.any(axis=-1, keepdims=True)
    output = jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        bias=None if bias is None else bias.astype(queries.dtype),
        mask=mask[:, None].repeat(queries.shape[1], axis=1),  # under vmap, JAX wants one a head
        scale=1.0,
        implementation=IMPLEMENTATION,
    )
    return output.swapaxes(1, 2)
