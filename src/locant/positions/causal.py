"""What the schemes that read a text from left to right have in common."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.errors import InputError
from locant.positions.base import History, PositionScheme

_BLOCK = 32

# Uniform within +-inputs^-0.5, for weights of shape [layers, inputs, outputs].
uniform_by_fan_in = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform", batch_axis=0)
# A GPU would otherwise round the operands to 11 bits.
exact_matmul = partial(jnp.matmul, precision="highest")


class CausalScheme(PositionScheme):
    """A scheme that is defined only where no token sees a later one."""

    def __post_init__(self) -> None:
        if not self.stack.causal:
            raise InputError(
                f"{self.name or type(self).__name__} reads from left to right, so it serves only a "
                "causal decoder's self-attention. If the model has such a decoder, put it in "
                "model.decoder_positions; otherwise choose another scheme."
            )
        super().__post_init__()


def sums_after(x: Float[Array, "*rows key"]) -> Float[Array, "*rows key"]:
    """y_j = the sum of x_t over t > j.

    No two running sums are subtracted, so a near key's sum is as precise in a long row as in a
    short one. Products with triangles, within blocks and then across them, are faster than cumsum.
    """
    *rows, length = x.shape
    blocks = jnp.pad(x, [(0, 0)] * len(rows) + [(0, -length % _BLOCK)]).reshape(*rows, -1, _BLOCK)
    within = exact_matmul(blocks, jnp.tri(_BLOCK, k=-1))
    across = exact_matmul(blocks.sum(axis=-1), jnp.tri(blocks.shape[-2], k=-1))
    return (within + across[..., None]).reshape(*rows, -1)[..., :length]


def convolve(
    x: Float[Array, "batch query features"], kernel: Float[Array, "taps features"], history: History
) -> Float[Array, "batch query features"]:
    """y_i = the sum of kernel_n x_(i-n), for each feature apart and within i's sentence."""
    inputs = history.keep(x)
    earlier = (kernel[n] * history.at_queries(inputs, back=n) for n in range(1, len(kernel)))
    return sum(earlier, kernel[0] * x)
