"""The schemes that read content, beside fla-core, x-transformers and torch, on copied weights."""

import importlib.util
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.one_attention import (
    D_MODEL,
    HEADS,
    LAYER,
    WIDTH,
    attended,
    packed,
    with_random_weights,
)

torch = pytest.importorskip("torch", reason="needs the extra `peers`")

LENGTH = 150
CLOSE = {"atol": 1e-4, "rtol": 0}


def fla(name):
    """Importing the package would need Triton, and this one file does not."""
    if not (package := importlib.util.find_spec("fla")):
        pytest.skip("needs fla-core, of the extra `peers`")
    pytest.importorskip("einops", reason="needs the extra `peers`")
    [folder] = package.submodule_search_locations
    return runpy.run_path(str(Path(folder, "ops", name, "naive.py")))[f"naive_{name}"]


def x_transformers():
    return pytest.importorskip("x_transformers.x_transformers", reason="needs the extra `peers`")


def tensor(x):
    return torch.tensor(np.ascontiguousarray(x), dtype=torch.float32)


def by_token(found):
    """q, k and v as fla-core takes them."""
    return [tensor(x.swapaxes(0, 1))[None] for x in (found.q, found.k, found.v)]


def gate_logits(found, name):
    p = found.params[name]
    return tensor(found.x @ p["kernel"][LAYER] + p["bias"][LAYER])[None]


def causal_logits(found):
    logits = tensor(found.q @ found.k.swapaxes(1, 2) / WIDTH**0.5)[None]
    return logits.masked_fill(tensor(np.tri(LENGTH)) == 0, -torch.inf)


def conv1d(x, kernel):
    taps, features = kernel.shape
    layer = torch.nn.Conv1d(features, features, taps, padding=taps - 1, groups=features, bias=False)
    layer.load_state_dict({"weight": tensor(kernel[::-1].T[:, None])})
    return layer(tensor(x.T))[:, : len(x)].T.detach()


def assert_same_output(found, theirs):
    assert_allclose(found.output.swapaxes(0, 1), theirs[0], **CLOSE)


def test_forgetting_equals_flas():
    peer, found = fla("forgetting_attn"), attended("forgetting", LENGTH)
    log_gates = gate_logits(found, "forgetting").sigmoid().log()
    assert_same_output(found, peer(*by_token(found), log_gates))


def test_forgetting_equals_data_dependent_alibi():
    peer, found = (
        x_transformers().DataDependentAlibi(D_MODEL, HEADS),
        attended("forgetting", LENGTH),
    )
    p = found.params["forgetting"]
    weights = {"weight": tensor(p["kernel"][LAYER].T), "bias": tensor(p["bias"][LAYER])}
    peer.to_forget_gates[0].load_state_dict(weights)
    logits = causal_logits(found) + peer(tensor(found.x)[None]).detach()
    assert_allclose(found.weights, logits.softmax(-1)[0], **CLOSE)


def test_cope_equals_x_transformers():
    peer, found = x_transformers().CoPE(WIDTH, HEADS, max_pos=16), attended("cope", LENGTH)
    peer.load_state_dict({"pos_emb": tensor(found.params["cope"]["table"][LAYER])})
    logits = causal_logits(found)
    logits = logits + peer(tensor(found.q)[None], logits).detach()
    assert_allclose(found.weights, logits.softmax(-1)[0], **CLOSE)


def test_stick_breaking_equals_flas():
    peer, found = fla("stickbreaking_attn"), attended("stick_breaking", LENGTH)
    output, remainder = peer(*by_token(found))
    assert_same_output(found, output)
    assert_allclose(1 - found.weights.sum(axis=-1).T, remainder[0], **CLOSE)


@pytest.mark.parametrize("scheme", ["path", "path+forgetting"])
def test_path_equals_flas(scheme):
    peer, found = fla("path_attn"), attended(scheme, LENGTH)
    p = {name: weights[LAYER] for name, weights in found.params["path"].items()}
    w = torch.nn.functional.silu(conv1d(found.x @ p["down"] @ p["up"], p["filter"]))
    w = torch.nn.functional.normalize(w.reshape(1, LENGTH, HEADS, WIDTH), dim=-1)
    beta = 2 * gate_logits(found, "path").sigmoid()
    log_gates = torch.zeros_like(beta)
    if "forgetting" in scheme:
        # This reference scales the gates with the logits, unlike its own for FoX.
        log_gates = gate_logits(found, "forgetting").sigmoid().log() * WIDTH**0.5
    assert_same_output(found, peer(*by_token(found), w, beta, log_gates, WIDTH**-0.5))


def test_canon_equals_conv1d():
    x = np.random.default_rng(0).normal(size=(1, LENGTH, D_MODEL)).astype(np.float32)
    found, params = with_random_weights(
        "canon", lambda context, x: context.mix_tokens(x, "attention"), packed(LENGTH), x
    )
    kernel = params["canon"]["kernel_A"][LAYER]
    assert_allclose(found[0], tensor(x[0]) + conv1d(x[0], kernel), **CLOSE)
