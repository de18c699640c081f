"""The LSTM and the convolutional model, one sentence and one token at a time, in NumPy."""

import numpy as np
from scipy.special import expit, softmax

from locant.data.vocabulary import BOS


def linear(weights, x):
    return x @ weights["kernel"] + weights["bias"]


def norm(weights, x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-6) * weights["scale"] + weights["bias"]


def embedded(params, tokens):
    return [params["embedding"][token] * params["embedding"].shape[1] ** 0.5 for token in tokens]


def lstm_cell(gates, content):
    i, f, g, o = np.split(gates, 4)
    content = expit(f + 1) * content + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(content), content


def lstm_direction(weights, inputs):
    hidden = content = np.zeros(len(weights["recurrent"]["kernel"]))
    for x in inputs:
        gates = linear(weights["input"], x) + linear(weights["recurrent"], hidden)
        hidden, content = lstm_cell(gates, content)
        yield hidden


def lstm_logits(params, source, target):
    """Two layers on each side, with location-aware attention."""
    encoder, decoder, step = params["encoder"], params["decoder"], params["decoder"]["step"]
    states = embedded(params, source)
    for layer in range(2):
        forwards = lstm_direction(encoder[f"forwards_{layer}"], states)
        backwards = [*lstm_direction(encoder[f"backwards_{layer}"], states[::-1])][::-1]
        states = [np.concatenate(both) for both in zip(forwards, backwards, strict=True)]
    states = np.array([norm(encoder["norm"], s) for s in states])
    keys = linear(decoder["key"], states) / states.shape[1] ** 0.5

    hidden, content = [np.tanh(linear(decoder["bridge"], states.mean(axis=0)))] * 2, [0, 0]
    attentional, weights = np.zeros(params["embedding"].shape[1]), np.eye(len(source))[0]
    for x in embedded(params, [BOS, *target[:-1]]):
        gates = linear(decoder["input"], x) + linear(
            step["recurrent_0"], [*attentional, *hidden[0]]
        )
        hidden[0], content[0] = lstm_cell(gates, content[0])
        gates = linear(step["recurrent_1"], [*hidden[0], *hidden[1]])
        hidden[1], content[1] = lstm_cell(gates, content[1])
        taps = linear(step["location"]["filter"], hidden[1])
        weights = softmax(keys @ hidden[1] + np.correlate(np.pad(weights, 7), taps))
        attentional = np.tanh(linear(step["output"], [*(weights @ states), *hidden[1]]))
        yield params["embedding"] @ norm(decoder["norm"], attentional)


def gated_convolution(weights, inputs, offsets):
    normed = [norm(weights["residual"]["norm"], x) for x in inputs]
    for t, x in enumerate(inputs):
        window = [normed[t + o] if 0 <= t + o < len(inputs) else 0 * x for o in offsets]
        a, b = np.split(linear(weights["linear"], np.concatenate(window)), 2)
        yield x + a * expit(b)


def conv_logits(params, source, target):
    """Two layers on each side, with a window of 3."""
    encoder, decoder = params["encoder"], params["decoder"]
    states = e = embedded(params, source)
    for layer in range(2):
        states = [*gated_convolution(encoder[f"conv_{layer}"], states, (-1, 0, 1))]
    z = np.array([norm(encoder["norm"], s) for s in states])
    states = g = embedded(params, [BOS, *target[:-1]])
    for layer in range(2):
        states = [*gated_convolution(decoder[f"conv_{layer}"], states, (-2, -1, 0))]
        attention = decoder[f"attention_{layer}"]
        for t, x in enumerate(states):
            query = linear(attention["query"], norm(attention["residual"]["norm"], x)) + g[t]
            context = softmax(z @ query / len(x) ** 0.5) @ (z + e) * 0.5**0.5
            states[t] = x + linear(attention["output"], context)
    return [params["embedding"] @ norm(decoder["norm"], x) for x in states]
