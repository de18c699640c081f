"""x W, in the forms that XLA runs fastest. Only reverse mode is defined."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# A collection beside "params", in which decoding may keep each kernel's transpose.
TRANSPOSED = "transposed"
FEW_ROWS = 48


def matmul(
    x: Float[Array, "tokens inputs"],
    kernel: Float[Array, "inputs features"],
    transposed: Float[Array, "features inputs"] | None = None,
) -> Float[Array, "tokens features"]:
    """x @ kernel."""
    if transposed is not None and len(x) <= FEW_ROWS:
        return project_few(x, transposed).astype(x.dtype)
    return project(x, kernel)


def add_bias(
    y: Float[Array, "tokens features"], bias: Float[Array, " features"]
) -> Float[Array, "tokens features"]:
    """y + bias. Rounding after the broadcast makes the gradient's sum over tokens a float32 one."""
    return y + jnp.broadcast_to(bias, y.shape).astype(y.dtype)


def table_logits(
    x: Float[Array, "*tokens d_model"], table: Float[Array, "vocab d_model"], decoding: bool
) -> Float[Array, "*tokens vocab"]:
    """x @ table.T, in float32."""
    rows = x.reshape(-1, x.shape[-1])
    if decoding and len(rows) <= FEW_ROWS:
        return project_few(rows, table).reshape(*x.shape[:-1], -1)
    return jnp.einsum("...d,vd->...v", x, table, preferred_element_type=jnp.float32)


@jax.custom_vjp
def project(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs features"]
) -> Float[Array, "tokens features"]:
    return _product(x, kernel)


def _project_backward(inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    # Autodiff writes (dy^T x)^T, for which XLA computes dy again in transposed order.
    x, kernel = inputs
    return _product(dy, kernel.T), transposed_product(x, dy)


project.defvjp(lambda *inputs: (project(*inputs), inputs), _project_backward)


def project_few(
    x: Float[Array, "tokens inputs"], transposed: Float[Array, "features inputs"]
) -> Float[Array, "tokens features"]:
    """(W^T x^T)^T, in float32.

    On a CPU, XLA repacks the right operand of every product. For up to FEW_ROWS tokens, repacking
    the weights would take longer than multiplying them.
    """
    barrier = jax.lax.optimization_barrier  # or XLA would turn the product back
    product = jnp.matmul(transposed.astype(x.dtype), barrier(x.T), preferred_element_type="float32")
    return barrier(product).T


def transposed_product(
    a: Float[Array, "... n p"], b: Float[Array, "... n q"]
) -> Float[Array, "... p q"]:
    """a^T b. XLA's fast CPU product takes no transposed left operand, so the narrower is copied."""
    barrier = jax.lax.optimization_barrier

    def with_a_copy() -> Array:
        if a.shape[-1] <= b.shape[-1]:
            return _product(barrier(a.mT), b)
        return barrier(_product(barrier(b.mT), a)).mT

    return jax.lax.platform_dependent(cpu=with_a_copy, default=lambda: a.mT @ b)


def _product(a: Float[Array, "... p n"], b: Float[Array, "... n q"]) -> Float[Array, "... p q"]:
    """a @ b. XLA uses a CPU's bfloat16 instructions only for a result in float32."""
    if (dtype := jnp.result_type(a, b)) != jnp.bfloat16:
        return a @ b
    return jax.lax.platform_dependent(
        cpu=lambda: jnp.matmul(a, b, preferred_element_type=jnp.float32).astype(dtype),
        default=lambda: a @ b,
    )
