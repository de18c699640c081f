"""GPT-2 (Radford et al. 2019), as the transformers library stores it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from locant.published.checkpoint import Imported, Published, Tensors

# Each of our modules in a block, and theirs. Their linear maps are [inputs, outputs], as ours.
_BLOCK = {
    "self_residual/norm": "ln_1",
    "self_attention/query_key_value": "attn.c_attn",
    "self_attention/output": "attn.c_proj",
    "feed_forward_residual/norm": "ln_2",
    "feed_forward/hidden": "mlp.c_fc",
    "feed_forward/output": "mlp.c_proj",
}
_CAUSAL_MASKS = (".attn.bias", ".attn.masked_bias")


def read(model: Published, overrides: Mapping[str, Any]) -> Imported:
    model.require(scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    named = {name.removeprefix("transformer."): x for name, x in model.tensors().items()}
    tensors = Tensors(model, {k: x for k, x in named.items() if not k.endswith(_CAUSAL_MASKS)})
    given, width, limit = model.settings, model.setting("n_embd"), model.setting("n_positions")

    table, end = tensors.take("wte.weight"), "<|endoftext|>"
    output = tensors.take("lm_head.weight", table)
    vocabulary, tied = model.vocabulary(len(table), end, end, end), np.array_equal(table, output)
    weights = {
        "embedding": table[vocabulary.exchanged],
        **({} if tied else {"output_embedding": output[vocabulary.exchanged]}),
        "decoder/positions/learned/table": tensors.take("wpe.weight"),
        **tensors.module("decoder/norm", "ln_f"),
    }
    for i in range(model.setting("n_layer")):
        for ours, theirs in _BLOCK.items():
            weights |= tensors.module(f"decoder/block_{i}/{ours}", f"h.{i}.{theirs}")
    tensors.require_all_taken("GPT-2")

    settings = {
        "task": "language_model",
        "data.vocab_size": len(table),
        "data.max_length": limit,
        "model.positions": f"learned(max_length={limit})",
        "model.decoder_layers": model.setting("n_layer"),
        "model.d_model": width,
        "model.d_ff": given.get("n_inner") or 4 * width,
        "model.heads": model.setting("n_head"),
        "model.dropout": given.get("resid_pdrop", 0.1),
        "model.attention_dropout": given.get("attn_pdrop", 0.1),
        "model.activation": model.activation("activation_function", "gelu_new"),
        "model.norm_epsilon": given.get("layer_norm_epsilon", 1e-5),
        "model.tie_embeddings": tied,
        "model.scale_embeddings": False,
        "model.scale_attention": given.get("scale_attn_weights", True),
        "train.label_smoothing": 0.0,
    }
    return Imported(settings, vocabulary, weights, limit)
