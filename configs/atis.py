"""Flight queries, English to Turkish. docs/schemes/trees.md says how to get the treebanks."""

from ml_collections import ConfigDict

import locant
from locant.system.files import data_root


def get_config() -> ConfigDict:
    config = locant.load_config()

    english, turkish = (data_root() / "ud" / f"UD_{name}-Atis" for name in ("English", "Turkish"))
    for split in ("train", "dev", "test"):
        ending = f"atis-ud-{split}.conllu"
        config.data[split] = f"{english / f'en_{ending}'},{turkish / f'tr_{ending}'}"
    config.data.target_lang = "tr"
    config.data.vocab_size = 1500
    config.data.max_length = 48

    config.model.encoder_layers = 2
    config.model.decoder_layers = 2
    config.model.d_model = 64
    config.model.d_ff = 128
    config.model.heads = 4

    config.train.steps = 600
    config.train.batch_tokens = 768
    config.train.learning_rate = 1.2e-2
    config.train.warmup_steps = 100
    config.train.schedule = "linear"
    config.train.clip_norm = 1.0
    config.train.eval_every = 480
    config.train.checkpoint_every = 480
    config.train.average_last = 1
    config.decode.weights = "latest"
    config.decode.beam = 1
    return config
