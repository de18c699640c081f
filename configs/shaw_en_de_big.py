"""Shaw et al. 2018's big model with relative positions, English to German."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("wmt14_en_de_big")
    config.data.vocab_size = 32_768
    config.model.positions = "shaw(clip=8, share_heads=True)"
    return config
