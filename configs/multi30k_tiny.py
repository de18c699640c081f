"""Multi30k English to German with Muon, on a budget of 3 million target tokens."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("tiny")

    config.data.train = "multi30k:train"
    config.data.dev = "multi30k:val"
    config.data.test = "multi30k:test"
    config.data.max_length = 48

    config.model.dropout = 0.05

    config.train.steps = 1500
    config.decode.weights = "latest"
    return config
