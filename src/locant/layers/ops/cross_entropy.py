"""Label-smoothed cross-entropy over a vocabulary, without ever holding all the logits."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Hidden = Float[Array, "tokens d_model"]
Table = Float[Array, "vocab d_model"]
Targets = Int[Array, " tokens"]
Weights = Float[Array, " tokens"]
Scalar = Float[Array, ""]

_CPU_CHUNK = 256  # tokens
# Each chunk rewrites the table's whole gradient, so an accelerator takes 2 GB at a time.
_ACCELERATOR_CHUNK = 2**29  # logits
_matmul = partial(jnp.matmul, preferred_element_type=jnp.float32)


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
        logits = _matmul(chunk[0].astype(dtype), table.astype(dtype).T)
        wanted = jnp.take_along_axis(logits, chunk[1][:, None], axis=1)[:, 0]
        return jax.nn.logsumexp(logits, axis=1) - wanted

    def in_chunks(size: int) -> Weights:
        chunks = _chunked(size, hidden.reshape(targets.size, -1), jnp.ravel(targets))
        return jax.lax.map(of_chunk, chunks).ravel()[: targets.size].reshape(targets.shape)

    return jax.lax.platform_dependent(
        cpu=lambda: in_chunks(_CPU_CHUNK),
        default=lambda: in_chunks(_ACCELERATOR_CHUNK // len(table)),
    )


@partial(jax.custom_vjp, nondiff_argnums=(5,))
def _summed_loss(
    hidden: Hidden, table: Table, targets: Targets, weights: Weights, share: float, dtype: str
) -> Scalar:
    """The weighted sum of logsumexp(logits) - share * logits[y]."""
    # Under jit the unused gradients are never computed.
    return _with_gradients(hidden, table, targets, weights, share, dtype)[0]


def _with_gradients(
    hidden: Hidden, table: Table, targets: Targets, weights: Weights, share: float, dtype: str
) -> tuple[Scalar, tuple[Hidden, Table]]:
    """Forms each chunk's gradients while its logits are at hand, so none is computed twice."""
    inputs = hidden, table, targets, weights, share, dtype
    return jax.lax.platform_dependent(
        cpu=lambda: _in_small_chunks(*inputs),
        cuda=lambda: _in_large_chunks(*inputs, in_float16=dtype == "bfloat16"),
        default=lambda: _in_large_chunks(*inputs, in_float16=False),
    )


def _in_small_chunks(
    hidden: Hidden, table: Table, targets: Targets, weights: Weights, share: float, dtype: str
) -> tuple[Scalar, tuple[Hidden, Table]]:
    table = table.astype(dtype)

    def add_chunk(d_table: Table, chunk: tuple[Array, ...]) -> tuple[Table, tuple]:
        h, y, w = chunk
        logits, target = _matmul(h, table.T), (jnp.arange(len(y)), y)
        peak = logits.max(axis=1)
        odds = jnp.exp(logits - peak[:, None])
        total = odds.sum(axis=1)
        # d loss / d logits = p - q. They nearly cancel at the target, so that is formed before
        # rounding. The division by the total goes on the narrower operand.
        excess = odds.at[target].add(-share * total, unique_indices=True).astype(dtype)
        scale = (w / total)[:, None]
        d_table += _matmul(excess.T, (h * scale).astype(dtype))
        losses = peak - share * logits[target] + jnp.log(total)
        return d_table, ((w * losses).sum(), _matmul(excess, table) * scale)

    chunks = _chunked(_CPU_CHUNK, hidden.astype(dtype), targets, weights)
    # Two chunks at a time let one's products overlap the other's softmax.
    d_table, (sums, d_hidden) = jax.lax.scan(add_chunk, jnp.zeros(table.shape), chunks, unroll=2)
    return sums.sum(), (d_hidden.reshape(-1, hidden.shape[1])[: len(hidden)], d_table)


def _in_large_chunks(
    hidden: Hidden,
    table: Table,
    targets: Targets,
    weights: Weights,
    share: float,
    dtype: str,
    in_float16: bool,
) -> tuple[Scalar, tuple[Hidden, Table]]:
    """The same in few passes over the logits, since memory traffic bounds an accelerator.

    The target's own logit and gradient stay apart, in float32. So the others need not wait for the
    total, and can be stored in 16 bits. Float16 has three more digits than bfloat16, and taking out
    the mean logit, which the softmax ignores, keeps them small.
    """
    operands, stored = ("float16", "float16") if in_float16 else (dtype, "float32")
    mean = table.mean(axis=0)
    centred, rounded = (table - mean).astype(operands), table.astype(dtype)
    hidden, wanted = hidden.astype(jnp.float32), table[targets].astype(jnp.float32)
    own_logit = jnp.sum(hidden * (wanted - mean), axis=1)

    def add_chunk(d_table: Table, chunk: tuple[Array, ...]) -> tuple[Table, tuple]:
        h, y, w, own = chunk
        logits = jnp.matmul(h.astype(operands), centred.T, preferred_element_type=stored)
        peak = jnp.maximum(logits.max(axis=1), own)
        is_target = y[:, None] == jnp.arange(len(table))
        odds = jnp.where(is_target, 0, jnp.exp(logits - peak[:, None]))
        odds, others = jax.lax.optimization_barrier((odds.astype(dtype), odds.sum(axis=1)))
        total = others + jnp.exp(own - peak)
        scale = (w / total)[:, None]
        d_table += _matmul(odds.T, (h * scale).astype(dtype))
        return d_table, (
            peak - own + jnp.log(total),
            others / total,
            _matmul(odds, rounded) * scale,
        )

    chunks = _chunked(_ACCELERATOR_CHUNK // len(table), hidden, targets, weights, own_logit)
    d_table, parts = jax.lax.scan(add_chunk, jnp.zeros(table.shape), chunks, unroll=2)
    losses, p_others, d_hidden = (jax.lax.collapse(x, 0, 2)[: len(hidden)] for x in parts)
    losses += (1 - share) * jnp.sum(hidden * wanted, axis=1)
    excess = (weights * (1 - share - p_others))[:, None]  # p - q at the target
    return jnp.sum(weights * losses), (
        d_hidden + excess * wanted,
        d_table.at[targets].add(excess * hidden),
    )


def _scale_gradients(
    dtype: str, gradients: tuple[Hidden, Table], upstream: Scalar
) -> tuple[Hidden, Table, None, None, None]:
    return upstream * gradients[0], upstream * gradients[1], None, None, None


_summed_loss.defvjp(_with_gradients, _scale_gradients)


def _chunked(most: int, *arrays: Float[Array, "tokens ..."]) -> tuple[Array, ...]:
    """Equal chunks of at most so many tokens, padded with zeros, which carry no weight."""
    tokens = len(arrays[0])
    chunks = -(-tokens // max(most, 1))
    padded = (jnp.pad(x, [(0, -tokens % chunks)] + [(0, 0)] * (x.ndim - 1)) for x in arrays)
    return tuple(x.reshape(chunks, -1, *x.shape[1:]) for x in padded)
