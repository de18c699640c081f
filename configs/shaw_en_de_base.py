"""Shaw et al. 2018's base model with relative positions, English to German."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("wmt14_en_de_base")
    config.data.vocab_size = 32_768
    config.model.d_ff = 1024
    config.model.positions = "shaw(clip=16)"
    config.decode.weights = "latest"
    return config
