"""Shaw et al. 2018's base model with relative positions, English to French."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("shaw_en_de_base")
    config.data.update(locant.load_config("wmt14_en_fr_base").data)
    config.data.vocab_size = 32_768
    return config
