"""The built-in synthetic corpus, and a model that learns it in under a minute on a CPU."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()

    config.data.train = "toy:train"
    config.data.dev = "toy:dev"
    config.data.test = "toy:test"
    config.data.vocab_size = 800
    config.data.max_length = 24

    config.model.encoder_layers = 2
    config.model.decoder_layers = 2
    config.model.d_model = 48
    config.model.d_ff = 96
    config.model.heads = 3
    config.model.dropout = 0.0

    config.train.steps = 800
    config.train.batch_tokens = 480
    config.train.learning_rate = 1e-2
    config.train.clip_norm = 1.0
    config.train.warmup_steps = 100
    config.train.eval_every = 400
    config.train.checkpoint_every = 80
    config.train.average_last = 3
    config.decode.weights = "average"
    return config
