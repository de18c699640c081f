"""Runs a model's decoder one token at a time, with a cache for each beam."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Int

from locant.data.vocabulary import BOS, EOS, PAD
from locant.decoding.search import LogProbs, Parents, Step, is_among
from locant.layers.ops.cache import BeamArray, Cache, KVCache, Memory, padded
from locant.layers.ops.linear import TRANSPOSED
from locant.layers.stack import StackOutput
from locant.models.base import Params, TokenModel
from locant.positions.base import Positions, Tokens

# From this width on, a CPU decodes faster with kernels that are transposed beforehand.
_WIDE = 256
_Result = TypeVar("_Result")


def with_model_precision(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Runs a function of a stepper in the precision of its model's target."""

    @wraps(function)
    def run(stepper: "ModelStepper", *inputs: Any, **options: Any) -> _Result:
        with stepper.model.target.precision():
            return function(stepper, *inputs, **options)

    return run


class State(NamedTuple):
    cache: Any
    memory: Memory | None
    first: Int[Array, "batch 1"]  # the token that the first step reads
    offset: Int[Array, "batch 1"]  # that token's index


class ModelStepper(struct.PyTreeNode):
    """Steps a decoder that is conditioned on a source or on a prompt."""

    variables: dict[str, Any]
    model: TokenModel = struct.field(pytree_node=False)
    banned: tuple[int, ...] = struct.field(pytree_node=False)
    may_be_empty: bool = struct.field(pytree_node=False, default=False)
    eos_ids: tuple[int, ...] = struct.field(pytree_node=False, default=(EOS,))
    prompt_length: int = struct.field(pytree_node=False, default=0)

    @classmethod
    def of(cls, model: TokenModel, params: Params, banned: tuple[int, ...], **options: Any) -> Self:
        variables = {"params": params}
        if model.target.platform == "cpu" and model.config.d_model >= _WIDE:
            variables[TRANSPOSED] = {"decoder": _transposed_kernels(params["decoder"])}
        return cls(variables, model.unfused(), banned, **options)

    @partial(jax.jit, static_argnames=["width", "beam"])
    @with_model_precision
    def read_sources(
        self, source: Tokens, extras: dict[str, Tokens], width: int, beam: int
    ) -> State:
        """Encodes the sources. They are padded to `width`, so that fewer programs are compiled."""
        model: Any = self.model.bind(self.variables)
        memory = model.encode(source, Positions.unpacked(source != PAD).with_extras(extras))
        tokens, positions = padded((memory.tokens, memory.positions), width, axis=1)
        memory = Memory(tokens, positions, padded(memory.layers, width, axis=2))
        # Only the shapes of this pass are used, since a scheme may cache anything.
        blank = jnp.zeros((len(source), 1), jnp.int32)
        cache = model.decode(blank, Positions(blank, blank), memory).cache
        return State(
            repeat_cache(jax.tree.map(jnp.zeros_like, cache), beam), memory, blank + BOS, blank
        )

    @partial(jax.jit, static_argnames="beam")
    @with_model_precision
    def read_prompts(self, prompts: Tokens, lengths: Int[Array, " batch"], beam: int) -> State:
        """Caches the prompts. They are padded on the left, so new tokens follow without a gap."""
        index = jnp.arange(self.prompt_length) - (self.prompt_length + 1 - lengths[:, None])
        positions = Positions(jnp.maximum(index, 0), (index >= 0).astype(jnp.int32))
        cache = self.model.bind(self.variables).decode(prompts[:, :-1], positions).cache
        return State(repeat_cache(cache, beam), None, prompts[:, -1:], lengths[:, None] - 1)

    def step(self, state: State, last: Int[Array, "batch beam"], t: Step) -> tuple[LogProbs, State]:
        log_probs, decoded = self.decode(state, last, t)
        return log_probs, state._replace(cache=decoded.cache)

    @with_model_precision
    def decode(
        self, state: State, last: Int[Array, "batch beam"], t: Step
    ) -> tuple[LogProbs, StackOutput]:
        model = self.model.bind(self.variables)
        tokens = jnp.where(t == 0, state.first, last).reshape(-1, 1)
        # Only a finished sequence that waits for the others can pass the scheme's limit.
        index = jnp.minimum(state.offset + t, (model.decoder.length_limit() or 2**31) - 1)
        positions = Positions(jnp.repeat(index, last.shape[1], 0), jnp.ones_like(tokens))
        decoded = model.decode(tokens, positions, state.memory, state.cache, self.prompt_length + t)
        log_probs = model.log_probs(decoded, state.memory).reshape(*last.shape, -1)
        return self.allowed(log_probs, may_end=self.may_be_empty | (t > 0)), decoded

    def allowed(self, log_probs: LogProbs, may_end: Any) -> LogProbs:
        """Bans tokens after the softmax, so that the other log-probabilities are unchanged."""
        vocab = jnp.arange(self.model.vocab_size)
        banned = jnp.isin(vocab, jnp.array(self.banned, int))
        is_eos = is_among(vocab, self.eos_ids)
        return jnp.where(banned | jnp.where(may_end, False, is_eos), -jnp.inf, log_probs)

    def reorder(self, state: State, parents: Parents) -> State:
        return state._replace(cache=reorder_cache(state.cache, parents))

    def grow(self, state: State, max_length: int) -> State:
        return state._replace(cache=pad_cache(state.cache, self.prompt_length + max_length))


@jax.jit
def _transposed_kernels(params: Params) -> Params:
    flat = flatten_dict(params)
    return unflatten_dict({path: x.T for path, x in flat.items() if path[-1] == "kernel"})


def repeat_cache(cache: Any, beam: int) -> Any:
    """Repeats each sentence's cache for each of its beams."""

    def repeat(x: Any) -> Any:
        if not isinstance(x, KVCache):
            return jnp.repeat(x, beam, axis=0)
        keys, values = (BeamArray.of(y, beam) for y in (x.keys, x.values))
        return KVCache(keys, values, repeat_cache(x.kept, beam))

    if beam == 1:
        return cache
    return jax.tree.map(repeat, cache, is_leaf=lambda x: isinstance(x, KVCache))


def reorder_cache(cache: Any, parents: Parents) -> Any:
    """Gives each beam the cache of its parent.

    Keys and values are indexed and never copied. The rest, such as an LSTM's state, is small.
    """
    sentences, beam = parents.shape
    indices = (jnp.arange(sentences)[:, None] * beam + parents).ravel()

    def reorder(x: Any) -> Any:
        return x.following(parents) if isinstance(x, BeamArray) else x[indices]

    if beam == 1:
        return cache
    return jax.tree.map(reorder, cache, is_leaf=lambda x: isinstance(x, BeamArray))


def pad_cache(cache: Any, max_length: int) -> Any:
    """Pads the cache to `max_length` tokens. A recurrent state does not grow."""

    def grow(x: Any) -> Any:
        if not isinstance(x, BeamArray):
            return padded(x, max_length, axis=2)
        return BeamArray(
            padded(x.stored, max_length * x.beam, 2), padded(x.ancestors, max_length, 2)
        )

    if not isinstance(cache, Cache):
        return cache
    layers = (KVCache(grow(k), grow(v), padded(kept, max_length, 1)) for k, v, kept in cache.layers)
    return Cache(padded(cache.positions, max_length, axis=1), tuple(layers))
