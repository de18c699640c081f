"""Label-smoothed cross-entropy over a vocabulary, without ever holding all the logits."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.layers.ops import gpu
from locant.layers.ops.gpu import Hidden, Scalar, Table, Targets, Weights, chunked, float32_matmul

_TOKENS_PER_CHUNK = 256  # on a CPU


def summed_cross_entropy(
    hidden: Hidden,
    table: Table,
    targets: Targets,
    weights: Weights,
    smoothing: float,
    dtype: str = "float32",
) -> Scalar:
    """The weighted sum of -sum_v q(v) log softmax(hidden . table)_v.

    With q = (1 - e) onehot(y) + e / V, a token's loss is logsumexp(logits) - q . logits.
    """
    mean_logits = jnp.sum(weights[:, None] * hidden * table.mean(axis=0))
    return (
        _summed_loss(hidden, table, targets, weights, 1 - smoothing, dtype)
        - smoothing * mean_logits
    )


def token_cross_entropy(
    hidden: Float[Array, "*tokens d_model"], table: Table, targets: Any, dtype: str = "float32"
) -> Float[Array, "*tokens"]:
    """-log softmax(hidden . table)_y for each token, with no smoothing."""

    def of_chunk(chunk: tuple[Hidden, Targets]) -> Weights:
        logits = float32_matmul(chunk[0].astype(dtype), table.astype(dtype).T)
        wanted = jnp.take_along_axis(logits, chunk[1][:, None], axis=1)[:, 0]
        return jax.nn.logsumexp(logits, axis=1) - wanted

    def in_chunks(size: int) -> Weights:
        chunks = chunked(size, hidden.reshape(targets.size, -1), jnp.ravel(targets))
        return jax.lax.map(of_chunk, chunks).ravel()[: targets.size].reshape(targets.shape)

    return jax.lax.platform_dependent(
        cpu=lambda: in_chunks(_TOKENS_PER_CHUNK),
        default=lambda: in_chunks(gpu.LOGITS_PER_CHUNK // len(table)),
    )


@partial(jax.custom_vjp, nondiff_argnums=(5,))
def _summed_loss(
    hidden: Hidden, table: Table, targets: Targets, weights: Weights, confidence: float, dtype: str
) -> Scalar:
    """The weighted sum of logsumexp(logits) - confidence * logits[y]."""
    # Under jit the unused gradients are never computed.
    return _loss_and_gradients(hidden, table, targets, weights, confidence, dtype)[0]


@gpu.on_accelerator(gpu.loss_and_gradients, cuda=partial(gpu.loss_and_gradients, has_float16=True))
def _loss_and_gradients(
    hidden: Hidden, table: Table, targets: Targets, weights: Weights, confidence: float, dtype: str
) -> tuple[Scalar, tuple[Hidden, Table]]:
    """Forms each chunk's gradients while its logits are at hand, so none is computed twice."""
    table = table.astype(dtype)

    def add_chunk(d_table: Table, chunk: tuple[Array, ...]) -> tuple[Table, tuple]:
        h, y, w = chunk
        logits, target = float32_matmul(h, table.T), (jnp.arange(len(y)), y)
        peak = logits.max(axis=1)
        exps = jnp.exp(logits - peak[:, None])
        total = exps.sum(axis=1)
        # d loss / d logits = p - q. They nearly cancel at the target, so that is formed before
        # rounding. The division by the total goes on the narrower operand.
        excess = exps.at[target].add(-confidence * total, unique_indices=True).astype(dtype)
        scale = (w / total)[:, None]
        d_table += float32_matmul(excess.T, (h * scale).astype(dtype))
        losses = peak - confidence * logits[target] + jnp.log(total)
        return d_table, ((w * losses).sum(), float32_matmul(excess, table) * scale)

    chunks = chunked(_TOKENS_PER_CHUNK, hidden.astype(dtype), targets, weights)
    # Two chunks at a time let one's products overlap the other's softmax.
    d_table, (sums, d_hidden) = jax.lax.scan(add_chunk, jnp.zeros(table.shape), chunks, unroll=2)
    return sums.sum(), (d_hidden.reshape(-1, hidden.shape[1])[: len(hidden)], d_table)


def _scale_gradients(
    dtype: str, gradients: tuple[Hidden, Table], upstream: Scalar
) -> tuple[Hidden, Table, None, None, None]:
    return upstream * gradients[0], upstream * gradients[1], None, None, None


_summed_loss.defvjp(_loss_and_gradients, _scale_gradients)
