"""GPT-2 (Radford et al. 2019), as the transformers library stores it."""

from collections.abc import Iterator
from typing import Any, ClassVar

from locant.config.schema import Config
from locant.data.vocabulary import Tokeniser
from locant.huggingface.checkpoint import Checkpoint, ConfigJson, their_activation
from locant.huggingface.family import Family, Link, Order, Tensors, linear, norm, options_of
from locant.huggingface.tokenizer import CheckpointTokenizer

# Each of our modules in a block, and theirs. Both store a kernel as [inputs, outputs].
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

    def our_settings(self, model: ConfigJson) -> dict[str, Any]:
        model.require(scale_attn_by_inverse_layer_idx=False)
        model.require_class("LMHeadModel", "GPT2Model")
        given, width, limit = model.settings, model.setting("n_embd"), self.trained_length(model)
        return {
            "task": "language_model",
            "data.max_length": limit,
            "model.positions": f"learned(max_length={limit})",
            "model.decoder_layers": model.setting("n_layer"),
            "model.d_model": width,
            "model.d_ff": given.get("n_inner") or 4 * width,
            "model.heads": model.setting("n_head"),
            "model.dropout": given.get("resid_pdrop", 0.1),
            "model.attention_dropout": given.get("attn_pdrop", 0.1),
            "model.activation": model.activation(given.get("activation_function", "gelu_new")),
            "model.norm_epsilon": given.get("layer_norm_epsilon", 1e-5),
            "model.tie_embeddings": given.get("tie_word_embeddings", True),
            "model.scale_embeddings": False,
            "model.scale_attention": given.get("scale_attn_weights", True),
        }

    def their_settings(self, config: Config, longest: int) -> dict[str, Any]:
        c = config.model
        return {
            "architectures": ["GPT2LMHeadModel"],
            "n_positions": options_of(c.positions, "learned")["max_length"],
            "n_layer": c.decoder_layers,
            "n_embd": c.d_model,
            "n_inner": c.d_ff,
            "n_head": c.heads,
            "embd_pdrop": c.dropout,
            "resid_pdrop": c.dropout,
            "attn_pdrop": c.attention_dropout,
            "activation_function": their_activation(c.activation),
            "layer_norm_epsilon": c.norm_epsilon,
            "tie_word_embeddings": c.tie_embeddings,
            "scale_attn_weights": c.scale_attention,
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Link]:
        yield from self.embedding_links(config, order)
        yield Link("decoder/positions/learned/table", ["transformer.wpe.weight"])
        yield from norm("decoder/norm", "transformer.ln_f", bias=True)
        for i in range(config.model.decoder_layers):
            ours, theirs = f"decoder/block_{i}", f"transformer.h.{i}"
            for module, part in _LINEAR.items():
                links = linear(f"{ours}/{module}", f"{theirs}.{part}", bias=True)
                yield from (link._replace(transposed=False) for link in links)
            for module, part in _NORMS.items():
                yield from norm(f"{ours}/{module}", f"{theirs}.{part}", bias=True)

    def trained_length(self, model: ConfigJson) -> int:
        return model.setting("n_positions")

    def vocabulary(self, tokenizer: CheckpointTokenizer) -> Tokeniser:
        return tokenizer.decoder_vocabulary(default_eos=self.special_tokens["eos_token"])

    def normalise_state_dict(self, model: Checkpoint, tensors: Tensors) -> Tensors:
        return {
            name if name == self.head else f"transformer.{name.removeprefix('transformer.')}": x
            for name, x in super().normalise_state_dict(model, tensors).items()
        }
