"""The Transformer's decoder as the step function that a search wants."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Int

from locant.data.vocabulary import BOS, EOS, PAD, UNKNOWN
from locant.decoding.search import LogProbs, Parents, Step
from locant.layers.basic import TRANSPOSED
from locant.layers.cache import Cache
from locant.models.transformer import Tokens, Transformer
from locant.positions.base import Positions
from locant.tasks.base import Params

# Narrower weights stay in the processor's cache, where repacking them costs little.
_WIDE = 256


class _State(NamedTuple):
    memory: Cache
    past: Cache


class TransformerStepper(struct.PyTreeNode):
    model: Transformer = struct.field(pytree_node=False)
    variables: dict[str, Any]
    banned: tuple[int, ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, model: Transformer, params: Params, may_write_unknown: bool = False) -> Self:
        variables = {"params": params}
        if jax.default_backend() == "cpu" and model.config.d_model >= _WIDE:
            variables[TRANSPOSED] = {"decoder": _transposed_kernels(params["decoder"])}
        return cls(model, variables, (PAD, BOS) if may_write_unknown else (PAD, BOS, UNKNOWN))

    @partial(jax.jit, static_argnames=["width", "beam"])
    def start(
        self, source: Tokens, extras: dict[str, Int[Array, "batch length"]], width: int, beam: int
    ) -> _State:
        """The memory is padded to `width`, so sources of several lengths share later programs."""
        model = self.model.bind(self.variables)
        memory = model.encode(source, Positions.unpacked(source != PAD).replace(extras=extras))
        return _State(memory.widened(width), model.empty_cache(len(source), 1, beam))

    def step(
        self, state: _State, last: Int[Array, "batch beam"], t: Step
    ) -> tuple[LogProbs, _State]:
        model, tokens = self.model.bind(self.variables), last.reshape(-1, 1)
        positions = Positions(index=jnp.full_like(tokens, t), segment=jnp.ones_like(tokens))
        hidden, past = model.decode(tokens, positions, *state, slot=t)
        # Fused with the softmax, XLA's product takes twice as long.
        logits = jax.lax.optimization_barrier(model.logits(hidden.swapaxes(0, 1))[0])
        log_probs = (logits - jax.nn.logsumexp(logits, 1, keepdims=True)).reshape(*last.shape, -1)
        # Banned after the softmax, so that scores stay the model's own.
        vocab = jnp.arange(self.model.vocab_size)
        banned = jnp.isin(vocab, jnp.array(self.banned)) | ((vocab == EOS) & (t == 0))
        return jnp.where(banned, -jnp.inf, log_probs), state._replace(past=past)

    def follow(self, state: _State, parents: Parents) -> _State:
        return state._replace(past=state.past.following(parents))

    def widen(self, state: _State, slots: int) -> _State:
        return state._replace(past=state.past.widened(slots))


@jax.jit
def _transposed_kernels(params: Params) -> Params:
    flat = flatten_dict(params)
    return unflatten_dict({path: x.T for path, x in flat.items() if path[-1] == "kernel"})
