"""Data-adaptive positional encoding (Zheng et al. 2024)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.schema import Count
from locant.positions.base import Heads, Pairs
from locant.positions.ops import uniform_by_fan_in
from locant.positions.registry import register
from locant.positions.schemes.bias import Kerple

_PAIRS_AT_ONCE = 2**14


@register("dape")
class Dape(Kerple):
    """KERPLE's bias plus a network of all heads' logits and biases: DAPE (Zheng et al. 2024)."""

    width: Count = 32

    only_lowers_logits = False

    def setup(self) -> None:
        super().setup()
        layers, heads = self.stack.layers, self.stack.heads
        self.kernel = self.param("kernel", uniform_by_fan_in, (layers, 2 * heads, self.width))
        self.hidden_bias = self.param("bias", nn.initializers.zeros, (layers, self.width))
        # The softmax would cancel a bias here.
        self.output = self.param("output", uniform_by_fan_in, (layers, self.width, heads))

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: Pairs, layer: int
    ) -> Pairs:
        """e_ij += b_ij + f([e_ij; b_ij]), where each has an entry for every head."""
        kernel, bias, output = self.kernel[layer], self.hidden_bias[layer], self.output[layer]

        def network(x: Float[Array, "batch key inputs"]) -> Float[Array, "batch key heads"]:
            return nn.leaky_relu(x @ kernel + bias) @ output

        # In chunks that the backward pass recomputes, so no [query, key, width] array is kept.
        by_query = jnp.einsum("bhqk->qbkh", jnp.concatenate([logits, relation], axis=1))
        at_once = max(1, _PAIRS_AT_ONCE // (len(logits) * logits.shape[-1]))
        learned = jax.lax.map(jax.checkpoint(network), by_query, batch_size=at_once)
        return logits + relation + jnp.einsum("qbkh->bhqk", learned)
