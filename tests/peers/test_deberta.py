"""Our attention with the scheme `deberta`, beside transformers' DisentangledSelfAttention."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from locant.config.schema import ModelConfig
from locant.layers.attention import Context, SelfAttention
from locant.positions.base import Positions, StackShape
from locant.positions.combined import Combined
from tests.support.models import randomised

torch = pytest.importorskip("torch", reason="needs the extra `peers`")
deberta = pytest.importorskip(
    "transformers.models.deberta.modeling_deberta", reason="needs the extra `peers`"
)

HEADS, WIDTH, D_MODEL, LENGTH = 2, 4, 8, 12


class Attention(nn.Module):
    clip: int
    causal: bool

    @nn.compact
    def __call__(self, x):
        shape = StackShape(1, HEADS, D_MODEL, WIDTH, WIDTH, self.causal)
        scheme = Combined(shape, f"deberta(clip={self.clip})", name="positions")
        positions = Positions.unpacked(np.ones(x.shape[:2], bool))
        config = ModelConfig(d_model=D_MODEL, heads=HEADS, bias=False, dtype="float32")
        context = Context.of(scheme, positions, positions)
        return SelfAttention(config, name="attention")(x, context, None)[0]


@pytest.mark.parametrize(("clip", "causal"), [(4, False), (16, False), (4, True)])
def test_outputs_are_equal(clip, causal):
    x = np.random.default_rng(1).normal(size=(2, LENGTH, D_MODEL)).astype(np.float32)
    ours = Attention(clip, causal)
    variables = randomised(jax.eval_shape(ours.init, jax.random.key(0), x))
    attention, scheme = (
        variables["params"]["attention"],
        variables["params"]["positions"]["deberta"],
    )

    config = deberta.DebertaConfig(
        hidden_size=D_MODEL,
        num_attention_heads=HEADS,
        relative_attention=True,
        max_relative_positions=clip,
        pos_att_type=["c2p", "p2c"],
    )
    theirs = deberta.DisentangledSelfAttention(config).eval()
    # They keep each head's query, key and value together.
    fused = attention["query_key_value"]["kernel"].reshape(D_MODEL, 3, HEADS, WIDTH).swapaxes(1, 2)
    weights = {
        "in_proj.weight": fused.reshape(D_MODEL, -1).T,
        "q_bias": np.zeros(D_MODEL),
        "v_bias": np.zeros(D_MODEL),
        "pos_proj.weight": scheme["key_kernel"].reshape(D_MODEL, -1).T,
        "pos_q_proj.weight": scheme["query_kernel"].reshape(D_MODEL, -1).T,
        "pos_q_proj.bias": scheme["query_bias"].ravel(),
    }
    theirs.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
    # A decoder has no rows for later keys.
    table = np.pad(scheme["table"], [(clip * causal, 0), (0, 0)])
    inputs, mask = torch.tensor(x), torch.ones(LENGTH, LENGTH)
    with torch.no_grad():
        heads, _ = theirs(
            inputs,
            mask.tril() if causal else mask,
            relative_pos=deberta.build_relative_position(inputs, inputs),
            rel_embeddings=torch.tensor(table),
        )
    expected = heads.numpy() @ attention["output"]["kernel"]
    np.testing.assert_allclose(jax.jit(ours.apply)(variables, x), expected, atol=1e-4, rtol=0)
