"""The position-wise feed-forward network (Vaswani et al. 2017, section 3.3)."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.basic import Linear
from locant.layers.dropout import Dropout

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "gelu": partial(nn.gelu, approximate=False),
    "gelu_tanh": partial(nn.gelu, approximate=True),
    "silu": nn.silu,
}


class FeedForward(nn.Module):
    config: ModelConfig

    def setup(self) -> None:
        self.hidden = Linear(self.config, self.config.d_ff)
        self.output = Linear(self.config, self.config.d_model)
        self.dropout = Dropout(self.config.activation_dropout)

    def __call__(
        self, x: Float[Array, "batch length d_model"]
    ) -> Float[Array, "batch length d_model"]:
        return self.output(self.dropout(ACTIVATIONS[self.config.activation](self.hidden(x))))
