"""A small model for tens of thousands of pairs of your own. Set data.train and the languages."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()

    config.model.encoder_layers = 4
    config.model.decoder_layers = 4
    config.model.d_model = 128
    config.model.d_ff = 256
    config.model.heads = 4

    config.train.steps = 3000
    config.train.batch_tokens = 2048
    config.train.optimizer = "muon"
    config.train.learning_rate = 6e-3
    config.train.warmup_steps = 100
    config.train.schedule = "warmup_stable_decay"
    config.train.decay_share = 0.8
    config.train.weight_decay = 0.2
    config.train.clip_norm = 1.0
    config.train.eval_every = 500
    config.train.checkpoint_every = 500
    return config
