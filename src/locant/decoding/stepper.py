"""A model's decoder as the step function that a search wants."""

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
from locant.layers.half import StackOutput
from locant.layers.memory import Memory
from locant.models.base import Params, TokenModel
from locant.models.encoder_decoder import EncoderDecoder, Tokens
from locant.positions.base import Positions

# Narrower weights stay in the processor's cache, where repacking them costs little.
_WIDE = 256


class State(NamedTuple):
    memory: Memory
    past: Any


class ModelStepper(struct.PyTreeNode):
    model: EncoderDecoder = struct.field(pytree_node=False)
    variables: dict[str, Any]
    banned: tuple[int, ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, model: EncoderDecoder, params: Params, may_write_unknown: bool = False) -> Self:
        banned = (PAD, BOS) if may_write_unknown else (PAD, BOS, UNKNOWN)
        return cls(model, decoding_variables(model, params), banned)

    @partial(jax.jit, static_argnames=["width", "beam"])
    def start(
        self, source: Tokens, extras: dict[str, Int[Array, "batch length"]], width: int, beam: int
    ) -> State:
        """The memory is padded to `width`, so sources of several lengths share later programs."""
        model = self.model.bind(self.variables)
        positions = Positions.unpacked(source != PAD).replace(extras=extras)
        memory = model.encode(source, positions).widened(width)
        return State(memory, model.decoder.empty_past(memory, 1, beam))

    def step(self, state: State, last: Int[Array, "batch beam"], t: Step) -> tuple[LogProbs, State]:
        log_probs, decoded = self.decode(state, last, t)
        return log_probs, state._replace(past=decoded.past)

    def decode(
        self, state: State, last: Int[Array, "batch beam"], t: Step
    ) -> tuple[LogProbs, StackOutput]:
        model, tokens = self.model.bind(self.variables), last.reshape(-1, 1)
        positions = Positions(index=jnp.full_like(tokens, t), segment=jnp.ones_like(tokens))
        decoded = model.decode(tokens, positions, *state, slot=t)
        return self.allowed(model.log_probs(decoded, state.memory), may_end=t > 0), decoded

    def allowed(self, log_probs: LogProbs, may_end: Any) -> LogProbs:
        """Bans tokens after the softmax, so that scores stay the model's own."""
        vocab = jnp.arange(self.model.vocab_size)
        banned = jnp.isin(vocab, jnp.array(self.banned)) | jnp.where(may_end, False, vocab == EOS)
        return jnp.where(banned, -jnp.inf, log_probs)

    def follow(self, state: State, parents: Parents) -> State:
        return state._replace(past=state.past.following(parents))

    def widen(self, state: State, slots: int) -> State:
        return state._replace(past=state.past.widened(slots))


def decoding_variables(model: TokenModel, params: Params) -> dict[str, Any]:
    variables = {"params": params}
    if jax.default_backend() == "cpu" and model.config.d_model >= _WIDE:
        variables[TRANSPOSED] = {"decoder": _transposed_kernels(params["decoder"])}
    return variables


@jax.jit
def _transposed_kernels(params: Params) -> Params:
    flat = flatten_dict(params)
    return unflatten_dict({path: x.T for path, x in flat.items() if path[-1] == "kernel"})
