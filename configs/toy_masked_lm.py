"""Pretrains a small encoder on the toy corpus's source sentences, in about a minute on a CPU."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()
    config.task = "masked_lm"

    config.data.train = "toy:train"
    config.data.dev = "toy:dev"
    config.data.vocab_size = 800
    config.data.max_length = 64

    config.model.positions = "rotary"
    config.model.encoder_layers = 2
    config.model.d_model = 48
    config.model.d_ff = 96
    config.model.heads = 3
    config.model.dropout = 0.0

    config.train.steps = 1500
    config.train.batch_tokens = 512
    config.train.mask_rate = 0.25
    config.train.learning_rate = 8e-3
    config.train.warmup_steps = 50
    config.train.schedule = "cosine"
    config.train.clip_norm = 1.0
    return config
