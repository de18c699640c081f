"""A small Vision Transformer on scikit-learn's 8 by 8 digits, as 16 patches."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()
    config.task = "images"

    config.data.train = "digits:train"
    config.data.dev = "digits:dev"
    config.data.test = "digits:test"

    config.model.positions = "learned"
    config.model.patch_size = 2
    config.model.encoder_layers = 2
    config.model.d_model = 48
    config.model.d_ff = 96
    config.model.heads = 4
    config.model.activation = "gelu"

    config.train.steps = 1200
    config.train.batch_tokens = 17 * 32
    config.train.learning_rate = 4e-3
    config.train.warmup_steps = 100
    config.train.schedule = "cosine"
    config.train.clip_norm = 1.0
    config.train.eval_every = 300
    config.train.checkpoint_every = 600
    config.decode.weights = "latest"
    return config
