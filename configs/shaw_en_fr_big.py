"""Shaw et al. 2018's big model with relative positions, English to French."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("shaw_en_de_big")
    config.data.update(locant.load_config("shaw_en_fr_base").data)
    config.model.dropout = 0.1
    return config
