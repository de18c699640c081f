"""The models whose weights and losses tests/fixtures/release_1/models.json holds."""

import jax
from flax.traverse_util import flatten_dict

from locant.data.packing import Cursor

BASE = {
    "data": {"train": "toy:dev", "dev": "toy:dev", "vocab_size": 500, "max_length": 32},
    "model": {"encoder_layers": 2, "decoder_layers": 2, "d_model": 16, "d_ff": 24, "heads": 2},
    "train": {"batch_tokens": 96, "label_smoothing": 0.1},  # that release's default in every task
}
DROPOUT = {"model.attention_dropout": 0.1, "model.activation_dropout": 0.1}
SCHEMES = [
    "none",
    "sinusoidal",
    "learned(max_length=128)",
    "shaw",
    "t5",
    "alibi",
    "kerple",
    "fire",
    "rotary",
    "transformer_xl",
    "quadratic",
    "grid_relative",
    "shifted",
    "randomised",
    "sinusoidal(every_layer=True, concat_width=4)+rotary(layout=split, factor=2)+t5",
]
IMAGES = {"data.train": "digits:dev", "data.dev": "digits:dev", "model.patch_size": 2}
CASES = {scheme: DROPOUT | {"model.positions": scheme} for scheme in SCHEMES} | {
    "trees": {"model.positions": "sinusoidal+tree_absolute+tree_relative"},
    "two schemes": {"model.encoder_positions": "shaw", "model.decoder_positions": "kerple"},
    "lstm": {"model.architecture": "lstm", "model.location_aware": True, "model.copy_source": True},
    "conv": {"model.architecture": "conv"},
    "non_autoregressive": DROPOUT | {"model.architecture": "non_autoregressive"},
    "post-norm": {
        "model.norm_placement": "post",
        "model.tie_embeddings": False,
        "model.embedding_norm": True,
        "model.activation": "gelu",
    },
    "as T5": {
        "model.norm": "rms",
        "model.bias": False,
        "model.scale_attention": False,
        "model.scale_embeddings": False,
        "model.scale_output": True,
        "model.d_k": 4,
        "model.d_v": 6,
    },
    "rematerialised": DROPOUT | {"model.rematerialise": True, "model.positions": "shifted+shaw"},
    "relu": DROPOUT | {"model.attention_weights": "relu", "model.encoder_view": "learned"},
    "copy": {"model.copy_source": True, "model.encoder_view": "reversed"},
    "bare": {"model.feed_forward": False, "model.residuals": False, "model.norm": "none"},
    "exposure": {
        "train.guided_attention": 1.0,
        "train.scheduled_sampling": 0.3,
        "train.input_noise": 0.2,
    },
    "language_model": DROPOUT | {"task": "language_model", "model.positions": "rotary"},
    "local and compressed": DROPOUT
    | {
        "task": "language_model",
        "model.positions": "rotary+shaw",
        "model.attention_layers": "LM",
        "model.local_block": 4,
        "model.tie_embeddings": False,
    },
    "summarisation": {"task": "summarisation", "data.summary_length": 6, "train.input_loss": 0.5},
    "masked_lm": DROPOUT | {"task": "masked_lm"},
    "classification": DROPOUT | {"task": "classification"},
    "images": DROPOUT | IMAGES | {"task": "images", "model.positions": "learned+grid_relative"},
}


def measure(objective, batches):
    """The weights' names and shapes, and the first batch's loss with dropout on."""
    batch, _ = next(batches(Cursor()))
    # Without jit, the cases share the compiled operations that they have in common.
    params = objective.init(jax.random.key(0))
    loss, counted = objective.loss(params, batch, jax.random.key(1), 3)
    weights = flatten_dict(params, sep="/")
    shapes = {name: "x".join(map(str, x.shape)) for name, x in sorted(weights.items())}
    return {"loss": float(loss), "counted": int(counted), "weights": shapes}
