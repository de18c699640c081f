"""Settings that are valid one by one, and together cannot work or do nothing."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from locant.config.schema import DECODER_ONLY, ENCODER_ONLY, SHARE_A_MODEL, Config
from locant.errors import InputError

_WITH_BLOCKS = ("transformer", "non_autoregressive")
_LEFT_TO_RIGHT = ("transformer", "lstm", "conv")
# The architectures that read each key. In any other, a changed value would do nothing.
_READ_BY = {
    "model.attention_weights": _WITH_BLOCKS,
    "model.encoder_view": _WITH_BLOCKS,
    "model.feed_forward": _WITH_BLOCKS,
    "model.attention_kernel": _WITH_BLOCKS,
    "model.rematerialise": _WITH_BLOCKS,
    "model.attention_dropout": _WITH_BLOCKS,
    "model.activation": _WITH_BLOCKS,
    "model.activation_dropout": _WITH_BLOCKS,
    "model.embedding_norm": _WITH_BLOCKS,
    "model.d_k": _WITH_BLOCKS,
    "model.d_v": _WITH_BLOCKS,
    "model.residuals": (*_WITH_BLOCKS, "conv"),
    "model.d_lstm": ("lstm",),
    "model.location_aware": ("lstm",),
    "model.conv_window": ("conv",),
    "model.copy_source": _LEFT_TO_RIGHT,
    "train.guided_attention": _LEFT_TO_RIGHT,
    "train.scheduled_sampling": _LEFT_TO_RIGHT,
    "train.input_noise": _LEFT_TO_RIGHT,
    "decode.sample": _LEFT_TO_RIGHT,
    "decode.monotonic_window": _LEFT_TO_RIGHT,
    "decode.passes": ("non_autoregressive",),
}
_TRANSLATION_KEYS = (
    *(f"data.{key}" for key in ("max_words", "concatenate", "parser", "max_ratio")),
    *(f"data.{key}" for key in ("drop_duplicates", "source_prefix")),
    *(f"model.{key}" for key in ("encoder_positions", "decoder_positions", "architecture")),
    *(f"model.{key}" for key in ("encoder_view", "copy_source")),
    *(f"train.{key}" for key in ("guided_attention", "scheduled_sampling", "input_noise")),
    *(f"decode.{key}" for key in ("paper_metric", "monotonic_window", "passes")),
    *(f"decode.max_{key}" for key in ("source_length", "output_ratio", "output_extra")),
)
# Likewise, the tasks that read each key.
_TASKS_OF = dict.fromkeys(_TRANSLATION_KEYS, tuple[str, ...](["translation"])) | {
    "data.eval_lengths": ("language_model",),
    "data.extractor": ("summarisation",),
    "data.summary_length": ("summarisation",),
    "train.input_loss": ("summarisation",),
    "train.mask_rate": ("masked_lm",),
    "data.glue": ("classification",),
    "data.regression": ("classification",),
    "model.patch_size": ("images",),
    "model.attention_layers": DECODER_ONLY,
    "model.local_block": DECODER_ONLY,
    "model.compression": DECODER_ONLY,
    "decode.sample": ("translation", *DECODER_ONLY),
}
_OF_TOKEN_OUTPUTS = "model.tie_embeddings", "model.scale_output"
_OF_TEXT = "data.vocab_size", "data.max_length", "data.split_punctuation", "model.scale_embeddings"
_RELU_CLASHES = {
    "model.copy_source": "a pointer needs weights that sum to 1",
    "train.guided_attention": "the penalty would only shrink the weights to 0",
    "model.attention_kernel": "the fused kernel has its softmax built in",
    "decode.monotonic_window": "the weights would be divided by fewer keys than in training",
}


def refuse_clashes(config: Config) -> None:
    for clash in _clashes(config):
        raise InputError(clash)


def idle_keys(config: Config) -> set[str]:
    """Keys that do nothing here. They are not refused, since a recipe or another arm sets them."""
    model, train, decode = config.model, config.train, config.decode
    penalty = ("decode.alpha", "decode.length_penalty")
    conditions = [
        (model.architecture not in _WITH_BLOCKS, ("model.d_ff", "model.heads")),
        (model.architecture == "lstm" or model.norm == "none", ("model.norm_placement",)),
        (not model.feed_forward, ("model.d_ff", "model.activation", "model.activation_dropout")),
        (not train.guided_attention, ("train.guided_width",)),
        (not train.scheduled_sampling, ("train.scheduled_sampling_steps",)),
        (model.architecture not in _LEFT_TO_RIGHT or decode.beam == 1, penalty),
        (decode.sample or config.task in ENCODER_ONLY, ("decode.beam", *penalty)),
        (config.task in DECODER_ONLY, ("model.encoder_layers",)),
        (config.task in ENCODER_ONLY, ("model.decoder_layers", "decode.batch_size")),
        (config.task in ("classification", "images"), _OF_TOKEN_OUTPUTS),
        (config.task == "images", _OF_TEXT),
        (config.data.is_regression, ("train.label_smoothing",)),
        ("L" not in model.attention_layers, ("model.local_block",)),
        ("M" not in model.attention_layers, ("model.compression",)),
    ]
    return {key for holds, keys in conditions if holds for key in keys}


def foreign_keys(config: Config) -> dict[str, str]:
    """The keys that are set and belong to another task, each with what to tell the user."""
    return {
        key: f"{key}={_value(config, key)} needs task={' or '.join(tasks)}: "
        f"{config.task} has no use for it."
        for key, tasks in _TASKS_OF.items()
        if config.task not in tasks and _value(config, key) != _value(Config(), key)
    }


def _clashes(config: Config) -> Iterator[str]:
    model = config.model

    def is_set(key: str) -> bool:
        return _value(config, key) != _value(Config(), key)

    for key, complaint in foreign_keys(config).items():
        # A config from another run's folder brings that task's settings along.
        if not (config.train.start_from and {*_TASKS_OF[key], config.task} in SHARE_A_MODEL):
            yield complaint
    yield from _task_clashes(config)
    for key, readers in _READ_BY.items():
        if is_set(key) and model.architecture not in readers:
            yield (
                f"{key}={_value(config, key)} needs model.architecture={' or '.join(readers)}: "
                f"{model.architecture} has no such part."
            )
    for key, why in _RELU_CLASHES.items():
        if is_set(key) and model.attention_weights == "relu":
            yield f"{key} cannot go with model.attention_weights=relu: {why}."
    if model.encoder_view in ("parallel", "reversed") and (
        model.encoder_layers != model.decoder_layers
    ):
        yield (
            f"model.encoder_view={model.encoder_view} pairs each decoder layer with an encoder "
            f"layer, but there are {model.decoder_layers} and {model.encoder_layers}."
        )
    for key in ("decode.temperature", "decode.top_k", "decode.top_p", "decode.seed"):
        if is_set(key) and not config.decode.sample:
            yield f"{key} shapes samples, so it needs decode.sample (--sample)."


def _task_clashes(config: Config) -> Iterator[str]:
    data, letters, layers = config.data, config.model.attention_layers, config.model.decoder_layers
    if letters and (letters.strip("FLM") or len(letters) != layers):
        yield (
            f"model.attention_layers needs a letter for each of the {layers} model.decoder_layers, "
            f"not {letters!r}: F is full, L is local and M is memory-compressed."
        )
    if config.task == "summarisation" and data.summary_length + 2 > data.max_length:
        yield (
            f"data.summary_length ({data.summary_length}) leaves the extract no room in "
            f"data.max_length ({data.max_length})."
        )
    if config.task in ("masked_lm", "classification") and data.max_length < 5:
        yield "data.max_length must be at least 5, to hold the marks around a text."
    if data.regression and data.glue not in ("", "stsb"):
        yield f"data.regression cannot go with data.glue={data.glue}, whose answers are labels."


def _value(config: Config, key: str) -> Any:
    return reduce(getattr, key.split("."), config)
