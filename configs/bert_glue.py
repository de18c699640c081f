"""BERT-base, cased, fine-tuned on a GLUE task: by default MRPC, for two epochs.

First run: locant import google-bert/bert-base-cased --workdir runs/bert
"""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()
    config.task = "classification"

    config.data.glue = "mrpc"
    config.data.train = "glue:train"
    config.data.dev = "glue:dev"
    config.data.vocab_size = 28996
    config.data.max_length = 128

    config.model.positions = "learned(max_length=512)"
    config.model.encoder_layers = 12
    config.model.d_model = 768
    config.model.d_ff = 3072
    config.model.heads = 12
    config.model.attention_dropout = 0.1
    config.model.activation = "gelu"
    config.model.norm_placement = "post"
    config.model.norm_epsilon = 1e-12
    config.model.embedding_norm = True
    config.model.scale_embeddings = False

    config.train.start_from = "runs/bert"
    config.train.steps = 240
    config.train.batch_tokens = 1792  # about 30 pairs of MRPC
    config.train.learning_rate = 4e-5
    config.train.warmup_steps = 24
    config.train.schedule = "linear"
    config.train.adam_beta2 = 0.999
    config.train.adam_epsilon = 1e-6
    config.train.clip_norm = 1.0
    config.train.log_every = 10
    config.train.eval_every = 120
    config.train.checkpoint_every = 40
    config.train.average_last = 1
    return config
