"""Ontañón et al.'s (2022) small Transformer and recipe for Add, with their absolute positions."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()

    config.data.train = "diagnostic:ontanon_add:train"
    config.data.dev = "diagnostic:ontanon_add:dev"
    config.data.test = "diagnostic:ontanon_add:test_unseen"
    config.data.vocabulary = "word"
    config.data.max_length = 26  # two numbers of 12 digits, the sign and EOS: one sum a row

    config.model.encoder_layers = 2
    config.model.decoder_layers = 2
    config.model.d_model = 64
    config.model.d_ff = 256
    config.model.heads = 4
    config.model.norm_placement = "post"
    config.model.tie_embeddings = False
    config.model.embedding_deviation = 0.05 / 3**0.5  # of Keras's uniform draw within ±0.05

    config.train.steps = 6250  # two epochs of 200,000 sums
    config.train.batch_tokens = 64 * 26
    config.train.warmup_steps = 4000
    config.train.learning_rate = (64 * 4000) ** -0.5
    config.train.label_smoothing = 0.0
    config.train.eval_every = 1250
    config.train.checkpoint_every = 1250
    config.train.average_last = 1
    config.decode.weights = "latest"
    config.decode.beam = 1
    config.decode.batch_size = 256
    return config
