"""GPT-2 and BERT with random weights, as transformers stores them, and both in NumPy."""

import json

import numpy as np
from safetensors.numpy import save_file
from scipy.special import erf, softmax
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer

from locant.data.synthetic import toy

WIDTH, HIDDEN, HEADS, LIMIT = 8, 12, 2, 32
SETTINGS = {
    "gpt2": {
        "n_embd": WIDTH,
        "n_inner": HIDDEN,
        "n_head": HEADS,
        "n_layer": 1,
        "n_positions": LIMIT,
    },
    "bert": {
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_attention_heads": HEADS,
        "num_hidden_layers": 1,
        "max_position_embeddings": LIMIT,
    },
}
_LAYER = "bert.encoder.layer.0."


def write_small(family, folder):
    """Returns the tokenizer and the tensors."""
    folder.mkdir()
    tokenizer = ByteLevelBPETokenizer() if family == "gpt2" else BertWordPieceTokenizer()
    tokenizer.train_from_iterator((s[0] for s in toy.sentences("dev")), 300, show_progress=False)
    tokenizer.add_special_tokens(["<|endoftext|>"] * (family == "gpt2"))
    tokenizer.save(str(folder / "tokenizer.json"))

    rng, tensors = np.random.default_rng(0), {}
    shapes = (_gpt2_shapes if family == "gpt2" else _bert_shapes)(tokenizer.get_vocab_size())
    for name, (weight, bias) in shapes.items():
        if weight:
            tensors[f"{name}.weight"] = np.float32(rng.normal(len(weight) == 1, 0.4, weight))
        if bias:
            tensors[f"{name}.bias"] = np.float32(rng.normal(0, 0.4, bias))
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SETTINGS[family] | {"model_type": family}))
    return tokenizer, tensors


def _gpt2_shapes(vocab):
    maps = {"attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": (WIDTH, WIDTH)}
    maps |= {"mlp.c_fc": (WIDTH, HIDDEN), "mlp.c_proj": (HIDDEN, WIDTH)}
    return (
        {"wte": ((vocab, WIDTH), 0), "wpe": ((LIMIT, WIDTH), 0)}
        | dict.fromkeys(["h.0.ln_1", "h.0.ln_2", "ln_f"], ((WIDTH,), WIDTH))
        | {f"h.0.{name}": (shape, shape[1]) for name, shape in maps.items()}
    )


def _bert_shapes(vocab):
    tables = {"word": vocab, "position": LIMIT, "token_type": 2}
    squares = [f"{_LAYER}attention.{x}" for x in ("self.query", "self.key", "self.value")]
    squares += [f"{_LAYER}attention.output.dense", "cls.predictions.transform.dense"]
    norms = ["bert.embeddings", f"{_LAYER}attention.output", f"{_LAYER}output"]
    norms += ["cls.predictions.transform"]
    return (
        {f"bert.embeddings.{name}_embeddings": ((n, WIDTH), 0) for name, n in tables.items()}
        | dict.fromkeys([*squares, "bert.pooler.dense"], ((WIDTH, WIDTH), WIDTH))
        | {f"{name}.LayerNorm": ((WIDTH,), WIDTH) for name in norms}
        | {f"{_LAYER}intermediate.dense": ((HIDDEN, WIDTH), HIDDEN)}
        | {f"{_LAYER}output.dense": ((WIDTH, HIDDEN), WIDTH), "cls.predictions": (None, vocab)}
    )


def gpt2_logits(tensors, ids):
    def linear(x, name):
        return x @ tensors[f"h.0.{name}.weight"] + tensors[f"h.0.{name}.bias"]

    x = tensors["wte.weight"][ids] + tensors["wpe.weight"][: len(ids)]
    heads = np.split(linear(_norm(tensors, x, "h.0.ln_1", 1e-5), "attn.c_attn"), 3, axis=1)
    x = x + linear(_attention(*heads, np.tri(len(ids))), "attn.c_proj")
    h = linear(_norm(tensors, x, "h.0.ln_2", 1e-5), "mlp.c_fc")
    h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
    return _norm(tensors, x + linear(h, "mlp.c_proj"), "ln_f", 1e-5) @ tensors["wte.weight"].T


def bert_logits(tensors, ids, types):
    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x, name):
        return _norm(tensors, x, f"{name}.LayerNorm", 1e-12)

    def gelu(x):
        return x / 2 * (1 + erf(x / np.sqrt(2)))

    rows = {"word": ids, "position": np.arange(len(ids)), "token_type": types}
    x = sum(tensors[f"bert.embeddings.{name}_embeddings.weight"][i] for name, i in rows.items())
    x = norm(x, "bert.embeddings")
    heads = (linear(x, f"{_LAYER}attention.self.{part}") for part in ("query", "key", "value"))
    mixed = linear(_attention(*heads, True), f"{_LAYER}attention.output.dense")
    x = norm(x + mixed, f"{_LAYER}attention.output")
    h = gelu(linear(x, f"{_LAYER}intermediate.dense"))
    x = norm(x + linear(h, f"{_LAYER}output.dense"), f"{_LAYER}output")
    x = norm(gelu(linear(x, "cls.predictions.transform.dense")), "cls.predictions.transform")
    return x @ tensors["bert.embeddings.word_embeddings.weight"].T + tensors["cls.predictions.bias"]


def _norm(tensors, x, name, epsilon):
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
    return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]


def _attention(queries, keys, values, seen):
    def head(q, k, v):
        return softmax(np.where(seen, q @ k.T / np.sqrt(q.shape[1]), -np.inf), axis=1) @ v

    return np.hstack(list(map(head, *(np.hsplit(x, HEADS) for x in (queries, keys, values)))))
