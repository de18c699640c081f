"""The `model` keys."""

import functools
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from locant.config.schema.declaration import (
    MAX_LENGTH,
    Clash,
    Count,
    Fraction,
    Layers,
    Length,
    Natural,
    NonNegative,
    Positive,
    key,
)
from locant.config.values import Bound, Limit, checked
from locant.errors import InputError

WITH_BLOCKS = ("transformer", "non_autoregressive")
LEFT_TO_RIGHT = ("transformer", "lstm", "conv")

_MAX_WIDTH = Limit(2**16)
_EVEN = Bound("even, and at least 0", lambda n: n >= 0 and n % 2 == 0)

# Declares a key that cannot change for trained weights. A scheme's keys are not among them, since
# whether a scheme fits depends on the weights that it needs.
bound = functools.partial(key, bound_to_weights=True)


def needs_softmax(why: str) -> Clash:
    return Clash(
        lambda config: config.model.attention_weights == "relu",
        f"cannot go with model.attention_weights=relu: {why}",
    )


_COMPRESSED = Clash(
    lambda config: "M" in config.model.attention_layers,
    "cannot go with an M layer of model.attention_layers, which makes its keys in its own way",
)


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The `model` keys. A value out of range is refused."""

    # Positions
    positions: str = key("sinusoidal", "The position scheme")
    encoder_positions: str = key("", "Overrides the encoder's scheme", needs="encoder_decoder")
    decoder_positions: str = key("", "Overrides the decoder's scheme", needs="encoder_decoder")
    cross_positions: str = key(
        "none", "The scheme in cross-attention", needs="encoder_decoder", architectures=WITH_BLOCKS
    )

    # Architecture and sizes
    architecture: Literal["transformer", "lstm", "conv", "non_autoregressive"] = bound(
        "transformer", "The Transformer or a baseline", needs="encoder_decoder"
    )
    encoder_layers: Layers = bound(6, "Layers in the encoder", idle_without="encoder")
    decoder_layers: Layers = bound(6, "Layers in the decoder", idle_without="decoder")
    d_model: Annotated[Count, _MAX_WIDTH] = bound(512, "The model's width")
    d_ff: Annotated[Count, Limit(2**20)] = bound(
        2048,
        "The feed-forward network's inner width",
        idle_if=lambda c: c.model.architecture not in WITH_BLOCKS or not c.model.feed_forward,
    )
    heads: Annotated[Count, Limit(2**12)] = bound(
        8, "Attention heads", idle_if=lambda c: c.model.architecture not in WITH_BLOCKS
    )
    key_value_heads: Natural = bound(
        0,
        "Key and value heads, for grouped-query attention. 0 is `heads`",
        architectures=WITH_BLOCKS,
        clash=_COMPRESSED,
    )
    d_k: Annotated[Natural, _MAX_WIDTH] = bound(
        0, "A head's query and key width. 0 is `d_model/heads`", architectures=WITH_BLOCKS
    )
    d_v: Annotated[Natural, _MAX_WIDTH] = bound(
        0, "A head's value width. 0 is `d_model/heads`", architectures=WITH_BLOCKS
    )

    # Embeddings
    tie_embeddings: bool = bound(
        True, "Ties the source, target and output embeddings", idle_without="token_outputs"
    )
    scale_embeddings: bool = bound(True, "Multiplies embeddings by √d_model", idle_without="text")
    scale_output: bool = bound(
        False, "Divides the decoder's output by √d_model, as in T5", idle_without="token_outputs"
    )
    embedding_norm: bool = bound(
        False, "Normalises a stack's input, as in BERT", architectures=WITH_BLOCKS
    )
    embedding_deviation: NonNegative = key(
        0.0, "The embeddings' initial standard deviation. 0 is 1/√d_model", idle_without="text"
    )
    patch_size: Count = bound(4, "A patch's side, in pixels", needs="patches")

    # Attention
    scale_attention: bool = bound(True, "Divides attention logits by √d_k")
    qk_norm: bool = bound(
        False,
        "Applies RMSNorm to self-attention's queries and keys",
        architectures=WITH_BLOCKS,
        clash=_COMPRESSED,
    )
    query_key_value_bias: bool = bound(
        False,
        "Gives queries, keys and values biases even without `bias`",
        architectures=WITH_BLOCKS,
        clash=_COMPRESSED,
        idle_if=lambda c: c.model.bias,
    )
    attention_weights: Literal["softmax", "relu"] = bound(
        "softmax", "Turns attention logits into weights", architectures=WITH_BLOCKS
    )
    attention_layers: str = bound(
        "",
        "A letter for each layer: `F` full (the default), `L` local or `M` compressed",
        needs="decoder_only",
    )
    local_block: Length = bound(
        256,
        "The block size of an `L` layer",
        needs="decoder_only",
        idle_if=lambda c: "L" not in c.model.attention_layers,
    )
    compression: Annotated[int, Bound("at least 2", lambda n: n >= 2), MAX_LENGTH] = bound(
        3,
        "The compression factor of an `M` layer",
        needs="decoder_only",
        idle_if=lambda c: "M" not in c.model.attention_layers,
    )
    encoder_view: Literal["last", "parallel", "reversed", "first", "learned"] = bound(
        "last",
        "Which encoder layer each decoder layer attends to",
        needs="encoder_decoder",
        architectures=WITH_BLOCKS,
    )
    copy_source: bool = bound(
        False,
        "Adds a pointer-generator",
        needs="encoder_decoder",
        architectures=LEFT_TO_RIGHT,
        clash=needs_softmax("a pointer needs weights that sum to 1"),
    )

    # The rest of a block
    feed_forward: bool = bound(
        True, "Gives each layer a feed-forward network", architectures=WITH_BLOCKS
    )
    gated_feed_forward: bool = bound(
        False,
        "Gates the feed-forward network, as in SwiGLU",
        architectures=WITH_BLOCKS,
        idle_if=lambda c: not c.model.feed_forward,
    )
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] = bound(
        "relu",
        "The feed-forward activation",
        architectures=WITH_BLOCKS,
        idle_if=lambda c: not c.model.feed_forward,
    )
    norm: Literal["layer", "rms", "none"] = bound("layer", "The kind of normalisation")
    norm_placement: Literal["pre", "post"] = bound(
        "pre",
        "Pre-norm, or Vaswani et al.'s post-norm",
        idle_if=lambda c: c.model.architecture == "lstm" or c.model.norm == "none",
    )
    norm_epsilon: Positive = bound(1e-6, "Added to a norm's variance")
    bias: bool = bound(True, "Gives biases to layer norms and all linear maps but the output layer")
    residuals: bool = bound(True, "Adds residual connections", architectures=(*WITH_BLOCKS, "conv"))
    parallel_residual: bool = bound(
        False,
        "Runs attention and the feed-forward network in parallel",
        architectures=WITH_BLOCKS,
        clash=Clash(
            lambda c: (
                c.model.norm_placement == "post" or not (c.model.residuals and c.model.feed_forward)
            ),
            "needs model.norm_placement=pre, model.residuals and model.feed_forward",
        ),
    )

    # Dropout
    dropout: Fraction = key(0.1, "Dropout on a stack's input and each sublayer's output")
    attention_dropout: Fraction = key(
        0.0, "Dropout on attention weights", architectures=WITH_BLOCKS
    )
    activation_dropout: Fraction = key(
        0.0,
        "Dropout inside the feed-forward network",
        architectures=WITH_BLOCKS,
        idle_if=lambda c: not c.model.feed_forward,
    )

    # The LSTM and convolutional baselines
    d_lstm: Annotated[int, _EVEN, _MAX_WIDTH] = bound(
        0, "The LSTM's width, over both encoder directions. 0 is `d_model`", architectures=("lstm",)
    )
    location_aware: bool = bound(
        False, "The LSTM's attention sees its previous weights", architectures=("lstm",)
    )
    conv_window: Annotated[Count, Limit(2**12)] = bound(
        3, "The convolutional model's kernel size", architectures=("conv",)
    )

    # Precision, speed and memory
    dtype: Literal["auto", "float32", "bfloat16"] = key(
        "auto", "The precision of matrix products in training"
    )
    rematerialise: bool = key(
        False,
        "Saves memory by gradient checkpointing",
        architectures=WITH_BLOCKS,
        resume="same_results",
    )
    attention_kernel: Literal["xla", "cudnn"] = key(
        "xla",
        "Plain or fused attention",
        architectures=WITH_BLOCKS,
        clash=needs_softmax("the fused kernel has its softmax built in"),
        resume="same_results",
    )
    attention_block: Natural = key(
        128,
        "Queries computed at a time, in sequences over 8 times as long. 0 is all",
        architectures=WITH_BLOCKS,
        resume="same_results",
    )

    def __post_init__(self) -> None:
        if isinstance(self.dtype, type):  # such as jnp.bfloat16
            object.__setattr__(self, "dtype", self.dtype.__name__)
        for field in fields(ModelConfig):
            if (value := getattr(self, field.name)) is not field.default:
                value = checked(f"model.{field.name}", value, field.type)
                object.__setattr__(self, field.name, value)
        object.__setattr__(self, "cross_positions", self.cross_positions or "none")
        has_heads = self.architecture in WITH_BLOCKS
        if has_heads and self.d_model % self.heads and not (self.d_k and self.d_v):
            raise InputError(
                f"model.heads ({self.heads}) does not divide model.d_model ({self.d_model}). "
                "Change one of them, or set model.d_k and model.d_v."
            )
        if self.heads % self.shared_heads:
            raise InputError(
                f"model.key_value_heads ({self.key_value_heads}) does not divide model.heads "
                f"({self.heads})."
            )

    @property
    def scheme_keys(self) -> dict[str, str]:
        """For each kind of attention, the key that holds its scheme."""
        keys = {role: f"{role}_positions" for role in ("encoder", "decoder", "cross")}
        return {role: key if getattr(self, key) else "positions" for role, key in keys.items()}

    @property
    def schemes(self) -> dict[str, str]:
        return {role: getattr(self, key) for role, key in self.scheme_keys.items()}

    def initial_deviation(self, table: str) -> float:
        return (table != "output_embedding" and self.embedding_deviation) or self.d_model**-0.5

    @property
    def inner_width(self) -> int:
        """The features that a feed-forward network has before its activation."""
        return self.d_ff * (1 + self.gated_feed_forward) * self.feed_forward

    @property
    def query_block(self) -> int:
        """The queries that attention takes at a time. A fused kernel does its own tiling."""
        return self.attention_block if self.attention_kernel == "xla" else 0

    @property
    def shared_heads(self) -> int:
        return self.key_value_heads or self.heads

    @property
    def key_width(self) -> int:
        return self.d_k or self.d_model // self.heads

    @property
    def query_scale(self) -> float:
        return self.key_width**-0.5 if self.scale_attention else 1.0

    @property
    def value_width(self) -> int:
        return self.d_v or self.d_model // self.heads

    @property
    def lstm_width(self) -> int:
        return self.d_lstm or self.d_model + self.d_model % 2
