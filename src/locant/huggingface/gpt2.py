"""GPT-2 (Radford et al. 2019), as the transformers library stores it."""

from collections.abc import Iterator
from typing import Any, ClassVar

from locant.config.schema import Config
from locant.data.vocabulary import Tokeniser
from locant.huggingface.checkpoint import Checkpoint, ConfigJson
from locant.huggingface.family import Family, Order, Rule, Tensors, linear, norm, options_of
from locant.huggingface.tokenizer import CheckpointTokenizer

# The modules of a block, and their names in transformers. Conv1D's kernel needs no transpose.
_LINEAR = {
    "self_attention/query_key_value": "attn.c_attn",
    "self_attention/output": "attn.c_proj",
    "feed_forward/hidden": "mlp.c_fc",
    "feed_forward/output": "mlp.c_proj",
}
_NORMS = {"self_residual/norm": "ln_1", "feed_forward_residual/norm": "ln_2"}


class Gpt2(Family):
    name, model_type, table = "GPT-2", "gpt2", "transformer.wte.weight"
    unused = ".attn.bias", ".attn.masked_bias"
    special_tokens: ClassVar = {"eos_token": "<|endoftext|>"}
    aliases: ClassVar = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }
    sizes: ClassVar = {"decoder_layers": "n_layer", "d_model": "n_embd", "heads": "n_head"}
    options: ClassVar = {
        "dropout": ("resid_pdrop", 0.1),
        "attention_dropout": ("attn_pdrop", 0.1),
        "activation": ("activation_function", "gelu_new"),
        "norm_epsilon": ("layer_norm_epsilon", 1e-5),
        "tie_embeddings": ("tie_word_embeddings", True),
        "scale_attention": ("scale_attn_weights", True),
    }

    def to_config(self, model: ConfigJson) -> dict[str, Any]:
        model.require(scale_attn_by_inverse_layer_idx=False)
        model.require_class("LMHeadModel", "GPT2Model")
        limit = self.trained_length(model)
        return self.read_keys(model) | {
            "task": "language_model",
            "data.max_length": limit,
            "model.positions": f"learned(max_length={limit})",
            "model.d_ff": model.settings.get("n_inner") or 4 * model.setting("n_embd"),
        }

    def to_hf_config(self, config: Config, longest: int) -> dict[str, Any]:
        return self.write_keys(config) | {
            "architectures": ["GPT2LMHeadModel"],
            "n_positions": options_of(config.model.positions, "learned")["max_length"],
            "n_inner": config.model.d_ff,
            "embd_pdrop": config.model.dropout,
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Rule]:
        yield from self.embedding_rules(config, order)
        yield Rule("decoder/positions/learned/table", ["transformer.wpe.weight"])
        yield from norm("decoder/norm", "transformer.ln_f", bias=True)
        for i in range(config.model.decoder_layers):
            block, hf = f"decoder/block_{i}", f"transformer.h.{i}"
            for module, part in _LINEAR.items():
                rules = linear(f"{block}/{module}", f"{hf}.{part}", bias=True)
                yield from (rule._replace(transposed=False) for rule in rules)
            for module, part in _NORMS.items():
                yield from norm(f"{block}/{module}", f"{hf}.{part}", bias=True)

    def trained_length(self, model: ConfigJson) -> int:
        return model.setting("n_positions")

    def vocabulary(self, tokenizer: CheckpointTokenizer) -> Tokeniser:
        return tokenizer.decoder_vocabulary(default_eos=self.special_tokens["eos_token"])

    def normalise_state_dict(self, model: Checkpoint, tensors: Tensors) -> Tensors:
        return {
            name if name == self.head else f"transformer.{name.removeprefix('transformer.')}": x
            for name, x in super().normalise_state_dict(model, tensors).items()
        }
