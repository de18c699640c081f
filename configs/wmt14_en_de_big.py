"""Vaswani et al. 2017's big model, English to German."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("wmt14_en_de_base")

    config.model.d_model = 1024
    config.model.d_ff = 4096
    config.model.heads = 16
    config.model.dropout = 0.3

    config.train.steps = 300_000
    config.train.learning_rate = (1024 * 4000) ** -0.5
    config.train.checkpoint_every = 600  # the paper's ten minutes, at its 1 s a step
    config.train.average_last = 20
    config.train.eval_every = 6000
    return config
