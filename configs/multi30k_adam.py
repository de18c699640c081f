"""Multi30k English to German with Adam, on a budget of 3 million target tokens."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("multi30k_tiny")

    config.model.dropout = 0.1

    config.train.optimizer = "adam"
    config.train.learning_rate = 3e-3
    config.train.warmup_steps = 300
    config.train.schedule = "inverse_sqrt"
    config.train.decay_share = 0.2
    config.train.weight_decay = 0.0
    config.train.clip_norm = 0.0
    config.train.checkpoint_every = 50
    config.decode.weights = "average"
    return config
