"""Label-smoothed cross-entropy over a vocabulary, without ever holding all the logits."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Hidden = Float[Array, "tokens d_model"]
Table = Float[Array, "vocab d_model"]
Weights = Float[Array, " tokens"]
Scalar = Float[Array, ""]

_CHUNK_TOKENS = 256
_matmul = partial(jnp.matmul, preferred_element_type=jnp.float32)


def summed_cross_entropy(
    hidden: Hidden,
    table: Table,
    targets: Int[Array, " tokens"],
    weights: Weights,
    smoothing: float,
    dtype: str = "float32",
) -> Scalar:
    """The weighted sum of -sum_v q(v) log softmax(hidden . table)_v.

    With q = (1 - e) onehot(y) + e / V, a token's loss is
    logsumexp(logits) - hidden . ((1 - e) table[y] + e mean(table)),
    and only the first term needs the logits.
    """
    wanted = (1 - smoothing) * table[targets] + smoothing * table.mean(axis=0)
    agreement = jnp.sum(weights[:, None] * hidden * wanted)
    return _summed_logsumexp(hidden, table, weights, dtype) - agreement


def token_cross_entropy(
    hidden: Float[Array, "*tokens d_model"], table: Table, targets: Any, dtype: str = "float32"
) -> Float[Array, "*tokens"]:
    """-log softmax(hidden . table)_y for each token, with no smoothing."""

    def of_chunk(chunk: tuple[Hidden, Int[Array, " tokens"]]) -> Weights:
        logits = _matmul(chunk[0].astype(dtype), table.astype(dtype).T)
        wanted = jnp.take_along_axis(logits, chunk[1][:, None], axis=1)[:, 0]
        return jax.nn.logsumexp(logits, axis=1) - wanted

    chunks = _chunked(hidden.reshape(targets.size, -1)), _chunked(jnp.ravel(targets))
    return jax.lax.map(of_chunk, chunks).ravel()[: targets.size].reshape(targets.shape)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _summed_logsumexp(hidden: Hidden, table: Table, weights: Weights, dtype: str) -> Scalar:
    # Under jit the unused gradients are never computed.
    return _with_gradients(hidden, table, weights, dtype)[0]


def _with_gradients(
    hidden: Hidden, table: Table, weights: Weights, dtype: str
) -> tuple[Scalar, tuple[Hidden, Table]]:
    """Forms each chunk's gradients while its logits are at hand, so none is computed twice."""
    table = table.astype(dtype)

    def add_chunk(d_table: Table, chunk: tuple[Hidden, Weights]) -> tuple[Table, tuple]:
        h, w = chunk
        logits = _matmul(h, table.T)
        peak = logits.max(axis=1, keepdims=True)
        odds = jnp.exp(logits - peak)
        total = odds.sum(axis=1, keepdims=True)
        # d logsumexp / d logits = odds / total. The division goes on the narrower operand.
        scale, odds = w[:, None] / total, odds.astype(dtype)
        d_table += _matmul(odds.T, (h * scale).astype(dtype))
        return d_table, (w @ (peak + jnp.log(total)), _matmul(odds, table) * scale)

    chunks = _chunked(hidden.astype(dtype)), _chunked(weights)
    # Two chunks at a time let one's products overlap the other's softmax.
    d_table, (sums, d_hidden) = jax.lax.scan(add_chunk, jnp.zeros(table.shape), chunks, unroll=2)
    return sums.sum(), (d_hidden.reshape(-1, hidden.shape[1])[: len(hidden)], d_table)


def _scale_gradients(
    dtype: str, gradients: tuple[Hidden, Table], upstream: Scalar
) -> tuple[Hidden, Table, None]:
    return upstream * gradients[0], upstream * gradients[1], None


_summed_logsumexp.defvjp(_with_gradients, _scale_gradients)


def _chunked(x: Float[Array, "tokens ..."]) -> Float[Array, "chunks size ..."]:
    """Equal chunks, padded with zeros, which carry no weight."""
    chunks = -(-len(x) // _CHUNK_TOKENS)
    padded = jnp.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1))
    return padded.reshape(chunks, -1, *x.shape[1:])
