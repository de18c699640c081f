"""Transformer-Tiny on tokenised Multi30k (Wu et al. 2021). See docs/wmt/recipes.md."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("multi30k_tiny")

    config.data.train = "multi30k:train.tok"
    config.data.dev = "multi30k:val.tok"
    config.data.test = "multi30k:test.tok"
    config.data.vocab_size = 9700
    config.data.split_punctuation = False  # the text is split already

    config.model.norm_placement = "post"
    config.model.dropout = 0.3

    config.train.steps = 8000
    config.train.batch_tokens = 4096  # the paper has two GPUs with this many each
    config.train.learning_rate = 5e-3
    config.train.warmup_steps = 2000
    config.train.eval_every = 1000
    config.train.checkpoint_every = 100  # about an epoch
    config.train.average_last = 10

    config.decode.beam = 5
    config.decode.length_penalty = "plain"
    config.decode.alpha = 1.0
    config.decode.paper_metric = "tokenised_bleu"
    return config
