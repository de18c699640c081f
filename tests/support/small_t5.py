"""A T5 checkpoint with random weights in the transformers library's layout, and T5 in NumPy."""

import io
import json

import numpy as np
import sentencepiece
from safetensors.numpy import save_file

from locant.data.synthetic import toy

SETTINGS = {
    "model_type": "t5",
    "d_model": 16,
    "d_ff": 24,
    "d_kv": 4,
    "num_heads": 3,
    "num_layers": 2,
    "num_decoder_layers": 1,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 11,
}
ROWS, LAYERS = 140, {"encoder": 2, "decoder": 1}


def write_small_t5(folder):
    folder.mkdir(exist_ok=True)
    pieces, texts = io.BytesIO(), [text for s in toy.sentences("dev") for text in s[:2]]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*texts, *["translate English to German: French"] * 20]),
        model_writer=pieces,
        vocab_size=120,
        hard_vocab_limit=False,
        minloglevel=2,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    )
    shapes = {"shared": (ROWS, 16)}
    for stack, layers in LAYERS.items():
        shapes[f"{stack}.final_layer_norm"] = (16,)
        shapes[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (8, 3)
        for prefix, module in sublayers(stack, layers):
            maps = {"q": (12, 16), "k": (12, 16), "v": (12, 16), "o": (16, 12)}
            maps = {"wi": (24, 16), "wo": (16, 24)} if module == "DenseReluDense" else maps
            shapes |= {f"{prefix}.{module}.{name}": shape for name, shape in maps.items()}
            shapes[f"{prefix}.layer_norm"] = (16,)
    rng = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": np.float32(rng.normal(len(shape) == 1, 0.4, shape))
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors")
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    (folder / "config.json").write_text(json.dumps(SETTINGS))
    return tensors


def sublayers(stack, layers):
    modules = ["SelfAttention", *["EncDecAttention"] * (stack == "decoder"), "DenseReluDense"]
    return [
        (f"{stack}.block.{i}.layer.{j}", module)
        for i in range(layers)
        for j, module in enumerate(modules)
    ]


def t5_logits(tensors, source, target):
    """Under their ids: 0 starts the decoder."""

    def weight(name):
        return tensors[f"{name}.weight"].astype(float)

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weight(name)

    def bucket(offset, causal):
        buckets, n = (8, max(-offset, 0)) if causal else (4, abs(offset))
        exact = buckets // 2
        if n >= exact:
            n = exact + int(np.log(n / exact) / np.log(11 / exact) * (buckets - exact))
        return min(n, buckets - 1) + 4 * (offset > 0 and not causal)

    def attend(name, x, over, bias):
        q, k, v = (
            (y @ weight(f"{name}.{m}").T).reshape(-1, 3, 4)
            for m, y in zip("qkv", (x, over, over), strict=True)
        )
        odds = np.exp(np.einsum("ihd,jhd->ijh", q, k) + bias)
        mixed = np.einsum("ijh,jhd->ihd", odds / odds.sum(1, keepdims=True), v)
        return mixed.reshape(-1, 12) @ weight(f"{name}.o").T

    def run(stack, ids, memory=None):
        x, causal, places = weight("shared")[ids], stack == "decoder", range(len(ids))
        table = weight(f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias")
        bias = table[[[bucket(j - i, causal) for j in places] for i in places], :]
        bias[np.triu_indices(len(ids), 1)] -= 1e9 * causal
        for prefix, module in sublayers(stack, LAYERS[stack]):
            y, name = norm(x, f"{prefix}.layer_norm"), f"{prefix}.{module}"
            if module == "DenseReluDense":
                x = x + np.maximum(y @ weight(f"{name}.wi").T, 0) @ weight(f"{name}.wo").T
            else:
                x = x + attend(name, y, *((y, bias) if module == "SelfAttention" else (memory, 0)))
        return norm(x, f"{stack}.final_layer_norm")

    return run("decoder", [0, *target[:-1]], run("encoder", source)) @ weight("shared").T / 4
