"""The gated feed-forward network (Shazeer 2020): SwiGLU with silu, and GEGLU with gelu."""

import flax.linen as nn
import jax.numpy as jnp

from locant.layers.attention import Context
from locant.layers.basic import Dropout, Linear
from locant.layers.ops.activations import ACTIVATIONS
from locant.layers.stack import FeedForward
from locant.positions.base import Stream


class GatedFeedForward(FeedForward):
    """(activation(x W) * x V) W_2. A scheme mixes the tokens of x W and x V, side by side."""

    @nn.compact
    def __call__(self, x: Stream, context: Context) -> Stream:
        c = self.config
        x = context.mix_tokens(x, "feed_forward")
        both = jnp.concatenate([Linear(c, c.d_ff, name=n)(x) for n in ("gate", "hidden")], -1)
        gate, hidden = jnp.split(context.mix_tokens(both, "hidden"), 2, -1)
        x = ACTIVATIONS[c.activation](gate) * hidden
        return Linear(c, c.d_model, name="output")(Dropout(c.activation_dropout, name="dropout")(x))
