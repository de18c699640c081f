"""BERT (Devlin et al. 2019), as the transformers library stores it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from locant.errors import InputError
from locant.published.checkpoint import Imported, Published, Tensors

# Each of our modules in a block, and theirs. Their linear maps are [outputs, inputs].
_BLOCK = {
    "self_attention/query_key_value": [f"attention.self.{x}" for x in ("query", "key", "value")],
    "self_attention/output": ["attention.output.dense"],
    "self_residual/norm": ["attention.output.LayerNorm"],
    "feed_forward/hidden": ["intermediate.dense"],
    "feed_forward/output": ["output.dense"],
    "feed_forward_residual/norm": ["output.LayerNorm"],
}
_HEAD = "cls.predictions"
# The next-sentence head, a buffer, and a second copy of the output's bias.
_UNUSED = ("cls.seq_relationship.", "embeddings.position_ids", f"{_HEAD}.decoder.bias")


def read(model: Published, overrides: Mapping[str, Any]) -> Imported:
    model.require(position_embedding_type="absolute", type_vocab_size=2, is_decoder=False)
    named = {_modern(name): x for name, x in model.tensors().items()}
    if f"{_HEAD}.bias" not in named:
        raise InputError(
            f"{model.name} has no head for masked tokens. locant imports a pretrained BERT, such "
            "as google-bert/bert-base-cased, and fine-tunes it itself."
        )
    tensors = Tensors(model, {k: x for k, x in named.items() if not k.startswith(_UNUSED)}, True)
    given, limit = model.settings, model.setting("max_position_embeddings")

    table = tensors.take("embeddings.word_embeddings.weight")
    output = tensors.take(f"{_HEAD}.decoder.weight", table)
    vocabulary = model.vocabulary(len(table), "[CLS]", "[SEP]", "[MASK]", "[PAD]")
    order, tied = vocabulary.exchanged, np.array_equal(table, output)
    weights = {
        "embedding": table[order],
        **({} if tied else {"output_embedding": output[order]}),
        "types": tensors.take("embeddings.token_type_embeddings.weight"),
        "encoder/positions/learned/table": tensors.take("embeddings.position_embeddings.weight"),
        **tensors.module("encoder/embedding_norm", "embeddings.LayerNorm"),
        **tensors.module("token_head", f"{_HEAD}.transform.dense"),
        **tensors.module("token_norm", f"{_HEAD}.transform.LayerNorm"),
        "output_bias": tensors.take(f"{_HEAD}.bias")[order],
        # Of no use for masked tokens, and kept for fine-tuning.
        **(tensors.module("pooler", "pooler.dense") if "pooler.dense.weight" in named else {}),
    }
    for i in range(model.setting("num_hidden_layers")):
        for ours, theirs in _BLOCK.items():
            parts = (f"encoder.layer.{i}.{part}" for part in theirs)
            weights |= tensors.module(f"encoder/block_{i}/{ours}", *parts)
    tensors.require_all_taken("BERT")

    settings = {
        "task": "masked_lm",
        "data.vocab_size": len(table),
        "data.max_length": min(128, limit),
        "model.positions": f"learned(max_length={limit})",
        "model.encoder_layers": model.setting("num_hidden_layers"),
        "model.d_model": model.setting("hidden_size"),
        "model.d_ff": model.setting("intermediate_size"),
        "model.heads": model.setting("num_attention_heads"),
        "model.dropout": given.get("hidden_dropout_prob", 0.1),
        "model.attention_dropout": given.get("attention_probs_dropout_prob", 0.1),
        "model.activation": model.activation("hidden_act", "gelu"),
        "model.norm_placement": "post",
        "model.norm_epsilon": given.get("layer_norm_eps", 1e-12),
        "model.embedding_norm": True,
        "model.tie_embeddings": tied,
        "model.scale_embeddings": False,
        "train.learning_rate": 2e-5,
        "train.label_smoothing": 0.0,
    }
    return Imported(settings, vocabulary, weights, limit)


def _modern(name: str) -> str:
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
