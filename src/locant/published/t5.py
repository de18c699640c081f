"""T5 (Raffel et al. 2020), as the transformers library stores it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from locant.config.keys import freeze
from locant.config.schema import DataConfig
from locant.data.vocabulary import BOS, EOS, PAD, UNKNOWN, Vocabulary
from locant.errors import InputError
from locant.published.checkpoint import Imported, Published, Tensors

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
# Copies of the shared table, and a bias that old checkpoints hold but no version of T5 applies.
_UNUSED = {
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
}


def read(model: Published, overrides: Mapping[str, Any]) -> Imported:
    tensors = model.tensors()
    config = settings(model, tensors)
    if "data.source_prefix" not in overrides:
        config["data.source_prefix"] = task_prefix(freeze(overrides).data)
    pieces = vocabulary(model, config["data.vocab_size"])
    longest = model.settings.get("n_positions", 512)
    return Imported(config, pieces, weights(model, tensors, config), longest)


def settings(model: Published, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    given = model.settings
    if (activation := given.get("feed_forward_proj", "relu")) != "relu":
        raise InputError(
            f"{model.name} has a {activation} feed-forward network, as T5 1.1 and Flan-T5 do. "
            "locant imports the original T5, with relu."
        )
    buckets = model.setting("relative_attention_num_buckets")
    distance = given.get("relative_attention_max_distance", 128)
    shared = Tensors(model, dict(tensors)).take("shared.weight")
    dropout = given.get("dropout_rate", 0.1)
    tied = given.get("tie_word_embeddings", True)
    return {
        "data.vocab_size": len(shared),
        "model.positions": f"t5(buckets={buckets}, max_distance={distance})",
        "model.encoder_layers": model.setting("num_layers"),
        "model.decoder_layers": given.get("num_decoder_layers") or model.setting("num_layers"),
        "model.d_model": model.setting("d_model"),
        "model.d_ff": model.setting("d_ff"),
        "model.heads": model.setting("num_heads"),
        "model.d_k": model.setting("d_kv"),
        "model.d_v": model.setting("d_kv"),
        **{f"model.{site}dropout": dropout for site in ("", "attention_", "activation_")},
        "model.activation": "relu",
        "model.norm": "rms",
        "model.norm_placement": "pre",
        "model.norm_epsilon": given.get("layer_norm_epsilon", 1e-6),
        "model.bias": False,
        "model.tie_embeddings": np.array_equal(shared, tensors.get("lm_head.weight", shared)),
        "model.scale_embeddings": False,
        "model.scale_attention": False,
        "model.scale_output": given.get("scale_decoder_outputs", tied),
    }


def task_prefix(data: DataConfig) -> str:
    if data.source_lang != "en" or data.target_lang not in _TARGETS:
        raise InputError(
            f"T5 learned to translate from en to {', '.join(_TARGETS)}. For another task, set "
            "--config.data.source_prefix."
        )
    return f"translate English to {_TARGETS[data.target_lang]}: "


def their_ids(size: int) -> np.ndarray:
    """For each of our ids, theirs. Our padding takes their last row, which spells nothing."""
    marks = {PAD: size - 1, UNKNOWN: _UNKNOWN, BOS: _START, EOS: _EOS}
    return np.array([*(marks[mark] for mark in sorted(marks)), *range(3, size - 1)])


def vocabulary(model: Published, size: int) -> Vocabulary:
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
    proto.pieces.extend(pieces[i] for i in their_ids(size))
    spec = proto.trainer_spec
    spec.pad_id, spec.unk_id, spec.bos_id, spec.eos_id = PAD, UNKNOWN, BOS, EOS
    spec.unk_surface = ""  # as the transformers library leaves it out. It is counted all the same
    return Vocabulary(proto.SerializeToString(deterministic=True))


def weights(
    model: Published, tensors: dict[str, np.ndarray], config: dict[str, Any]
) -> dict[str, np.ndarray]:
    """The weights by our names. Refuses a checkpoint with a tensor that finds no place."""
    tied = config["model.tie_embeddings"]
    unused = _UNUSED | {"lm_head.weight"} if tied else _UNUSED
    left = Tensors(model, {name: x for name, x in tensors.items() if name not in unused})

    def take(name: str) -> np.ndarray:
        return left.take(f"{name}.weight")

    def kernel(module: str, *parts: str) -> np.ndarray:
        """torch keeps a linear map as [outputs, inputs]."""
        return np.concatenate([take(f"{module}.{part}") for part in parts]).T

    order = their_ids(config["data.vocab_size"])
    table = take("shared")[order]
    ours = dict.fromkeys(["embedding"] if tied else _INPUT_TABLES, table)
    if not tied:
        ours["output_embedding"] = take("lm_head")[order]
    for stack in ("encoder", "decoder"):
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        ours[f"{stack}/positions/t5/table"] = take(bias)
        ours[f"{stack}/norm/scale"] = take(f"{stack}.final_layer_norm")
        sublayers = ["self", *["cross"] * (stack == "decoder"), "feed_forward"]
        for i in range(config[f"model.{stack}_layers"]):
            for j, sublayer in enumerate(sublayers):
                block, theirs = f"{stack}/block_{i}", f"{stack}.block.{i}.layer.{j}"
                ours[f"{block}/{sublayer}_residual/norm/scale"] = take(f"{theirs}.layer_norm")
                module, maps = _SUBLAYERS[sublayer]
                for name, parts in maps.items():
                    ours[f"{block}/{name}/kernel"] = kernel(f"{theirs}.{module}", *parts)
    left.require_all_taken("T5")
    return ours
