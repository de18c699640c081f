"""Vaswani et al. 2017's base model, English to French."""

from ml_collections import ConfigDict

import locant


def get_config() -> ConfigDict:
    config = locant.load_config("wmt14_en_de_base")

    config.data.train = "tfds:wmt14_translate/fr-en:train"
    config.data.dev = "tfds:wmt14_translate/fr-en:validation"
    config.data.test = "tfds:wmt14_translate/fr-en:test"
    config.data.target_lang = "fr"
    config.data.vocab_size = 32_000
    return config
