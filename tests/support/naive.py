"""The Transformer as the papers write it: one sentence, one head and one pair at a time.

It shares no code with locant, and computes in float64.
"""

import math

import jax
import numpy as np

BOS = 2


def sinusoid(options, weights, position, width):
    base = options.get("base", 10000)
    sines = [math.sin(position / base ** (2 * i / width)) for i in range(width // 2)]
    cosines = [math.cos(position / base ** (2 * i / width)) for i in range(width // 2)]
    if options.get("layout") == "split":
        return np.array(sines + cosines)
    return np.array([wave for pair in zip(sines, cosines, strict=True) for wave in pair])


def shaw(options, weights, layer, head, i, j):
    """The vectors added to key j and to value j, for query i (Shaw et al., equations 3 and 4)."""
    k = options.get("clip", 16)
    where = layer, 0 if options.get("share_heads") else head, max(-k, min(k, j - i)) + k
    return (
        weights["key_table"][where] if options.get("keys", True) else 0,
        weights["value_table"][where] if options.get("values", True) else 0,
    )


ABSOLUTE = {
    "none": lambda options, weights, position, width: 0,
    "sinusoidal": sinusoid,
    "learned": lambda options, weights, position, width: weights["table"][position],
}
RELATIVE = {"shaw": shaw}
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


def linear(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def norm(c, p, x):
    if c.norm == "rms":
        return x / np.sqrt((x**2).mean(1, keepdims=True) + c.norm_epsilon) * p["scale"]
    standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + c.norm_epsilon)
    return standard * p["scale"] + p.get("bias", 0)


def attend(c, q, k, v, causal=False, edges=lambda head, i, j: []):
    q, k, v = (x.reshape(len(x), c.heads, -1) for x in (q, k, v))
    z = np.zeros((len(q), c.heads, v.shape[2]))
    for head in range(c.heads):
        for i in range(len(q)):
            e, values = [], []
            for j in range(i + 1 if causal else len(k)):
                key = k[j, head] + sum(a for a, _ in edges(head, i, j))
                values.append(v[j, head] + sum(a for _, a in edges(head, i, j)))
                e.append(q[i, head] @ key / (math.sqrt(len(key)) if c.scale_attention else 1))
            alpha = np.exp(np.array(e) - max(e))
            z[i, head] = alpha / alpha.sum() @ np.array(values)
    return z.reshape(len(q), -1)


def block(c, p, x, memory, edges):
    width = c.heads * (c.d_k or c.d_model // c.heads)

    def self_attention(x):
        qkv = np.split(linear(p["self_attention"]["query_key_value"], x), [width, 2 * width], 1)
        return linear(p["self_attention"]["output"], attend(c, *qkv, memory is not None, edges))

    def cross_attention(x):
        a = p["cross_attention"]
        keys, values = np.split(linear(a["key_value"], memory), [width], 1)
        return linear(a["output"], attend(c, linear(a["query"], x), keys, values))

    def feed_forward(x):
        f = p["feed_forward"]
        return linear(f["output"], ACTIVATIONS[c.activation](linear(f["hidden"], x)))

    sublayers = {"self": self_attention, "cross": cross_attention, "feed_forward": feed_forward}
    for name, f in sublayers.items():
        if name != "cross" or memory is not None:
            weights = p[f"{name}_residual"]["norm"]
            pre = c.norm_placement == "pre"
            x = x + f(norm(c, weights, x)) if pre else norm(c, weights, x + f(x))
    return x


def stack(c, p, terms, table, tokens, layers, memory=None):
    own = p.get("positions", {})
    x = table[tokens] * (math.sqrt(c.d_model) if c.scale_embeddings else 1)
    for name, options in terms.items():
        if name not in RELATIVE:
            for i in range(len(x)):
                x[i] += ABSOLUTE[name](options, own.get(name), i, c.d_model)
    for layer in range(layers):

        def edges(head, i, j, layer=layer):
            relative = (name for name in terms if name in RELATIVE)
            return [RELATIVE[n](terms[n], own.get(n), layer, head, i, j) for n in relative]

        x = block(c, p[f"block_{layer}"], x, memory, edges)
    return norm(c, p["norm"], x) if c.norm_placement == "pre" else x


def logits(c, params, source, target, encoder_terms, decoder_terms):
    """Terms map a scheme's name to its options."""
    p = jax.tree.map(np.float64, params)
    names = ("source_embedding", "target_embedding", "output_embedding")
    tables = [p["embedding" if c.tie_embeddings else name] for name in names]
    memory = stack(c, p["encoder"], encoder_terms, tables[0], source, c.encoder_layers)
    shifted = [BOS, *target[:-1]]
    hidden = stack(c, p["decoder"], decoder_terms, tables[1], shifted, c.decoder_layers, memory)
    return hidden @ tables[2].T
