"""T5 (Raffel et al. 2020), and with a gated feed-forward network T5 1.1 and Flan-T5."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from locant.config.keys import freeze
from locant.config.schema import Config, DataConfig
from locant.data.huggingface_tokeniser import T5Vocabulary, original_ids, t5_ids
from locant.data.vocabulary import BOS, EOS, PAD, UNKNOWN, Tokeniser, Vocabulary
from locant.errors import InputError
from locant.huggingface.checkpoint import Checkpoint, ConfigJson, hf_activation
from locant.huggingface.family import Family, Order, Rule, Tensors, linear, norm, options_of
from locant.huggingface.tokenizer import CheckpointTokenizer

_TARGETS = {"de": "German", "fr": "French", "ro": "Romanian"}
# T5's ids. It starts its decoder with its padding token, which thus becomes BOS in locant.
_START, _EOS, _UNKNOWN = range(3)
_INPUT_TABLES = ("source_embedding", "target_embedding")
# For each sublayer: its module in transformers, and the linear layers that each of locant's fuses.
_SUBLAYERS = {
    "self": (
        "SelfAttention",
        {"self_attention/query_key_value": ["q", "k", "v"], "self_attention/output": ["o"]},
    ),
    "cross": (
        "EncDecAttention",
        {
            "cross_attention/query": ["q"],
            "cross_attention/key_value": ["k", "v"],
            "cross_attention/output": ["o"],
        },
    ),
    "feed_forward": (
        "DenseReluDense",
        {"feed_forward/hidden": ["wi"], "feed_forward/output": ["wo"]},
    ),
}
_GATED = {"feed_forward/gate": ["wi_0"], "feed_forward/hidden": ["wi_1"]}
_COPIES = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"  # of the shared embedding
# Old checkpoints hold this bias, but no version of T5 applies it.
_UNUSED_BIAS = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


class T5(Family):
    name, model_type, tasks, table = "T5", "t5", ("translation",), "shared.weight"
    template = "$A </s>"
    aliases: ClassVar = {
        "hidden_size": "d_model",
        "num_attention_heads": "num_heads",
        "num_hidden_layers": "num_layers",
        "head_dim": "d_kv",
    }
    sizes: ClassVar = {
        "encoder_layers": "num_layers",
        "d_model": "d_model",
        "d_ff": "d_ff",
        "heads": "num_heads",
    }
    options: ClassVar = {
        "norm_epsilon": ("layer_norm_epsilon", 1e-6),
        "tie_embeddings": ("tie_word_embeddings", True),
    }

    def to_config(self, model: ConfigJson) -> dict[str, Any]:
        model.require_class("ForConditionalGeneration", "WithLMHeadModel", "T5Model")
        given = model.settings
        buckets = model.setting("relative_attention_num_buckets")
        distance = given.get("relative_attention_max_distance", 128)
        dropout, tied = given.get("dropout_rate", 0.1), given.get("tie_word_embeddings", True)
        network = given.get("feed_forward_proj", "relu")
        activation = "gelu_new" if network == "gated-gelu" else network.removeprefix("gated-")
        return self.read_keys(model) | {
            "model.positions": f"t5(buckets={buckets}, max_distance={distance})",
            "model.decoder_layers": given.get("num_decoder_layers") or model.setting("num_layers"),
            "model.d_k": model.setting("d_kv"),
            "model.d_v": model.setting("d_kv"),
            **{f"model.{site}dropout": dropout for site in ("", "attention_", "activation_")},
            "model.activation": model.activation(given.get("dense_act_fn", activation)),
            "model.gated_feed_forward": given.get("is_gated_act", network.startswith("gated-")),
            "model.norm": "rms",
            "model.norm_placement": "pre",
            "model.bias": False,
            "model.scale_attention": False,
            "model.scale_output": given.get("scale_decoder_outputs", tied),
        }

    def to_hf_config(self, config: Config, longest: int) -> dict[str, Any]:
        c, scheme = config.model, options_of(config.model.schemes["encoder"], "t5")
        activation = hf_activation(c.activation)
        return self.write_keys(config) | {
            "architectures": ["T5ForConditionalGeneration"],
            "n_positions": longest,
            "relative_attention_num_buckets": scheme["buckets"],
            "relative_attention_max_distance": scheme["max_distance"],
            "num_decoder_layers": c.decoder_layers,
            "d_kv": c.key_width,
            "dropout_rate": c.dropout,
            "feed_forward_proj": f"gated-{activation}" if c.gated_feed_forward else activation,
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Rule]:
        c = config.model
        for name in ["embedding"] if c.tie_embeddings else _INPUT_TABLES:
            yield Rule(name, [self.table], order=order)
        if not c.tie_embeddings:
            yield Rule("output_embedding", [self.head], order=order)
        for stack, layers in (("encoder", c.encoder_layers), ("decoder", c.decoder_layers)):
            bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
            yield Rule(f"{stack}/positions/t5/table", [bias])
            yield from norm(f"{stack}/norm", f"{stack}.final_layer_norm", bias=False)
            sublayers = [name for name in _SUBLAYERS if name != "cross" or stack == "decoder"]
            for i in range(layers):
                for j, sublayer in enumerate(sublayers):
                    block, hf = f"{stack}/block_{i}", f"{stack}.block.{i}.layer.{j}"
                    yield from _sublayer(sublayer, block, hf, c.gated_feed_forward)

    def trained_length(self, model: ConfigJson) -> int:
        return model.settings.get("n_positions", 512)

    def require_plain_attention(self, model: ConfigJson) -> None:
        model.require(is_causal=None, is_encoder_decoder=True)
        model.require(sliding_window=None, attention_chunk_size=None, layer_types=None)

    def vocabulary(self, tokenizer: CheckpointTokenizer) -> Tokeniser:
        model = tokenizer.checkpoint
        generation = ConfigJson(model.name, model.optional_json("generation_config.json"))
        for keys in (model, generation):
            keys.require(decoder_start_token_id=_START)
        if _EOS not in (model.eos_ids() or [_EOS]):
            raise InputError(f"the eos_token_id of {model.name} lacks </s>, which has the id 1.")
        if "vocab_size" in model.settings:
            return _vocabulary(tokenizer, model.setting("vocab_size"))
        tensors = self.normalise_state_dict(model, model.tensors())
        return _vocabulary(tokenizer, len(tensors.get(self.table, tensors.get(self.head, ()))))

    def text_settings(
        self, tokenizer: CheckpointTokenizer, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        if "data.source_prefix" in overrides:
            return {}
        return {"data.source_prefix": _task_prefix(freeze(overrides).data)}

    def normalise_state_dict(self, model: Checkpoint, tensors: Tensors) -> Tensors:
        kept = {name: x for name, x in tensors.items() if name not in (*_COPIES, _UNUSED_BIAS)}
        for name in tensors.keys() & _COPIES:
            if not np.array_equal(kept.setdefault(self.table, tensors[name]), tensors[name]):
                raise InputError(
                    f"the input embeddings of {model.name} differ, and locant imports only a T5 "
                    "whose encoder and decoder share theirs."
                )
        return kept


def _sublayer(sublayer: str, block: str, hf: str, gated: bool) -> Iterator[Rule]:
    yield from norm(f"{block}/{sublayer}_residual/norm", f"{hf}.layer_norm", bias=False)
    module, maps = _SUBLAYERS[sublayer]
    for name, parts in (maps | _GATED if gated and sublayer == "feed_forward" else maps).items():
        yield from linear(f"{block}/{name}", *(f"{hf}.{module}.{x}" for x in parts), bias=False)


def _task_prefix(data: DataConfig) -> str:
    if data.source_lang != "en" or data.target_lang not in _TARGETS:
        raise InputError(
            f"T5 learned to translate from en to {', '.join(_TARGETS)}. For another task, set "
            "--config.data.source_prefix."
        )
    return f"translate English to {_TARGETS[data.target_lang]}: "


def _vocabulary(tokenizer: CheckpointTokenizer, size: int) -> T5Vocabulary:
    """T5's SentencePiece model with locant's ids, padded to the `size` of the embedding."""
    path = tokenizer.checkpoint.file("spiece.model")
    proto = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    try:
        proto.ParseFromString(path.read_bytes())
    except DecodeError:
        raise InputError(f"{path} is truncated or corrupt.") from None
    special = [piece.piece for piece in proto.pieces[:3]]
    if special != ["<pad>", "</s>", "<unk>"] or len(proto.pieces) >= size:
        raise InputError(f"{path} is not a T5 vocabulary for an embedding of {size} rows.")
    piece, first_added = proto.SentencePiece, len(proto.pieces)
    pieces = [piece(piece=p.piece, score=p.score, type=p.type) for p in proto.pieces]
    pieces += [piece(piece=f"<spare_{i}>", type=piece.CONTROL) for i in range(first_added, size)]
    added = _added_tokens(tokenizer, [p.piece for p in proto.pieces])
    for text, (index, is_special) in added.items():
        if first_added <= index < size:  # encoding chooses neither type, and decoding skips CONTROL
            pieces[index] = piece(piece=text, type=piece.CONTROL if is_special else piece.UNUSED)
    # locant's padding needs an id. If none is unused, it takes that of the last sentinel.
    unused = set(range(first_added, size)) - {index for index, _ in added.values()}
    padding = max(unused, default=first_added)
    pieces[_START].piece, pieces[padding] = "<s>", piece(piece="<pad>", type=piece.CONTROL)
    del proto.pieces[:]
    proto.pieces.extend(pieces[i] for i in t5_ids(size, padding))
    spec = proto.trainer_spec
    spec.pad_id, spec.unk_id, spec.bos_id, spec.eos_id = PAD, UNKNOWN, BOS, EOS
    spec.unk_surface = ""  # transformers leaves <unk> out of decoded text
    split = tokenizer.options.get("split_special_tokens")
    matched = {text: i for text, (i, is_special) in added.items() if not (split and is_special)}
    metadata = tokenizer.metadata("spiece.model", "tokenizer.json")
    return T5Vocabulary.of(proto.SerializeToString(deterministic=True), matched, padding, metadata)


def _added_tokens(tokenizer: CheckpointTokenizer, pieces: list[str]) -> dict[str, tuple[int, bool]]:
    """The tokens that are matched whole in a text: each one's id, and whether it is special."""
    ids = {text: i for i, text in enumerate(pieces)}
    sentinels = [f"<extra_id_{i}>" for i in range(tokenizer.options.get("extra_ids", 100))]
    listed = tokenizer.added_tokens()
    numbered = {token.content: i for i, token in listed if i is not None}
    # Sentinels are numbered down from the last. Other tokens with no id follow them.
    for text in (*reversed(sentinels), *(token.content for _, token in listed)):
        ids.setdefault(text, numbered.get(text, len(ids)))
    added = {text: (ids[text], True) for text in (*pieces[:3], *sentinels)}
    return {token.content: (ids[token.content], token.special) for _, token in listed} | added


def original_pieces(vocabulary: Vocabulary) -> bytes:
    """The spiece.model that a run of format 1 or 2 was imported from."""
    proto = sentencepiece_model_pb2.ModelProto.FromString(vocabulary.model)  # type: ignore[attr-defined]
    piece, order = proto.SentencePiece, np.argsort(original_ids(vocabulary))[:-1]
    kept = (proto.pieces[i] for i in order if not proto.pieces[i].piece.startswith("<spare_"))
    pieces = [piece(piece=p.piece, score=p.score, type=p.type) for p in kept]
    pieces[_START].piece = "<pad>"
    del proto.pieces[:]
    proto.pieces.extend(pieces)
    spec = proto.trainer_spec
    spec.pad_id, spec.unk_id, spec.bos_id, spec.eos_id = _START, _UNKNOWN, -1, _EOS
    return proto.SerializeToString(deterministic=True)
