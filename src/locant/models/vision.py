"""The Vision Transformer: an encoder over an image's patches (Dosovitskiy et al. 2021)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from locant.config.schema import ModelConfig
from locant.layers.basic import Linear
from locant.layers.variants.stack import VariantStack
from locant.models.base import Model
from locant.positions.base import Positions
from locant.positions.schemes.grid import COLUMN, ROW

Pixels = UInt8[Array, "batch height width channels"]


class VisionTransformer(Model):
    outputs: int

    def setup(self) -> None:
        self.encoder = self.stack(self.layer_config)
        self.patch = Linear(self.layer_config, self.config.d_model)
        self.class_token = self.param("class_token", nn.initializers.zeros, (self.config.d_model,))
        self.label_head = nn.Dense(self.outputs, kernel_init=nn.initializers.normal(0.02))

    def __call__(self, pixels: Pixels) -> Float[Array, "batch outputs"]:
        """The class token comes first, and then the patches row by row."""
        (batch, height, width, _), size = pixels.shape, self.config.patch_size
        rows, columns = height // size, width // size
        patches = pixels.reshape(batch, rows, size, columns, size, -1).swapaxes(2, 3)
        x = self.patch(patches.reshape(batch, rows * columns, -1) / 127.5 - 1)
        first = jnp.broadcast_to(self.class_token, (batch, 1, self.config.d_model))
        x = jnp.concatenate([first, x], axis=1)
        return self.label_head(self.encoder(x, grid_positions(batch, rows, columns)).output[:, 0])

    @nn.nowrap
    def stack(self, config: ModelConfig | None = None) -> VariantStack:
        c = config or self.config
        return VariantStack(c, c.positions, c.encoder_layers, causal=False)


def grid_positions(batch: int, rows: int, columns: int) -> Positions:
    index = jnp.broadcast_to(jnp.arange(1 + rows * columns), (batch, 1 + rows * columns))
    row, column = (jnp.where(index > 0, x + 1, 0) for x in jnp.divmod(index - 1, columns))
    return Positions(index, jnp.ones_like(index), {ROW: row, COLUMN: column})
