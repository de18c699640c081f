"""Llama (Touvron et al. 2023), and Qwen2 and Qwen3, which each add one thing to it."""

from collections.abc import Iterator
from typing import Any

from locant.config.schema import Config
from locant.huggingface import rotary
from locant.huggingface.family import Family
from locant.huggingface.settings import TheirSettings, their_activation
from locant.huggingface.weight_map import Link, Order, Tensors, linear, norm

# Attention's memory grows with the square of a window, so a longer one is left to the user.
LONGEST_WINDOW = 2048


class Llama(Family):
    name, model_type, table = "Llama", "llama", "model.embed_tokens.weight"

    def our_settings(self, model: TheirSettings) -> dict[str, Any]:
        model.require_class("ForCausalLM")
        given, width = model.settings, model.setting("hidden_size")
        heads = model.setting("num_attention_heads")
        base, fraction = given.get("rope_theta", 10000.0), given.get("partial_rotary_factor") or 1
        return self.additions(model) | {
            "task": "language_model",
            "data.max_length": min(self.trained_length(model), LONGEST_WINDOW),
            "model.positions": rotary.our_scheme(model, base, fraction, may_be_partial=False),
            "model.decoder_layers": model.setting("num_hidden_layers"),
            "model.d_model": width,
            "model.d_ff": model.setting("intermediate_size"),
            "model.heads": heads,
            "model.key_value_heads": given.get("num_key_value_heads") or 0,
            **dict.fromkeys(["model.d_k", "model.d_v"], self.head_width(model)),
            "model.dropout": 0.0,
            "model.attention_dropout": given.get("attention_dropout", 0.0),
            "model.activation": model.activation(given.get("hidden_act", "silu")),
            "model.gated_feed_forward": True,
            "model.norm": "rms",
            "model.norm_epsilon": given.get("rms_norm_eps", 1e-6),
            "model.tie_embeddings": given.get("tie_word_embeddings", False),
            "model.scale_embeddings": False,
            "train.label_smoothing": 0.0,
        }

    def additions(self, model: TheirSettings) -> dict[str, Any]:
        """The keys in which the three families differ."""
        bias = model.settings.get("attention_bias", False)
        if bias != model.settings.get("mlp_bias", False):
            model.require(attention_bias=False, mlp_bias=False)
        return {"model.bias": bias}

    def head_width(self, model: TheirSettings) -> int:
        return model.settings.get("head_dim") or 0

    def their_settings(self, config: Config, longest: int) -> dict[str, Any]:
        c = config.model
        biases = dict.fromkeys(["attention_bias", "mlp_bias"], c.bias)
        return {
            "architectures": [f"{self.name}ForCausalLM"],
            **rotary.their_settings(c.positions, longest),
            **(biases if self.model_type == "llama" else {}),
            "num_hidden_layers": c.decoder_layers,
            "hidden_size": c.d_model,
            "intermediate_size": c.d_ff,
            "num_attention_heads": c.heads,
            "num_key_value_heads": c.shared_heads,
            "head_dim": c.key_width,
            "attention_dropout": c.attention_dropout,
            "hidden_act": their_activation(c.activation),
            "rms_norm_eps": c.norm_epsilon,
            "tie_word_embeddings": c.tie_embeddings,
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Link]:
        c = config.model
        yield Link("embedding", [self.table], order=order)
        if not c.tie_embeddings:
            yield Link("output_embedding", [self.head], order=order)
        yield from norm("decoder/norm", "model.norm", bias=False)
        rows = [heads * c.key_width for heads in (c.heads, c.shared_heads, c.shared_heads)]
        for i in range(c.decoder_layers):
            ours, theirs = f"decoder/block_{i}", f"model.layers.{i}"
            yield from linear(
                f"{ours}/self_attention/query_key_value",
                *(f"{theirs}.self_attn.{x}_proj" for x in "qkv"),
                bias=c.bias or c.query_key_value_bias,
                rows=rows,
            )
            for module, part in _LINEAR.items():
                yield from linear(f"{ours}/{module}", f"{theirs}.{part}", bias=c.bias)
            for module, part in (_NORMS | (_QK_NORMS if c.qk_norm else {})).items():
                yield from norm(f"{ours}/{module}", f"{theirs}.{part}", bias=False)

    def tidied(self, model: TheirSettings, tensors: Tensors) -> Tensors:
        return {name: x for name, x in tensors.items() if not name.endswith("rotary_emb.inv_freq")}


class Qwen2(Llama):
    name, model_type = "Qwen2", "qwen2"

    def additions(self, model: TheirSettings) -> dict[str, Any]:
        model.require(use_sliding_window=False)
        return {"model.bias": False, "model.query_key_value_bias": True}


class Qwen3(Llama):
    name, model_type = "Qwen3", "qwen3"

    def additions(self, model: TheirSettings) -> dict[str, Any]:
        model.require(use_sliding_window=False, attention_bias=False)
        return {"model.bias": False, "model.qk_norm": True}

    def head_width(self, model: TheirSettings) -> int:
        return model.settings.get("head_dim") or 128


# Each of our modules in a block, and theirs.
_LINEAR = {
    "self_attention/output": "self_attn.o_proj",
    "feed_forward/gate": "mlp.gate_proj",
    "feed_forward/hidden": "mlp.up_proj",
    "feed_forward/output": "mlp.down_proj",
}
_NORMS = {
    "self_residual/norm": "input_layernorm",
    "feed_forward_residual/norm": "post_attention_layernorm",
}
_QK_NORMS = {
    "self_attention/query_norm": "self_attn.q_norm",
    "self_attention/key_norm": "self_attn.k_norm",
}
