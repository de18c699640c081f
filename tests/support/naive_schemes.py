"""Each paper's formula for one position or one pair, in float64. It shares no code with locant."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Place(NamedTuple):
    """Where in the model a formula is asked for."""

    heads: int
    d_model: int
    causal: bool
    length: int
    layer: int
    head: int = 0


def sinusoid(options, weights, position, width):
    base = options.get("base", 10000)
    sines = [math.sin(position / base ** (2 * i / width)) for i in range(width // 2)]
    cosines = [math.cos(position / base ** (2 * i / width)) for i in range(width // 2)]
    if options.get("layout") == "split":
        return np.array(sines + cosines)
    return np.array([wave for pair in zip(sines, cosines, strict=True) for wave in pair])


def randomised_position(options, at, i):
    """The k-th smallest of n numbers drawn from 1..L has the mean k (L + 1) / (n + 1)."""
    n = options.get("max_length", 256) if at.causal else at.length
    return math.floor(Fraction((i + 1) * (options.get("span", 2048) + 1), n + 1) - 1)


def shaw(options, weights, layer, head, i, j):
    """The vectors added to key j and to value j, for query i (Shaw et al., equations 3 and 4)."""
    k = options.get("clip", 16)
    where = layer, 0 if options.get("share_heads") else head, max(-k, min(k, j - i)) + k
    return (
        weights["key_table"][where] if options.get("keys", True) else 0,
        weights["value_table"][where] if options.get("values", True) else 0,
    )


def grid_relative(options, weights, layer, head, i, j):
    """In text, which is one row, the offset in rows is 0: the middle of the 2k + 1."""
    k = options.get("clip", 4)
    where = layer, head, k * (2 * k + 1) + max(-k, min(k, j - i)) + k
    return weights["key_table"][where], weights["value_table"][where]


def t5(options, weights, at, i, j, q, k, logit):
    buckets, far = options.get("buckets", 32), options.get("max_distance", 128)
    first = 0
    if not at.causal:
        buckets //= 2
        first = buckets if j > i else 0
    n, exact = abs(j - i), buckets // 2
    if n >= exact:
        steps = math.log(n / exact) / math.log(far / exact) * (buckets - exact)
        n = min(buckets - 1, exact + math.floor(steps + 1e-9))
    return logit + weights["table"][first + n, at.head]


def alibi_slopes(heads):
    """A geometric series from 2^(-8/H), filled up with every other slope of the next power of 2."""
    if math.log2(heads).is_integer():
        return [(2 ** (-8 / heads)) ** h for h in range(1, heads + 1)]
    below = 2 ** math.floor(math.log2(heads))
    return (alibi_slopes(below) + alibi_slopes(2 * below)[::2])[:heads]


def alibi(options, weights, at, i, j, q, k, logit):
    return logit - alibi_slopes(at.heads)[at.head] * abs(i - j)


def kerple(options, weights, at, i, j, q, k, logit):
    r1, r2 = math.exp(weights["log_r1"][at.head]), math.exp(weights["log_r2"][at.head])
    return logit - r1 * math.log(1 + r2 * abs(i - j))


def fire(options, weights, at, i, j, q, k, logit):
    w = {name: array[at.layer] for name, array in weights.items()}
    c = options.get("c", 0.1) * math.exp(w["log_c_gain"])
    threshold = options.get("threshold", 512) * math.exp(w["log_threshold_gain"])
    farthest = max(abs(i - other) for other in range(i + 1 if at.causal else at.length))
    x = math.log(c * abs(i - j) + 1) / math.log(c * max(threshold, farthest) + 1)
    hidden = np.array([x if j <= i else -x])
    for n in range(options.get("hidden_layers", 2)):
        hidden = np.maximum(hidden @ w[f"kernel_{n}"] + w[f"bias_{n}"], 0)
    return logit + hidden @ w["output"][:, at.head]


def transformer_xl(options, weights, at, i, j, q, k, logit):
    """Terms (b), (c) and (d) of Dai et al.'s section 3.3. The logit is term (a)."""
    waves = sinusoid(options | {"layout": "split"}, None, i - j, at.d_model)
    r = weights["kernel"][at.layer, at.head] @ waves
    u, v = weights["u"][at.head], weights["v"][at.head]
    return logit + (q @ r + u @ k + v @ r) / math.sqrt(len(q))


def quadratic(options, weights, at, i, j, q, k, logit):
    alpha = math.exp(weights["log_alpha"][at.layer, at.head])
    position = -alpha * (j - i - weights["centre"][at.layer, at.head]) ** 2
    return position + (logit if options.get("content", True) else 0)


def rotary(options, x, position, length=0):
    """Dynamic NTK and LongRoPE also read the sentence's `length`."""
    s, scaling = options.get("factor", 1), options.get("scaling", "interpolation")
    trained, turned = options.get("trained_length"), x.copy()
    turning = int(options.get("fraction", 1) * len(x))
    width = len(x) if options.get("proportional") else turning
    base, gain = options.get("base", 10000), 1
    if scaling in ("ntk", "dynamic"):
        stretch = s if scaling == "ntk" else s * max(length, trained) / trained - s + 1
        base *= stretch ** (width / (width - 2))
    for m in range(turning // 2):
        theta = base ** (-2 * m / width)
        if scaling == "interpolation":
            theta /= s
        if scaling in ("yarn", "llama3"):
            kept = _kept_share(options, m, base, width)
            theta = (1 - kept) * theta / s + kept * theta
            gain = 1 + math.log(s) / 10 if scaling == "yarn" else 1
        if scaling == "longrope":
            factors = options.get("long_factors" if length > trained else "short_factors")
            theta /= factors[m] if factors else 1
            gain = math.sqrt(1 + math.log(s) / math.log(trained))
        a, b = (m, m + width // 2) if options.get("layout") == "split" else (2 * m, 2 * m + 1)
        z = complex(x[a], x[b]) * np.exp(1j * position * theta)
        turned[a], turned[b] = z.real, z.imag
    turned[:width] *= options.get("attention_factor", gain)
    return turned


def _kept_share(options, m, base, width):
    """How much of pair m's frequency YaRN or Llama 3 leaves unstretched."""
    trained, ramp = options["trained_length"], options.get("ramp", "pairs")
    slow, fast = options.get("slow_turns", 1), options.get("fast_turns", 32)
    if options["scaling"] == "llama3":
        slow, fast = options.get("low_freq_factor", 1), options.get("high_freq_factor", 4)
    if options["scaling"] == "llama3" or ramp == "turns":
        turns = trained / (2 * math.pi * base ** (2 * m / width))
        return min(1, max(0, (turns - slow) / (fast - slow)))
    low, high = (width / 2 * math.log(trained / (2 * math.pi * t), base) for t in (fast, slow))
    if ramp == "pairs":
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, width - 1)
    return 1 - min(1, max(0, (m - low) / (high - low)))


ABSOLUTE = {
    "none": lambda options, weights, position, width: 0,
    "sinusoidal": sinusoid,
    "learned": lambda options, weights, position, width: weights["table"][position],
    "shifted": sinusoid,
    "randomised": sinusoid,
}
RELATIVE = {"shaw": shaw, "grid_relative": grid_relative}
LOGITS = {f.__name__: f for f in (t5, alibi, kerple, fire, transformer_xl, quadratic)}
