"""GPT-NeoX (Black et al. 2022), the family of Pythia."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from locant.config.schema import Config
from locant.huggingface import rotary
from locant.huggingface.family import Family
from locant.huggingface.llama import LONGEST_WINDOW
from locant.huggingface.settings import TheirSettings, their_activation
from locant.huggingface.weight_map import Link, Order, Tensors, linear, norm

# Each of our modules in a block, and theirs.
_LINEAR = {
    "self_attention/output": "attention.dense",
    "feed_forward/hidden": "mlp.dense_h_to_4h",
    "feed_forward/output": "mlp.dense_4h_to_h",
}
_NORMS = {
    "self_residual/norm": "input_layernorm",
    "feed_forward_residual/norm": "post_attention_layernorm",
}
_BUFFERS = (".attention.bias", ".attention.masked_bias", "rotary_emb.inv_freq")


class NeoX(Family):
    name, model_type = "GPT-NeoX", "gpt_neox"
    table, head = "gpt_neox.embed_in.weight", "embed_out.weight"

    def our_settings(self, model: TheirSettings) -> dict[str, Any]:
        model.require_class("ForCausalLM")
        model.require(attention_bias=True)
        given = model.settings
        base, fraction = given.get("rotary_emb_base", 10000.0), given.get("rotary_pct", 0.25)
        return {
            "task": "language_model",
            "data.max_length": min(self.trained_length(model), LONGEST_WINDOW),
            "model.positions": rotary.our_scheme(model, base, fraction, may_be_partial=True),
            "model.decoder_layers": model.setting("num_hidden_layers"),
            "model.d_model": model.setting("hidden_size"),
            "model.d_ff": model.setting("intermediate_size"),
            "model.heads": model.setting("num_attention_heads"),
            "model.dropout": given.get("hidden_dropout", 0.0),
            "model.attention_dropout": given.get("attention_dropout", 0.0),
            "model.activation": model.activation(given.get("hidden_act", "gelu")),
            "model.parallel_residual": given.get("use_parallel_residual", True),
            "model.norm_epsilon": given.get("layer_norm_eps", 1e-5),
            "model.tie_embeddings": given.get("tie_word_embeddings", False),
            "model.scale_embeddings": False,
            "train.label_smoothing": 0.0,
        }

    def their_settings(self, config: Config, longest: int) -> dict[str, Any]:
        c, rope = config.model, rotary.their_settings(config.model.positions, longest)
        return {
            "architectures": ["GPTNeoXForCausalLM"],
            "rotary_emb_base": rope.pop("rope_theta"),
            "rotary_pct": rope.pop("partial_rotary_factor"),
            **rope,
            "num_hidden_layers": c.decoder_layers,
            "hidden_size": c.d_model,
            "intermediate_size": c.d_ff,
            "num_attention_heads": c.heads,
            "hidden_dropout": c.dropout,
            "attention_dropout": c.attention_dropout,
            "hidden_act": their_activation(c.activation),
            "use_parallel_residual": c.parallel_residual,
            "layer_norm_eps": c.norm_epsilon,
            "tie_word_embeddings": c.tie_embeddings,
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Link]:
        c = config.model
        yield Link("embedding", [self.table], order=order)
        if not c.tie_embeddings:
            yield Link("output_embedding", [self.head], order=order)
        yield from norm("decoder/norm", "gpt_neox.final_layer_norm", bias=True)
        # Their rows hold a head's query, key and value together. Ours hold all the queries first.
        by_part = np.arange(3 * c.d_model).reshape(c.heads, 3, -1).swapaxes(0, 1).ravel()
        for i in range(c.decoder_layers):
            ours, theirs = f"decoder/block_{i}", f"gpt_neox.layers.{i}"
            fused = f"{ours}/self_attention/query_key_value", f"{theirs}.attention.query_key_value"
            yield from linear(*fused, bias=True, order=by_part)
            for module, part in _LINEAR.items():
                yield from linear(f"{ours}/{module}", f"{theirs}.{part}", bias=True)
            for module, part in _NORMS.items():
                yield from norm(f"{ours}/{module}", f"{theirs}.{part}", bias=True)

    def tidied(self, model: TheirSettings, tensors: Tensors) -> Tensors:
        return {name: x for name, x in tensors.items() if not name.endswith(_BUFFERS)}
