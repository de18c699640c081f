"""The gated feed-forward network (Shazeer 2020): SwiGLU with silu, and GEGLU with gelu."""

import flax.linen as nn

from locant.layers.attention import Context
from locant.layers.basic import Dropout, Linear
from locant.layers.stack import ACTIVATIONS, FeedForward
from locant.positions.base import Stream


class GatedFeedForward(FeedForward):
    """(activation(x W) * x V) W_2. A scheme mixes the tokens of x W, as in the plain network."""

    @nn.compact
    def __call__(self, x: Stream, context: Context) -> Stream:
        c = self.config
        x = context.mix_tokens(x, "feed_forward")
        gate = context.mix_tokens(Linear(c, c.d_ff, name="gate")(x), "hidden")
        x = ACTIVATIONS[c.activation](gate) * Linear(c, c.d_ff, name="hidden")(x)
        return Linear(c, c.d_model, name="output")(Dropout(c.activation_dropout, name="dropout")(x))
