"""Which encoder layers each decoder layer reads: multi-view decoding (Liu et al. 2020)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp

from locant.config.schema import ModelConfig
from locant.layers.basic import Norm
from locant.positions.base import Stream


class Views(nn.Module):
    """Decoder layer i reads norm(g_i + S_N), where S_1 to S_N are the encoder's layers."""

    config: ModelConfig

    @nn.compact
    def __call__(self, layers: Sequence[Stream]) -> list[Stream]:
        readers = self.config.decoder_layers
        match self.config.encoder_view:
            case "last":
                return [layers[-1]] * readers
            case "parallel":
                chosen = layers
            case "reversed":
                chosen = layers[::-1]
            case "first":
                chosen = [layers[0]] * readers
            case "learned":
                shares = nn.softmax(
                    self.param("mix", nn.initializers.zeros, (readers, len(layers)))
                )
                chosen = list(jnp.tensordot(shares, jnp.stack(layers), axes=1))
        return [Norm(self.config, name=f"norm_{i}")(g + layers[-1]) for i, g in enumerate(chosen)]
