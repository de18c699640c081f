"""Our stacks beside torch.nn.Transformer, on copied weights."""

import warnings

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from locant.layers.stack import Memory
from locant.positions.base import Positions
from tests.support.models import random_model

torch = pytest.importorskip("torch", reason="needs the extra `peers`")

SUBLAYERS = {
    "encoder": ["self", "feed_forward"],
    "decoder": ["self", "cross", "feed_forward"],
}


def as_torch(params):
    """Works on gradients as well, since it only transposes and joins."""
    ours, theirs = flatten_dict(params, sep="/"), {}

    def linear(name, *parts):
        theirs[f"{name}weight"] = np.concatenate([ours[f"{p}/kernel"] for p in parts], 1).T
        theirs[f"{name}bias"] = np.concatenate([ours[f"{p}/bias"] for p in parts])

    def norm(name, own):
        theirs[f"{name}.weight"], theirs[f"{name}.bias"] = ours[f"{own}/scale"], ours[f"{own}/bias"]

    for stack, sublayers in SUBLAYERS.items():
        if f"{stack}/norm/scale" in ours:
            norm(f"{stack}.norm", f"{stack}/norm")
        for i in range(2):
            layer, block = f"{stack}.layers.{i}", f"{stack}/block_{i}"
            for j, kind in enumerate(sublayers, start=1):
                norm(f"{layer}.norm{j}", f"{block}/{kind}_residual/norm")
            linear(f"{layer}.self_attn.in_proj_", f"{block}/self_attention/query_key_value")
            linear(f"{layer}.self_attn.out_proj.", f"{block}/self_attention/output")
            linear(f"{layer}.linear1.", f"{block}/feed_forward/hidden")
            linear(f"{layer}.linear2.", f"{block}/feed_forward/output")
            if stack == "decoder":
                cross = f"{block}/cross_attention"
                linear(f"{layer}.multihead_attn.in_proj_", f"{cross}/query", f"{cross}/key_value")
                linear(f"{layer}.multihead_attn.out_proj.", f"{cross}/output")
    return theirs


@pytest.mark.parametrize("placement", ["post", "pre"])
def test_outputs_and_gradients_equal_torchs(placement):
    model, params = random_model(positions="none", norm_placement=placement, dropout=0.0)
    rng = np.random.default_rng(0)
    source, target, direction = (rng.normal(size=(3, n, 12)).astype("f") for n in (7, 9, 9))
    real_source, real_target = np.arange(7) < [[7], [2], [5]], np.arange(9) < [[4], [9], [1]]
    direction *= real_target[..., None]

    def ours(params, source, target):
        bound, places = model.bind({"params": params}), Positions.unpacked(real_source)
        layers = bound.decoder.source_keys_and_values(bound.encoder(source, places))
        memory = Memory(real_source, places, layers)
        output = bound.decoder(target, Positions.unpacked(real_target), memory).output
        return (output * direction).sum(), output

    gradients, output = jax.jit(jax.grad(ours, (0, 1, 2), has_aux=True))(params, source, target)

    with warnings.catch_warnings(action="ignore"):
        options = {"batch_first": True, "norm_first": placement == "pre", "layer_norm_eps": 1e-6}
        peer = torch.nn.Transformer(12, 2, 2, 2, 20, 0.0, **options)
    if placement == "post":  # torch ends even these stacks with a norm, which the paper does not
        peer.encoder.norm = peer.decoder.norm = None
    peer.load_state_dict({k: torch.tensor(v) for k, v in as_torch(params).items()}, strict=True)
    inputs = [torch.tensor(x, requires_grad=True) for x in (source, target)]
    expected = peer(
        *inputs,
        tgt_mask=torch.ones(9, 9, dtype=bool).triu(1),
        src_key_padding_mask=torch.tensor(~real_source),
        memory_key_padding_mask=torch.tensor(~real_source),
    )
    (expected * torch.tensor(direction)).sum().backward()

    close = {"atol": 2e-5, "rtol": 1e-4}
    np.testing.assert_allclose(output[real_target], expected.detach()[real_target], **close)
    for own, theirs in zip(gradients[1:], inputs, strict=True):
        np.testing.assert_allclose(own, theirs.grad, **close)
    own = as_torch(gradients[0])
    for name, weight in peer.named_parameters():
        assert weight.grad.abs().max() > 1e-3
        np.testing.assert_allclose(own[name], weight.grad, **close, err_msg=name)
