"""The Forgetting Transformer's attention (Lin et al. 2025)."""

import flax.linen as nn
import jax.numpy as jnp

from locant.positions.base import CausalScheme, Heads, History, Pairs, Stream, attention_mask
from locant.positions.ops import sums_after, uniform_by_fan_in
from locant.positions.registry import register


@register("forgetting")
class Forgetting(CausalScheme):
    """A forget gate at each token lowers the logits of earlier keys: FoX (Lin et al. 2025)."""

    shift_invariant = only_lowers_logits = True

    def setup(self) -> None:
        s = self.stack
        self.kernel = self.param("kernel", uniform_by_fan_in, (s.layers, s.d_model, s.heads))
        self.bias = self.param("bias", nn.initializers.zeros, (s.layers, s.heads))

    def relate_layer(self, relation: None, x: Stream, history: History, layer: int) -> Pairs:
        """d_ij = the sum of ln sigmoid(w . x_t + b) over j < t <= i."""
        log_gates = history.keep(nn.log_sigmoid(x @ self.kernel[layer] + self.bias[layer]))
        # The layer's mask is not used, because a token that a window hides still has a gate.
        earlier = attention_mask(history.query, history.key, causal=True)
        return sums_after(jnp.where(earlier[:, None], log_gates.mT[:, :, None], 0))

    def score(
        self, logits: Pairs, queries: Heads, keys: Heads, relation: Pairs, layer: int
    ) -> Pairs:
        return logits + relation
