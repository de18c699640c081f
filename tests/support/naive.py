"""The Transformer as the papers write it: one sentence, one head and one pair at a time.

It shares no code with locant, and computes in float64.
"""

import math

import jax
import numpy as np

from tests.support.naive_schemes import (
    ABSOLUTE,
    LOGITS,
    RELATIVE,
    Place,
    randomised_position,
    rotary,
)

BOS = 2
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


class Scheme:
    """What a stack's terms do in one layer, for one sentence."""

    def __init__(self, terms, weights, place):
        self.terms, self.weights, self.place = terms, weights, place

    def each(self, formulas):
        return [
            (formulas[n], o, self.weights.get(n)) for n, o in self.terms.items() if n in formulas
        ]

    def enter(self, x):
        x = x.copy()
        for name, options in self.terms.items():
            if name in ABSOLUTE and (self.place.layer == 0 or options.get("every_layer")):
                width = options.get("concat_width")
                for i in range(len(x)):
                    p = randomised_position(options, self.place, i) if name == "randomised" else i
                    vector = ABSOLUTE[name](options, self.weights.get(name), p, width or len(x[i]))
                    x[i] = [*x[i, :-width], *vector] if width else x[i] + vector
        return x

    def turn(self, x, position):
        return rotary(self.terms["rotary"], x, position) if "rotary" in self.terms else x

    def edges(self, head, i, j):
        return [f(o, w, self.place.layer, head, i, j) for f, o, w in self.each(RELATIVE)]

    def logit(self, head, i, j, q, k, logit):
        for formula, options, weights in self.each(LOGITS):
            logit = formula(options, weights, self.place._replace(head=head), i, j, q, k, logit)
        return logit


NO_SCHEME = Scheme({}, {}, None)


def attend(c, q, k, v, causal=False, scheme=NO_SCHEME):
    q, k, v = (x.reshape(len(x), c.heads, -1) for x in (q, k, v))
    z = np.zeros((len(q), c.heads, v.shape[2]))
    for head in range(c.heads):
        for i in range(len(q)):
            e, values = [], []
            for j in range(i + 1 if causal else len(k)):
                query, key = scheme.turn(q[i, head], i), scheme.turn(k[j, head], j)
                edges = scheme.edges(head, i, j)
                values.append(v[j, head] + sum(a for _, a in edges))
                logit = query @ (key + sum(a for a, _ in edges))
                logit /= math.sqrt(len(key)) if c.scale_attention else 1
                e.append(scheme.logit(head, i, j, query, key, logit))
            alpha = np.exp(np.array(e) - max(e))
            z[i, head] = alpha / alpha.sum() @ np.array(values)
    return z.reshape(len(q), -1)


def block(c, p, x, memory, scheme, cross=NO_SCHEME):
    width = c.heads * (c.d_k or c.d_model // c.heads)

    def self_attention(x):
        qkv = np.split(linear(p["self_attention"]["query_key_value"], x), [width, 2 * width], 1)
        return linear(p["self_attention"]["output"], attend(c, *qkv, memory is not None, scheme))

    def cross_attention(x):
        a = p["cross_attention"]
        keys, values = np.split(linear(a["key_value"], memory), [width], 1)
        return linear(a["output"], attend(c, linear(a["query"], x), keys, values, False, cross))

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


def stack(c, p, terms, table, tokens, layers, memory=None, cross_terms=None):
    assert terms.keys() <= {*ABSOLUTE, *RELATIVE, *LOGITS, "rotary"}, "a scheme has no formula"
    x = table[tokens] * (math.sqrt(c.d_model) if c.scale_embeddings else 1)
    for layer in range(layers):
        place = Place(c.heads, c.d_model, memory is not None, len(tokens), layer)
        scheme = Scheme(terms, p.get("positions", {}), place)
        cross = Scheme(
            cross_terms or {}, p.get("cross_positions", {}), place._replace(causal=False)
        )
        x = block(c, p[f"block_{layer}"], scheme.enter(x), memory, scheme, cross)
    return norm(c, p["norm"], x) if c.norm_placement == "pre" else x


def logits(c, params, source, target, encoder_terms, decoder_terms, cross_terms=None):
    """Terms map a scheme's name to its options."""
    p = jax.tree.map(np.float64, params)
    names = ("source_embedding", "target_embedding", "output_embedding")
    tables = [p["embedding" if c.tie_embeddings else name] for name in names]
    memory = stack(c, p["encoder"], encoder_terms, tables[0], source, c.encoder_layers)
    shifted = [BOS, *target[:-1]]
    hidden = stack(
        c, p["decoder"], decoder_terms, tables[1], shifted, c.decoder_layers, memory, cross_terms
    )
    return hidden @ tables[2].T
