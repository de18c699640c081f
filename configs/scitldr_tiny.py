"""A small summariser of paper abstracts, from scratch, with local and compressed attention."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()
    config.task = "summarisation"

    config.data.train = "scitldr:train"
    config.data.dev = "scitldr:dev"
    config.data.test = "scitldr:test"
    config.data.vocab_size = 2000
    config.data.max_length = 192
    config.data.summary_length = 64

    config.model.positions = "rotary"
    config.model.decoder_layers = 3
    config.model.attention_layers = "LML"
    config.model.local_block = 96
    config.model.d_model = 96
    config.model.d_ff = 256
    config.model.heads = 3

    config.train.steps = 1500
    config.train.batch_tokens = 1536
    config.train.learning_rate = 5e-3
    config.train.warmup_steps = 100
    config.train.schedule = "cosine"
    config.train.clip_norm = 1.0
    config.train.eval_every = 300
    config.train.checkpoint_every = 300
    config.decode.alpha = 1.0
    return config
