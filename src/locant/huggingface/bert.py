"""BERT (Devlin et al. 2019), with its head for masked tokens or fine-tuned to classify."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from locant.config.schema import Config
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.huggingface.checkpoint import Checkpoint, ConfigJson
from locant.huggingface.family import Family, Order, Rule, Tensors, linear, norm, options_of
from locant.huggingface.tokenizer import CheckpointTokenizer
from locant.tasks.registry import describe

# The modules of a block, and their names in transformers.
_LINEAR = {
    "self_attention/query_key_value": [f"attention.self.{x}" for x in ("query", "key", "value")],
    "self_attention/output": ["attention.output.dense"],
    "feed_forward/hidden": ["intermediate.dense"],
    "feed_forward/output": ["output.dense"],
}
_NORMS = {
    "self_residual/norm": "attention.output.LayerNorm",
    "feed_forward_residual/norm": "output.LayerNorm",
}
_HEAD, _CLASSIFIER = "cls.predictions", "BertForSequenceClassification"
# The next-sentence head, a buffer, and a second copy of the output's bias.
_UNUSED = ("cls.seq_relationship.", "bert.embeddings.position_ids", f"{_HEAD}.decoder.bias")


class Bert(Family):
    name, model_type, tasks = "BERT", "bert", ("masked_lm", "classification")
    table, head = "bert.embeddings.word_embeddings.weight", f"{_HEAD}.decoder.weight"
    template = "<s> $A </s>"
    special_tokens: ClassVar = {
        f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")
    }
    sizes: ClassVar = {
        "encoder_layers": "num_hidden_layers",
        "d_model": "hidden_size",
        "d_ff": "intermediate_size",
        "heads": "num_attention_heads",
    }
    options: ClassVar = {
        "dropout": ("hidden_dropout_prob", 0.1),
        "attention_dropout": ("attention_probs_dropout_prob", 0.1),
        "activation": ("hidden_act", "gelu"),
        "norm_epsilon": ("layer_norm_eps", 1e-12),
    }

    def to_config(self, model: ConfigJson) -> dict[str, Any]:
        model.require(position_embedding_type="absolute", type_vocab_size=2)
        model.require_class("ForMaskedLM", "ForPreTraining", "ForSequenceClassification")
        given, limit, labels = model.settings, self.trained_length(model), self.labels(model)
        return self.read_keys(model) | {
            "task": "masked_lm" if labels is None else "classification",
            "data.regression": labels == [],
            "data.max_length": min(128, limit) if labels is None else limit,
            "model.positions": f"learned(max_length={limit})",
            "model.norm_placement": "post",
            "model.embedding_norm": True,
            "model.tie_embeddings": labels is not None or given.get("tie_word_embeddings", True),
            "train.learning_rate": 2e-5,
        }

    def to_hf_config(self, config: Config, longest: int) -> dict[str, Any]:
        return self.write_keys(config) | {
            "architectures": [_CLASSIFIER if _classifies(config) else "BertForMaskedLM"],
            "max_position_embeddings": options_of(config.model.positions, "learned")["max_length"],
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Rule]:
        yield Rule("embedding", [self.table], order=order)
        yield Rule("types", ["bert.embeddings.token_type_embeddings.weight"])
        yield Rule(
            "encoder/positions/learned/table", ["bert.embeddings.position_embeddings.weight"]
        )
        yield from norm("encoder/embedding_norm", "bert.embeddings.LayerNorm", bias=True)
        for i in range(config.model.encoder_layers):
            block, hf = f"encoder/block_{i}", f"bert.encoder.layer.{i}"
            for module, parts in _LINEAR.items():
                yield from linear(f"{block}/{module}", *(f"{hf}.{x}" for x in parts), bias=True)
            for module, part in _NORMS.items():
                yield from norm(f"{block}/{module}", f"{hf}.{part}", bias=True)
        pooler = linear("pooler", "bert.pooler.dense", bias=True)
        if _classifies(config):
            yield from (*pooler, *linear("label_head", "classifier", bias=True))
            return
        # The pooler is of no use for masked tokens, and is kept for fine-tuning.
        yield from (rule._replace(optional=True) for rule in pooler)
        yield from linear("token_head", f"{_HEAD}.transform.dense", bias=True)
        yield from norm("token_norm", f"{_HEAD}.transform.LayerNorm", bias=True)
        yield Rule("output_bias", [f"{_HEAD}.bias"], order=order)
        if not config.model.tie_embeddings:
            yield Rule("output_embedding", [self.head], order=order)

    def require_plain_attention(self, model: ConfigJson) -> None:
        model.require(is_causal=False, is_decoder=False, add_cross_attention=False)

    def vocabulary(self, tokenizer: CheckpointTokenizer) -> Tokeniser:
        has = tokenizer.has_special_token
        if has("<s>") and not has("[CLS]") and not has("<mask>"):  # locant built and exported it
            return tokenizer.encoder_vocabulary("<s>", "</s>", "<unk>", "<pad>")
        return tokenizer.encoder_vocabulary("[CLS]", "[SEP]", "[MASK]", "[PAD]")

    def text_settings(
        self, tokenizer: CheckpointTokenizer, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {}

    def labels(self, model: ConfigJson) -> list[str] | None:
        if _CLASSIFIER not in (model.settings.get("architectures") or ()):
            return None
        names = _label_names(model)
        kind = "regression" if len(names) == 1 else "single_label_classification"
        if model.settings.get("problem_type") is not None:
            model.require(problem_type=kind)
        return [] if len(names) == 1 else names

    def normalise_state_dict(self, model: Checkpoint, tensors: Tensors) -> Tensors:
        named = {_current_name(name): x for name, x in tensors.items()}
        if f"{_HEAD}.decoder.bias" in named:  # the same bias, which a checkpoint may store once
            named.setdefault(f"{_HEAD}.bias", named[f"{_HEAD}.decoder.bias"])
        if self.labels(model) is None and f"{_HEAD}.bias" not in named:
            raise InputError(
                f"{model.name} has no head for masked tokens, and is not a {_CLASSIFIER}."
            )
        for name in named.keys() & {"classifier.weight", "classifier.bias"}:
            if named[name].shape[:1] != (len(names := _label_names(model)),):
                raise InputError(f"{name} of {model.name} does not fit its {len(names)} labels.")
        return {name: x for name, x in named.items() if not name.startswith(_UNUSED)}


def _classifies(config: Config) -> bool:
    return describe(config).has("labelled_text")


def _label_names(model: ConfigJson) -> list[str]:
    """The label of each output. A default name, such as LABEL_1, becomes its number."""
    numbers = [str(i) for i in range(model.settings.get("num_labels", 2))]
    given = model.settings.get("id2label") or dict(zip(numbers, numbers, strict=True))
    if given.keys() != set(map(str, range(len(given)))) or len(set(given.values())) < len(given):
        raise InputError(
            f"the id2label of {model.name} does not give each output a different name."
        )
    return [re.sub(r"^LABEL_(?=\d+$)", "", str(given[str(i)])) for i in range(len(given))]


def _current_name(name: str) -> str:
    name = f"bert.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name
    return name.replace(".gamma", ".weight").replace(".beta", ".bias")
