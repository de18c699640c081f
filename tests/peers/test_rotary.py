"""The rotary family and layouts of layers, afactorst transformers and x-transformers."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from locant.config.schema import ModelConfig
from locant.layers.stack import Stack
from locant.positions.base import Positions
from locant.positions.parser import parse
from locant.positions.schemes.rotary import Rotary
from tests.support.logit_loops import logits_of, unbound

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
rope_utils = pytest.importorskip("transformers.modeling_rope_utils")

D_K, TRAINED = 64, 2048
SHORT, LONG = (np.linspace(1, top, D_K // 2).round(3).tolist() for top in (2, 30))
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": TRAINED}
YARN, OUR_YARN = STRETCHED | {"rope_type": "yarn"}, "scaling=yarn, factor=4, trained_length=2048"
LONGROPE = STRETCHED | {"rope_type": "longrope", "short_factor": SHORT, "long_factor": LONG}
OUR_LONGROPE = f"scaling=longrope, trained_length=2048, short_factors={SHORT}, long_factors={LONG}"
SCALINGS = {
    "linear": ("factor=4", {"rope_type": "linear", "factor": 4.0}),
    "partial": (
        "factor=2, fraction=0.25",
        {"rope_type": "linear", "factor": 2.0, "partial_rotary_factor": 0.25},
    ),
    "p-RoPE": (
        "fraction=0.3, proportional=True",
        {"rope_type": "proportional", "partial_rotary_factor": 0.3},
    ),
    "ntk": (
        "scaling=ntk, factor=4",
        {"rope_type": "linear", "factor": 1.0, "rope_theta": 10000 * 4 ** (64 / 62)},
    ),
    "dynamic": (
        "scaling=dynamic, factor=4, trained_length=2048, fraction=0.5",
        {"rope_type": "dynamic", "factor": 4.0, "partial_rotary_factor": 0.5},
    ),
    "llama3": (
        "scaling=llama3, factor=4, trained_length=2048, base=500000",
        STRETCHED
        | {"rope_type": "llama3", "rope_theta": 5e5, "low_freq_factor": 1, "high_freq_factor": 4},
    ),
    "yarn": (OUR_YARN, YARN),
    "yarn, partial": (f"{OUR_YARN}, fraction=0.5", YARN | {"partial_rotary_factor": 0.5}),
    "yarn, unrounded": (f"{OUR_YARN}, ramp=unrounded", YARN | {"truncate": False}),
    "yarn, other turns": (
        f"{OUR_YARN}, fast_turns=8, slow_turns=2, attention_factor=1.5",
        YARN | {"beta_fast": 8, "beta_slow": 2, "attention_factor": 1.5},
    ),
    "yarn, ending past the last pair": (f"{OUR_YARN}, base=10", YARN | {"rope_theta": 10.0}),
    **{
        f"yarn, {n} tokens": (
            f"scaling=yarn, factor=4, trained_length={n}",
            YARN | {"original_max_position_embeddings": n},
        )
        for n in (6, 24)
    },
    "longrope": (f"{OUR_LONGROPE}, factor=4", LONGROPE),
    "longrope, given factor": (
        f"{OUR_LONGROPE}, attention_factor=1.2",
        LONGROPE | {"attention_factor": 1.2},
    ),
}


@pytest.mark.parametrize("name", SCALINGS)
def test_frequencies_and_factor(name):
    options, parameters = SCALINGS[name]
    ours = Rotary(unbound("none", D_K).stack, **parse(f"rotary({options})")[0].options)
    config = transformers.LlamaConfig(
        head_dim=D_K,
        max_position_embeddings=TRAINED * (1 if name == "dynamic" else 4),
        rope_parameters={"rope_theta": 10000.0} | parameters,
    )
    for length in (100, TRAINED, TRAINED + 1, 9000):
        theirs, factor = rope_utils.ROPE_INIT_FUNCTIONS[parameters["rope_type"]](
            config, None, length
        )
        change = ours.frequency_change(np.array(length)) if ours.depends_on_length else 0
        assert_allclose(ours.frequencies() + change, theirs.numpy(), rtol=1e-5)
        assert ours.attention_scaling == pytest.approx(factor)


@pytest.fixture(scope="module")
def x_transformers():
    return pytest.importorskip("x_transformers.x_transformers")


def random_heads(length=200):
    q, k = np.random.default_rng(0).normal(size=(2, 1, 2, length, 16)).astype(np.float32)
    return q, k, Positions.unpacked(np.ones((1, length), bool))


def test_xpos(x_transformers):
    q, k, positions = random_heads()
    turns = x_transformers.RotaryEmbedding(16, use_xpos=True).forward_from_seq_len(q.shape[2])
    their_q, their_k = x_transformers.apply_rotary_to_qk(torch.tensor(q), torch.tensor(k), turns)
    expected = (their_q @ their_k.mT).numpy() / 4
    assert_allclose(np.tril(logits_of("xpos", q, k, positions)), np.tril(expected), 0, atol=1e-4)


@torch.no_grad()
def test_pope(x_transformers):
    q, k, positions = random_heads()
    phase = np.random.default_rng(1).uniform(-8, 2, (1, 2, 16)).astype(np.float32)
    polar = x_transformers.PolarEmbedding(16, heads=2)
    polar.learned_bias.copy_(torch.tensor(phase).swapaxes(0, 1))
    angles = polar(torch.arange(q.shape[2]))
    their_q, their_k = x_transformers.apply_polar_to_qk(torch.tensor(q), torch.tensor(k), angles)
    found = logits_of("pope", q, k, positions, {"pope": {"phase": phase}})
    assert_allclose(found, (their_q @ their_k.mT).numpy() / 4, 0, atol=1e-4)


SMALL = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
SMALL |= {"intermediate_size": 4, "vocab_size": 4, "num_hidden_layers": 5, "initializer_range": 0.3}
SMALL |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DYNAMIC = {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 3.0}
MODELS = {
    "[3*rotary(layout=split, base=2000000), none]": ("SmolLM3", "rms", {}),
    "[3*(rotary+sliding_window(size=4)), none]": ("Cohere2", "layer", {"sliding_window": 4}),
    "rotary(layout=split, base=100, scaling=dynamic, factor=3, trained_length=8)": (
        "Llama",
        "rms",
        {"max_position_embeddings": 8, "rope_parameters": DYNAMIC},
    ),
}


@pytest.mark.parametrize("scheme", MODELS)
@torch.no_grad()
def test_a_random_models_attention(scheme):
    """With their feed-forward networks silenced, the models differ only in norm and positions."""
    family, norm, settings = MODELS[scheme]
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SMALL, **settings)
    theirs = getattr(transformers, f"{family}Model")(config).eval()
    factors = {"scale": np.ones(16, np.float32)}
    params = {"norm": factors}
    for i, layer in enumerate(theirs.layers):
        layer.mlp.down_proj.weight.zero_()
        q, k, v, o = (getattr(layer.self_attn, f"{x}_proj").weight.numpy().T for x in "qkvo")
        attention = {"query_key_value": {"kernel": np.hstack([q, k, v])}, "output": {"kernel": o}}
        params[f"block_{i}"] = {"self_attention": attention, "self_residual": {"norm": factors}}

    epsilon = config.rms_norm_eps if norm == "rms" else config.layer_norm_eps
    sizes = {"d_model": 16, "heads": 2, "feed_forward": False, "bias": False, "dtype": "float32"}
    model = ModelConfig(**sizes, norm=norm, norm_placement="pre", norm_epsilon=epsilon)
    x, positions = torch.randn(1, 20, 16), Positions.unpacked(np.ones((1, 20), bool))
    found = jax.jit(Stack(model, scheme, 5, True).apply)({"params": params}, x.numpy(), positions)
    assert_allclose(found.output, theirs(inputs_embeds=x).last_hidden_state, 0, atol=1e-4)
