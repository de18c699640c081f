"""SmolLM2-135M, fine-tuned to summarise papers on so few examples that one CPU core will do.

First run: locant import HuggingFaceTB/SmolLM2-135M --workdir runs/smol
"""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()
    config.task = "summarisation"

    config.data.train = "scitldr:train"
    config.data.test = "scitldr:test"
    config.data.vocab_size = 49152
    config.data.max_length = 112
    config.data.summary_length = 48
    config.data.with_title = True
    # The model has learned that nothing before its start mark matters.
    config.data.separator = "\nTL;DR:\n"

    config.model.positions = "rotary(base=100000, layout=split)"
    config.model.decoder_layers = 30
    config.model.d_model = 576
    config.model.d_ff = 1536
    config.model.heads = 9
    config.model.key_value_heads = 3
    config.model.dropout = 0.0
    config.model.activation = "silu"
    config.model.gated_feed_forward = True
    config.model.bias = False
    config.model.norm = "rms"
    config.model.norm_epsilon = 1e-5
    config.model.scale_embeddings = False

    config.train.start_from = "runs/smol"
    config.train.input_loss = 0.0
    config.train.steps = 48
    config.train.batch_tokens = 8 * 112
    config.train.accumulation = 2
    config.train.learning_rate = 3e-4
    config.train.warmup_steps = 5
    config.train.schedule = "linear"
    config.train.clip_norm = 1.0
    config.train.log_every = 4
    config.train.eval_every = 48
    config.train.checkpoint_every = 48
    config.train.average_last = 1
    config.decode.beam = 1
    return config
