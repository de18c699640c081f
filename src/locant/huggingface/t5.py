"""T5 (Raffel et al. 2020), and with a gated feed-forward network T5 1.1 and Flan-T5."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from locant.config.keys import freeze
from locant.config.schema import Config, DataConfig
from locant.data.huggingface_tokeniser import t5_ids
from locant.data.vocabulary import BOS, EOS, PAD, UNKNOWN, Vocabulary
from locant.errors import InputError
from locant.huggingface.checkpoint import Published
from locant.huggingface.family import Family
from locant.huggingface.rotary import options_of
from locant.huggingface.settings import TheirSettings, their_activation
from locant.huggingface.weight_map import Link, Order, Tensors, linear, norm

_TARGETS = {"de": "German", "fr": "French", "ro": "Romanian"}
# Their ids. T5 starts its decoder with its padding, which thus becomes our BOS.
_START, _EOS, _UNKNOWN = range(3)
_INPUT_TABLES = ("source_embedding", "target_embedding")
# For each sublayer: their module, and which of its maps go side by side into each of ours.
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
# Copies of the shared table, and a bias that old checkpoints hold but no version of T5 applies.
_UNUSED = {
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
}


class T5(Family):
    name, model_type, tasks, table = "T5", "t5", ("translation",), "shared.weight"
    template = "$A </s>"

    def our_settings(self, model: TheirSettings) -> dict[str, Any]:
        model.require_class("ForConditionalGeneration", "WithLMHeadModel", "T5Model")
        given = model.settings
        buckets = model.setting("relative_attention_num_buckets")
        distance = given.get("relative_attention_max_distance", 128)
        dropout, tied = given.get("dropout_rate", 0.1), given.get("tie_word_embeddings", True)
        network = given.get("feed_forward_proj", "relu")
        activation = "gelu_new" if network == "gated-gelu" else network.removeprefix("gated-")
        return {
            "model.positions": f"t5(buckets={buckets}, max_distance={distance})",
            "model.encoder_layers": model.setting("num_layers"),
            "model.decoder_layers": given.get("num_decoder_layers") or model.setting("num_layers"),
            "model.d_model": model.setting("d_model"),
            "model.d_ff": model.setting("d_ff"),
            "model.heads": model.setting("num_heads"),
            "model.d_k": model.setting("d_kv"),
            "model.d_v": model.setting("d_kv"),
            **{f"model.{site}dropout": dropout for site in ("", "attention_", "activation_")},
            "model.activation": model.activation(given.get("dense_act_fn", activation)),
            "model.gated_feed_forward": given.get("is_gated_act", network.startswith("gated-")),
            "model.norm": "rms",
            "model.norm_placement": "pre",
            "model.norm_epsilon": given.get("layer_norm_epsilon", 1e-6),
            "model.bias": False,
            "model.tie_embeddings": tied,
            "model.scale_embeddings": False,
            "model.scale_attention": False,
            "model.scale_output": given.get("scale_decoder_outputs", tied),
        }

    def their_settings(self, config: Config, longest: int) -> dict[str, Any]:
        c, scheme = config.model, options_of(config.model.schemes["encoder"], "t5")
        return {
            "architectures": ["T5ForConditionalGeneration"],
            "n_positions": longest,
            "relative_attention_num_buckets": scheme["buckets"],
            "relative_attention_max_distance": scheme["max_distance"],
            "num_layers": c.encoder_layers,
            "num_decoder_layers": c.decoder_layers,
            "d_model": c.d_model,
            "d_ff": c.d_ff,
            "num_heads": c.heads,
            "d_kv": c.key_width,
            "dropout_rate": c.dropout,
            "feed_forward_proj": "gated-" * c.gated_feed_forward + their_activation(c.activation),
            "layer_norm_epsilon": c.norm_epsilon,
            "tie_word_embeddings": c.tie_embeddings,
        }

    def weight_map(self, config: Config, order: Order) -> Iterator[Link]:
        c = config.model
        for name in ["embedding"] if c.tie_embeddings else _INPUT_TABLES:
            yield Link(name, [self.table], order=order)
        if not c.tie_embeddings:
            yield Link("output_embedding", [self.head], order=order)
        for stack, layers in (("encoder", c.encoder_layers), ("decoder", c.decoder_layers)):
            bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
            yield Link(f"{stack}/positions/t5/table", [bias])
            yield from norm(f"{stack}/norm", f"{stack}.final_layer_norm", bias=False)
            sublayers = ["self", *["cross"] * (stack == "decoder"), "feed_forward"]
            for i in range(layers):
                for j, sublayer in enumerate(sublayers):
                    ours, theirs = f"{stack}/block_{i}", f"{stack}.block.{i}.layer.{j}"
                    yield from _sublayer(sublayer, ours, theirs, c.gated_feed_forward)

    def trained_length(self, model: TheirSettings) -> int:
        return model.settings.get("n_positions", 512)

    def vocabulary(self, model: Published) -> tuple[Any, Order]:
        size = model.settings.get("vocab_size") or len(model.tensors().get(self.table, ()))
        return _vocabulary(model, size), t5_ids(size)

    def text_settings(self, model: Published, overrides: Mapping[str, Any]) -> dict[str, Any]:
        if "data.source_prefix" in overrides:
            return {}
        return {"data.source_prefix": task_prefix(freeze(overrides).data)}

    def tidied(self, model: TheirSettings, tensors: Tensors) -> Tensors:
        return {name: x for name, x in tensors.items() if name not in _UNUSED}


def _sublayer(sublayer: str, ours: str, theirs: str, gated: bool) -> Iterator[Link]:
    yield from norm(f"{ours}/{sublayer}_residual/norm", f"{theirs}.layer_norm", bias=False)
    module, maps = _SUBLAYERS[sublayer]
    for name, parts in (maps | _GATED if gated and sublayer == "feed_forward" else maps).items():
        yield from linear(f"{ours}/{name}", *(f"{theirs}.{module}.{x}" for x in parts), bias=False)


def task_prefix(data: DataConfig) -> str:
    if data.source_lang != "en" or data.target_lang not in _TARGETS:
        raise InputError(
            f"T5 learned to translate from en to {', '.join(_TARGETS)}. For another task, set "
            "--config.data.source_prefix."
        )
    return f"translate English to {_TARGETS[data.target_lang]}: "


def _vocabulary(model: Published, size: int) -> Vocabulary:
    """Their pieces under our ids. The rows past them, such as sentinels, spell nothing."""
    path = model.file("spiece.model")
    proto = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    try:
        proto.ParseFromString(path.read_bytes())
    except DecodeError:
        raise InputError(f"{path} is cut or damaged.") from None
    marks = [piece.piece for piece in proto.pieces[:3]]
    if marks != ["<pad>", "</s>", "<unk>"] or len(proto.pieces) >= size:
        raise InputError(f"{path} is not a T5 vocabulary for an embedding of {size} rows.")
    piece = proto.SentencePiece
    pieces = [piece(piece=p.piece, score=p.score, type=p.type) for p in proto.pieces]
    pieces[_START].piece = "<s>"
    pieces += [piece(piece=f"<spare_{i}>", type=piece.CONTROL) for i in range(len(pieces), size)]
    pieces[-1].piece = "<pad>"
    del proto.pieces[:]
    proto.pieces.extend(pieces[i] for i in t5_ids(size))
    spec = proto.trainer_spec
    spec.pad_id, spec.unk_id, spec.bos_id, spec.eos_id = PAD, UNKNOWN, BOS, EOS
    spec.unk_surface = ""  # as the transformers library leaves it out. It is counted all the same
    return Vocabulary(proto.SerializeToString(deterministic=True))


def their_pieces(vocabulary: Vocabulary) -> bytes:
    """The spiece.model that an imported vocabulary came from."""
    proto = sentencepiece_model_pb2.ModelProto.FromString(vocabulary.model)  # type: ignore[attr-defined]
    piece, ours = proto.SentencePiece, np.argsort(t5_ids(len(vocabulary)))[:-1]
    kept = (proto.pieces[i] for i in ours if not proto.pieces[i].piece.startswith("<spare_"))
    pieces = [piece(piece=p.piece, score=p.score, type=p.type) for p in kept]
    pieces[_START].piece = "<pad>"
    del proto.pieces[:]
    proto.pieces.extend(pieces)
    spec = proto.trainer_spec
    spec.pad_id, spec.unk_id, spec.bos_id, spec.eos_id = _START, _UNKNOWN, -1, _EOS
    return proto.SerializeToString(deterministic=True)
