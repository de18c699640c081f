"""Every config key with its default and its valid values. docs/configuration.md explains them."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Literal

from locant.config.values import Bound
from locant.errors import InputError

Count = Annotated[int, Bound("at least 1", lambda n: n >= 1)]
Natural = Annotated[int, Bound("from 0 to 2147483647", lambda n: 0 <= n < 2**31)]
Positive = Annotated[float, Bound("above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Bound("at least 0", lambda x: x >= 0)]
Fraction = Annotated[float, Bound("at least 0 and below 1", lambda x: 0 <= x < 1)]
Share = Annotated[float, Bound("from 0 to 1", lambda x: 0 <= x <= 1)]
Weights = Literal["best", "latest", "average"]
LengthPenalty = Literal["gnmt", "plain"]
PaperMetric = Literal["compound_split_bleu", "tokenised_bleu"]
MetricName = Literal["bleu", "chrf", "exact_match", PaperMetric]
TaskName = Literal[
    "translation", "language_model", "summarisation", "masked_lm", "classification", "images"
]
GlueName = Literal[
    "cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "mnli_mismatched", "qnli", "rte", "wnli"
]
DECODER_ONLY = ("language_model", "summarisation")
ENCODER_ONLY = ("masked_lm", "classification", "images")
# A run of either task in a pair can start from a run of the other.
SHARE_A_MODEL = (set(DECODER_ONLY), {"masked_lm", "classification"})
PAPER_METRICS = {"compound_split_bleu": "compound-split BLEU", "tokenised_bleu": "tokenised BLEU"}


@dataclass(frozen=True)
class DataConfig:
    train: str = ""
    dev: str = ""
    test: str = ""
    source_lang: str = "en"
    target_lang: str = "de"
    vocab_size: Count = 8000
    split_punctuation: bool = True
    max_length: Count = 128
    max_words: Natural = 0
    concatenate: Annotated[int, Bound("0, or at least 2", lambda n: n == 0 or n >= 2)] = 0
    parser: str = ""
    max_ratio: Annotated[float, Bound("0, or at least 1", lambda x: x == 0 or x >= 1)] = 0.0
    drop_duplicates: bool = False
    source_prefix: str = ""
    eval_lengths: str = ""
    extractor: Literal["tfidf", "lead"] = "tfidf"
    summary_length: Count = 48
    glue: Literal["", GlueName] = ""
    regression: bool = False

    def __post_init__(self) -> None:
        if not all(word.isdecimal() and int(word) for word in self._length_words()):
            raise InputError(
                f"data.eval_lengths must be lengths such as 256,512, not {self.eval_lengths!r}."
            )

    def _length_words(self) -> list[str]:
        return self.eval_lengths.replace(",", " ").split()

    @property
    def window_lengths(self) -> list[int]:
        """The training length, and then the others from short to long."""
        return [self.max_length, *sorted(set(map(int, self._length_words())) - {self.max_length})]

    @property
    def is_regression(self) -> bool:
        return self.regression or self.glue == "stsb"


@dataclass(frozen=True)
class ModelConfig:
    positions: str = "sinusoidal"
    encoder_positions: str = ""
    decoder_positions: str = ""
    encoder_layers: Count = 6
    decoder_layers: Count = 6
    d_model: Count = 512
    d_ff: Count = 2048
    heads: Count = 8
    d_k: Natural = 0
    d_v: Natural = 0
    dropout: Fraction = 0.1
    attention_dropout: Fraction = 0.0
    activation_dropout: Fraction = 0.0
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] = "relu"
    norm: Literal["layer", "rms", "none"] = "layer"
    norm_placement: Literal["pre", "post"] = "pre"
    norm_epsilon: Positive = 1e-6
    bias: bool = True
    tie_embeddings: bool = True
    scale_embeddings: bool = True
    scale_attention: bool = True
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    scale_output: bool = False
    rematerialise: bool = False
    attention_kernel: Literal["xla", "cudnn"] = "xla"
    architecture: Literal["transformer", "lstm", "conv", "non_autoregressive"] = "transformer"
    attention_weights: Literal["softmax", "relu"] = "softmax"
    encoder_view: Literal["last", "parallel", "reversed", "first", "learned"] = "last"
    copy_source: bool = False
    residuals: bool = True
    feed_forward: bool = True
    d_lstm: Annotated[int, Bound("even, and at least 0", lambda n: n >= 0 and n % 2 == 0)] = 0
    location_aware: bool = False
    conv_window: Count = 3
    attention_layers: str = ""
    local_block: Count = 256
    compression: Annotated[int, Bound("at least 2", lambda n: n >= 2)] = 3
    embedding_norm: bool = False
    patch_size: Count = 4

    def __post_init__(self) -> None:
        has_heads = self.architecture not in ("lstm", "conv")
        if has_heads and self.d_model % self.heads and not (self.d_k and self.d_v):
            raise InputError(
                f"model.heads ({self.heads}) does not divide model.d_model ({self.d_model}). "
                "Change one of them, or set model.d_k and model.d_v."
            )

    @property
    def key_width(self) -> int:
        return self.d_k or self.d_model // self.heads

    @property
    def value_width(self) -> int:
        return self.d_v or self.d_model // self.heads

    @property
    def lstm_width(self) -> int:
        return self.d_lstm or self.d_model + self.d_model % 2


@dataclass(frozen=True)
class TrainConfig:
    steps: Count = 100_000
    batch_tokens: Count = 4096
    accumulation: Count = 1
    learning_rate: Positive = 7e-4
    warmup_steps: Natural = 4000
    schedule: Literal["inverse_sqrt", "cosine", "linear"] = "inverse_sqrt"
    adam_beta1: Fraction = 0.9
    adam_beta2: Fraction = 0.98
    adam_epsilon: Positive = 1e-9
    clip_norm: NonNegative = 0.0
    label_smoothing: Fraction = 0.1
    eval_every: Count = 1000
    patience: Natural = 0
    log_every: Count = 50
    checkpoint_every: Count = 1000
    average_last: Count = 5
    parallel: Literal["jit", "pmap"] = "jit"
    start_from: str = ""
    guided_attention: NonNegative = 0.0
    guided_width: Positive = 0.2
    scheduled_sampling: Share = 0.0
    scheduled_sampling_steps: Natural = 0
    input_noise: Fraction = 0.0
    input_loss: Share = 1.0
    mask_rate: Annotated[float, Bound("above 0 and below 1", lambda x: 0 < x < 1)] = 0.15


@dataclass(frozen=True)
class DecodeConfig:
    weights: Weights = "best"
    beam: Count = 4
    alpha: NonNegative = 0.6
    length_penalty: LengthPenalty = "gnmt"
    batch_size: Count = 32
    max_source_length: Count = 1024
    max_output_ratio: NonNegative = 2.0
    max_output_extra: Count = 10
    paper_metric: Literal["", PaperMetric] = ""
    sample: bool = False
    temperature: Positive = 1.0
    top_k: Natural = 0
    top_p: Annotated[float, Bound("above 0 and at most 1", lambda x: 0 < x <= 1)] = 1.0
    seed: Natural = 0
    monotonic_window: Natural = 0
    passes: Count = 10


@dataclass(frozen=True)
class Config:
    seed: Natural = 0
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    decode: DecodeConfig = dataclasses.field(default_factory=DecodeConfig)
    task: TaskName = "translation"

    def __post_init__(self) -> None:
        if self.task != "images" and self.train.batch_tokens < self.data.max_length:
            raise InputError(
                f"train.batch_tokens ({self.train.batch_tokens}) cannot hold one row of "
                f"data.max_length ({self.data.max_length}) tokens."
            )

    @property
    def batch_rows(self) -> int:
        return self.train.batch_tokens // self.data.max_length
