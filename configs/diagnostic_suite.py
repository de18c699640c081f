"""The benchmark's recipe, which trains on a generated task until its seen lengths are learned."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("diagnostic")

    config.model.decoder_layers = 3

    config.train.learning_rate = 2.5e-3
    config.train.schedule = "warmup_stable_decay"
    config.train.decay_share = 0.5
    config.train.decay_at_exact_match = 80
    config.train.eval_every = 500
    config.train.steps = 8000
    config.train.checkpoint_every = 4000
    return config
