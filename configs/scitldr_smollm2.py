"""SmolLM2-135M, fine-tuned to summarise paper abstracts, for about one epoch.

First run: locant import HuggingFaceTB/SmolLM2-135M --workdir runs/smol
"""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()
    config.task = "summarisation"

    config.data.train = "scitldr:train"
    config.data.dev = "scitldr:dev"
    config.data.test = "scitldr:test"
    config.data.vocab_size = 49152
    config.data.max_length = 256
    config.data.summary_length = 64
    # The model has learned that nothing before its start mark matters.
    config.data.separator = "\n\nTL;DR:\n"

    config.model.positions = "rotary(base=100000, layout=split)"
    config.model.decoder_layers = 30
    config.model.d_model = 576
    config.model.d_ff = 1536
    config.model.heads = 9
    config.model.key_value_heads = 3
    config.model.d_k = config.model.d_v = 64
    config.model.dropout = 0.0
    config.model.activation = "silu"
    config.model.gated_feed_forward = True
    config.model.bias = False
    config.model.norm = "rms"
    config.model.norm_epsilon = 1e-5
    config.model.scale_embeddings = False

    config.train.start_from = "runs/smol"
    config.train.input_loss = 0.0
    config.train.steps = 240
    config.train.batch_tokens = 2048
    config.train.accumulation = 4
    config.train.learning_rate = 1e-4
    config.train.warmup_steps = 20
    config.train.schedule = "linear"
    config.train.clip_norm = 1.0
    config.train.label_smoothing = 0.0
    config.train.log_every = 10
    config.train.eval_every = 120
    config.train.checkpoint_every = 40
    config.train.average_last = 1
    config.decode.beam = 1
    return config
