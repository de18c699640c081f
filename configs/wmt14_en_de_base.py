"""Vaswani et al. 2017's base model, English to German. See docs/wmt/recipes.md."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config()

    config.data.train = "tfds:wmt14_translate/de-en:train"
    config.data.dev = "tfds:wmt14_translate/de-en:validation"  # newstest2013
    config.data.test = "tfds:wmt14_translate/de-en:test"  # newstest2014
    config.data.vocab_size = 37_000
    config.data.max_length = 128

    config.model.encoder_layers = 6
    config.model.decoder_layers = 6
    config.model.d_model = 512
    config.model.d_ff = 2048
    config.model.heads = 8
    config.model.dropout = 0.1
    config.model.norm_placement = "post"

    config.train.steps = 100_000
    config.train.batch_tokens = 200 * 128  # about 25,000 of these slots hold a real target token
    config.train.learning_rate = (512 * 4000) ** -0.5  # the peak of equation 3
    config.train.warmup_steps = 4000
    config.train.label_smoothing = 0.1
    config.train.checkpoint_every = 1500  # the paper's ten minutes, at its 0.4 s a step
    config.train.average_last = 5
    config.train.eval_every = 4500

    config.decode.weights = "average"
    config.decode.beam = 4
    config.decode.alpha = 0.6
    config.decode.max_output_ratio = 1.0
    config.decode.max_output_extra = 50
    config.decode.batch_size = 128  # a step of fewer rows leaves an accelerator idle
    config.decode.paper_metric = "compound_split_bleu"
    return config
