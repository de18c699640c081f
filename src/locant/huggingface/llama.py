"""The decoders with rotary positions: Llama (Touvron et al. 2023), Qwen2, Qwen3 and GPT-NeoX."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from locant.config.schema import Config
from locant.errors import InputError
from locant.huggingface.checkpoint import ConfigJson
from locant.huggingface.family import Family, Order, Rule, linear, norm, options_of, scheme_text

# Attention's memory grows with the square of a window, so a longer one is left to the user.
_LONGEST_WINDOW = 2048
# The modules of a block, and their names in transformers.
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
_NEOX_LINEAR = {
    "self_attention/output": "attention.dense",
    "feed_forward/hidden": "mlp.dense_h_to_4h",
    "feed_forward/output": "mlp.dense_4h_to_h",
}
_END_OF_TEXT = "<|endoftext|>"
# For each RoPE scaling that has the same name in both, locant's options and transformers' keys.
_SCALING_KEYS = {
    "dynamic": {},
    "llama3": {"low_freq_factor": "low_freq_factor", "high_freq_factor": "high_freq_factor"},
    "yarn": {"fast_turns": "beta_fast", "slow_turns": "beta_slow"},
    "longrope": {"short_factors": "short_factor", "long_factors": "long_factor"},
}
_SCALINGS = ("default", "linear", "proportional", *_SCALING_KEYS)


class Llama(Family):
    name, model_type, table = "Llama", "llama", "model.embed_tokens.weight"
    unused = ("rotary_emb.inv_freq",)
    sizes: ClassVar = {
        "decoder_layers": "num_hidden_layers",
        "d_model": "hidden_size",
        "d_ff": "intermediate_size",
        "heads": "num_attention_heads",
    }
    options: ClassVar = {
        "attention_dropout": ("attention_dropout", 0.0),
        "activation": ("hidden_act", "silu"),
        "norm_epsilon": ("rms_norm_eps", 1e-6),
        "tie_embeddings": ("tie_word_embeddings", False),
    }

    def to_config(self, model: ConfigJson) -> dict[str, Any]:
        model.require_class("ForCausalLM")
        given, keys = model.settings, self.read_keys(model) | self.variant_keys(model)
        base, fraction = given.get("rope_theta", 10000.0), given.get("partial_rotary_factor") or 1
        return keys | {
            "task": "language_model",
            "data.max_length": min(self.trained_length(model), _LONGEST_WINDOW),
            "model.positions": _rotary_scheme(model, base, fraction, may_be_partial=False),
            "model.key_value_heads": given.get("num_key_value_heads") or 0,
            **dict.fromkeys(["model.d_k", "model.d_v"], self.head_width(model)),
            "model.dropout": 0.0,
            "model.gated_feed_forward": True,
            "model.norm": "rms",
        }

    def variant_keys(self, model: ConfigJson) -> dict[str, Any]:
        """The keys in which Llama, Qwen2 and Qwen3 differ."""
        bias = model.settings.get("attention_bias", False)
        if bias != model.settings.get("mlp_bias", False):
            model.require(attention_bias=False, mlp_bias=False)
        return {"model.bias": bias}

    def head_width(self, model: ConfigJson) -> int:
        return model.settings.get("head_dim") or 0

    def to_hf_config(self, config: Config, longest: int) -> dict[str, Any]:
        c = config.model
        biases = dict.fromkeys(["attention_bias", "mlp_bias"], c.bias)
        return self.write_keys(config) | {
            "architectures": [f"{self.name}ForCausalLM"],
            **_rope_settings(c.positions, longest),
            **(biases if self.model_type == "llama" else {}),
            "num_key_value_heads": c.shared_heads,
            "head_dim": c.key_width,
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Rule]:
        c = config.model
        yield from self.embedding_rules(config, order)
        yield from norm("decoder/norm", "model.norm", bias=False)
        sizes = [heads * c.key_width for heads in (c.heads, c.shared_heads, c.shared_heads)]
        for i in range(c.decoder_layers):
            block, hf = f"decoder/block_{i}", f"model.layers.{i}"
            yield from linear(
                f"{block}/self_attention/query_key_value",
                *(f"{hf}.self_attn.{x}_proj" for x in "qkv"),
                bias=c.bias or c.query_key_value_bias,
                sizes=sizes,
            )
            for module, part in _LINEAR.items():
                yield from linear(f"{block}/{module}", f"{hf}.{part}", bias=c.bias)
            for module, part in (_NORMS | (_QK_NORMS if c.qk_norm else {})).items():
                yield from norm(f"{block}/{module}", f"{hf}.{part}", bias=False)


class Qwen2(Llama):
    name, model_type = "Qwen2", "qwen2"
    special_tokens: ClassVar = dict.fromkeys(["unk_token", "eos_token", "pad_token"], _END_OF_TEXT)

    def has_sliding_window(self, model: ConfigJson) -> bool:
        return False  # Qwen ignores `sliding_window` unless `use_sliding_window` is set

    def variant_keys(self, model: ConfigJson) -> dict[str, Any]:
        model.require(use_sliding_window=False)
        return {"model.bias": False, "model.query_key_value_bias": True}


class Qwen3(Qwen2):
    name, model_type = "Qwen3", "qwen3"

    def variant_keys(self, model: ConfigJson) -> dict[str, Any]:
        model.require(use_sliding_window=False, attention_bias=False)
        return {"model.bias": False, "model.qk_norm": True}

    def head_width(self, model: ConfigJson) -> int:
        return model.settings.get("head_dim") or 128


class NeoX(Family):
    """GPT-NeoX (Black et al. 2022), the family of Pythia."""

    name, model_type = "GPT-NeoX", "gpt_neox"
    table, head = "gpt_neox.embed_in.weight", "embed_out.weight"
    unused = ".attention.bias", ".attention.masked_bias", "rotary_emb.inv_freq"
    special_tokens: ClassVar = {"eos_token": _END_OF_TEXT, "pad_token": "<|padding|>"}
    sizes: ClassVar = Llama.sizes
    options: ClassVar = Llama.options | {
        "dropout": ("hidden_dropout", 0.0),
        "activation": ("hidden_act", "gelu"),
        "parallel_residual": ("use_parallel_residual", True),
        "norm_epsilon": ("layer_norm_eps", 1e-5),
    }

    def to_config(self, model: ConfigJson) -> dict[str, Any]:
        model.require_class("ForCausalLM")
        head_width = model.setting("hidden_size") // (model.setting("num_attention_heads") or 1)
        model.require(attention_bias=True, head_dim=head_width)
        given = model.settings
        base, fraction = given.get("rotary_emb_base", 10000.0), given.get("rotary_pct", 0.25)
        return self.read_keys(model) | {
            "task": "language_model",
            "data.max_length": min(self.trained_length(model), _LONGEST_WINDOW),
            "model.positions": _rotary_scheme(model, base, fraction, may_be_partial=True),
        }

    def to_hf_config(self, config: Config, longest: int) -> dict[str, Any]:
        rope = _rope_settings(config.model.positions, longest)
        return self.write_keys(config) | {
            "architectures": ["GPTNeoXForCausalLM"],
            "rotary_emb_base": rope.pop("rope_theta"),
            "rotary_pct": rope.pop("partial_rotary_factor"),
            **rope,
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Rule]:
        c = config.model
        yield from self.embedding_rules(config, order)
        yield from norm("decoder/norm", "gpt_neox.final_layer_norm", bias=True)
        # NeoX stores each head's query, key and value together. locant has all the queries first.
        by_part = np.arange(3 * c.d_model).reshape(c.heads, 3, -1).swapaxes(0, 1).ravel()
        for i in range(c.decoder_layers):
            block, hf = f"decoder/block_{i}", f"gpt_neox.layers.{i}"
            fused = f"{block}/self_attention/query_key_value", f"{hf}.attention.query_key_value"
            yield from linear(*fused, bias=True, order=by_part)
            for module, part in _NEOX_LINEAR.items():
                yield from linear(f"{block}/{module}", f"{hf}.{part}", bias=True)
            for module, part in _NORMS.items():
                yield from norm(f"{block}/{module}", f"{hf}.{part}", bias=True)


def _rotary_scheme(model: ConfigJson, base: float, fraction: float, may_be_partial: bool) -> str:
    """The position scheme. `base` and `fraction` are top-level keys of an older config.json."""
    rope = model.settings.get("rope_scaling") or model.settings.get("rope_parameters") or {}
    if not isinstance(rope, dict) or any(isinstance(value, dict) for value in rope.values()):
        raise InputError(f"{model.name} does not give one set of rotary parameters for all layers.")
    rope = {key: value for key, value in rope.items() if value is not None}
    if (kind := rope.get("rope_type", rope.get("type", "default"))) not in _SCALINGS:
        raise InputError(
            f"{model.name} has the rotary scaling {kind}. locant imports {', '.join(_SCALINGS)}."
        )
    fraction = rope.get("partial_rotary_factor", fraction)
    options = {"base": rope.get("rope_theta", base), "layout": "split", "fraction": fraction}
    if kind == "proportional":
        options |= {"proportional": fraction != 1, "factor": rope.get("factor", 1)}
    elif fraction != 1 and not may_be_partial:
        raise InputError(f"{model.name} has a partial_rotary_factor, which its family ignores.")
    elif kind != "default":
        options |= _scaling(model, kind, rope)
    return scheme_text("rotary", options)


def _scaling(model: ConfigJson, kind: str, rope: dict[str, Any]) -> dict[str, Any]:
    longest, key = model.setting("max_position_embeddings"), "original_max_position_embeddings"
    trained = longest if kind == "dynamic" else model.settings.get(key) or rope.get(key, longest)
    if "factor" not in rope and kind not in ("yarn", "longrope"):
        raise InputError(f"{model.name} has the rotary scaling {kind}, and gives it no factor.")
    factor = rope.get("factor", longest / trained)
    if kind == "linear":
        return {"factor": factor}
    options = {"scaling": kind, "factor": factor, "trained_length": trained}
    options |= {name: rope[key] for name, key in _SCALING_KEYS[kind].items() if rope.get(key)}
    if kind == "yarn":
        options["ramp"] = "pairs" if rope.get("truncate", True) else "unrounded"
        if rope.get("mscale") and rope.get("mscale_all_dim"):
            over, under = (
                0.1 * rope[x] * math.log(factor) + 1 for x in ("mscale", "mscale_all_dim")
            )
            options["attention_factor"] = over / under
    if kind in ("yarn", "longrope") and "attention_factor" in rope:
        options["attention_factor"] = rope["attention_factor"]
        options["factor"] = factor if kind == "yarn" else 1  # LongRoPE's factor only sets this
    return options


def _rope_settings(scheme: str, longest: int) -> dict[str, Any]:
    """The keys of config.json, in the form that transformers 4 and 5 both read."""
    options = options_of(scheme, "rotary")
    kind, trained = options["scaling"], options["trained_length"]
    if kind in _SCALING_KEYS:
        rope = {key: options[name] for name, key in _SCALING_KEYS[kind].items()}
        if kind == "dynamic":
            longest = trained
        elif kind != "llama3" or longest <= trained:  # Llama 3's factor is not the lengths' ratio
            longest = round(trained * options["factor"])
        rope |= {} if kind == "dynamic" else {"original_max_position_embeddings": trained}
    else:
        rope, kind = {}, "proportional" if options["proportional"] else "linear"
    if kind == "longrope":
        rope["short_factor"] = rope["short_factor"] or [1.0] * len(rope["long_factor"])
    if options["ramp"] == "unrounded":
        rope["truncate"] = False
    if options["attention_factor"]:
        rope["attention_factor"] = options["attention_factor"]
    rope |= {"rope_type": kind, "factor": float(options["factor"])}
    return {
        "max_position_embeddings": longest,
        "rope_theta": float(options["base"]),
        "partial_rotary_factor": float(options["fraction"]),
        "rope_scaling": None if kind == "linear" and options["factor"] == 1 else rope,
    }
