"""The Forgetting Transformer."""

import flax.linen as nn
import jax.numpy as jnp

import locant


@locant.register("fox")
class Fox(locant.PositionScheme):
    """Each token closes a forget gate on those before it (Lin et al., 2025)."""

    shift_invariant = True

    def __post_init__(self):
        if not self.stack.causal:
            raise locant.LocantError("fox serves a decoder only.")
        super().__post_init__()

    def setup(self):
        layers, heads = self.stack.layers, self.stack.heads
        self.w = self.param("w", nn.initializers.normal(0.02), (layers, self.stack.d_model, heads))
        self.b = self.param("b", nn.initializers.zeros, (layers, heads))

    def relate_layer(self, relation, x, history, layer):
        log_gate = nn.log_sigmoid(x @ self.w[layer] + self.b[layer])  # [B, Q, H]
        c = jnp.cumsum(history.keep(log_gate), axis=1)  # [B, K, H]
        return history.at_queries(c).mT[..., :, None] - c.mT[..., None, :]

    def score(self, logits, queries, keys, relation, layer):
        return logits + relation
