"""Continues prompts with a decoder-only model, through the cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int

from locant.config.schema import DecodeConfig
from locant.data.lengths import power_of_two
from locant.data.vocabulary import EOS, Tokeniser
from locant.decoding.search import LogProbs, Parents, Requests, Step
from locant.decoding.stages import Stage, run_search
from locant.decoding.stepper import decoding_variables
from locant.decoding.writers import search_for
from locant.errors import DivergedError
from locant.layers.cache import Cache, Carry
from locant.models.base import Params, Tokens
from locant.models.decoder_only import DecoderOnly
from locant.positions.base import Positions
from locant.terminal import progress_bar

_SHORTEST_BUCKET, _FULL_BATCH_LENGTH = 16, 128


class Continuation(NamedTuple):
    ids: list[int]  # without EOS
    cut: bool  # it reached its limit


class _State(NamedTuple):
    """Every array has a row for each beam."""

    past: Cache
    last: Int[Array, "rows 1"]  # the prompt's last token, which the first step reads
    position: Int[Array, "rows 1"]  # of that token


class _Stepper(struct.PyTreeNode):
    model: DecoderOnly = struct.field(pytree_node=False)
    variables: dict[str, Any]
    banned: tuple[int, ...] = struct.field(pytree_node=False)
    may_be_empty: bool = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)  # the slots that the prompts take

    @partial(jax.jit, static_argnames="beam")
    def start(self, prompts: Tokens, lengths: Int[Array, " batch"], beam: int) -> _State:
        """Prompts are padded on the left, so that new tokens follow them without a gap."""
        index = jnp.arange(self.width) - (self.width + 1 - lengths[:, None])
        positions = Positions(jnp.maximum(index, 0), (index >= 0).astype(jnp.int32))
        past = self.model.bind(self.variables).decode(prompts[:, :-1], positions).past
        state = _State(past, prompts[:, -1:], lengths[:, None] - 1)
        return jax.tree.map(lambda x: jnp.repeat(x, beam, axis=0), state)

    def step(
        self, state: _State, last: Int[Array, "batch beam"], t: Step
    ) -> tuple[LogProbs, _State]:
        model, tokens = self.model.bind(self.variables), last.reshape(-1, 1)
        tokens = jnp.where(t == 0, state.last, tokens)
        # Only a row that has ended, and waits for the others, can pass the scheme's limit.
        index = jnp.minimum(state.position + t, (self.model.stack().length_limit() or 2**31) - 1)
        positions = Positions(index, jnp.ones_like(tokens))
        decoded = model.decode(tokens, positions, state.past, self.width + t)
        logits = jax.lax.optimization_barrier(model.logits(decoded.output[:, 0]))
        vocab = jnp.arange(self.model.vocab_size)
        banned = jnp.isin(vocab, jnp.array(self.banned, int))
        banned |= (vocab == EOS) & (t == 0) & (not self.may_be_empty)
        log_probs = jnp.where(banned, -jnp.inf, jax.nn.log_softmax(logits))
        return log_probs.reshape(*last.shape, -1), state._replace(past=decoded.past)

    def follow(self, state: _State, parents: Parents) -> _State:
        if parents.shape[1] == 1:
            return state
        return state._replace(past=Carry(state.past).following(parents).arrays)

    def widen(self, state: _State, slots: int) -> _State:
        return state._replace(past=state.past.widened(self.width + slots))


class Continuer:
    def __init__(
        self,
        model: DecoderOnly,
        vocabulary: Tokeniser,
        settings: DecodeConfig,
        tokens: int,
        may_be_empty: bool,
    ) -> None:
        """Adds up to so many `tokens`, EOS included, and fewer where the scheme's table ends."""
        self.model = model.unfused()
        self.settings, self.tokens, self.may_be_empty = settings, tokens, may_be_empty
        self.banned = tuple(mark for mark in vocabulary.marks if mark != EOS)
        self.length_limit = model.stack().length_limit()

    def __call__(
        self, params: Params, prompts: Sequence[list[int]], lines: Sequence[int] = ()
    ) -> list[Continuation]:
        """Each prompt holds at least the start mark. Its line seeds its draws."""
        variables, lines = decoding_variables(self.model, params), lines or range(len(prompts))
        found: dict[int, Continuation] = {}
        with progress_bar("Generating", len(prompts)) as show:
            for width, rows, members in self._batches(prompts):
                stepper = _Stepper(self.model, variables, self.banned, self.may_be_empty, width)
                own = self._continue(stepper, rows, [(prompts[i], lines[i]) for i in members])
                found.update(zip(members, own, strict=True))
                show(len(found), f"{len(found):,} texts")
        return [found[i] for i in range(len(prompts))]

    def _batches(self, prompts: Sequence[list[int]]) -> Iterator[tuple[int, int, list[int]]]:
        """A width, a number of rows and the members. Powers of two keep the shapes few."""
        buckets = defaultdict(list)
        for i, prompt in enumerate(prompts):
            buckets[max(_SHORTEST_BUCKET, power_of_two(len(prompt) - 1))].append(i)
        for width, members in buckets.items():
            rows = self.settings.batch_size * _FULL_BATCH_LENGTH // max(width, _FULL_BATCH_LENGTH)
            rows = max(1, min(rows, power_of_two(len(members))))
            for first in range(0, len(members), rows):
                yield width, rows, members[first : first + rows]

    def _continue(
        self, stepper: _Stepper, rows: int, inputs: list[tuple[list[int], int]]
    ) -> Iterator[Continuation]:
        tokens, lengths = np.zeros((rows, stepper.width + 1), np.int32), np.ones(rows, np.int32)
        requests: Any = Requests(*np.zeros((2, rows), np.int32))
        for row, (prompt, line) in enumerate(inputs):
            tokens[row, -len(prompt) :], lengths[row] = prompt, len(prompt)
            room = self.length_limit + 1 - len(prompt) if self.length_limit else self.tokens
            requests.limits[row], requests.lines[row] = min(self.tokens, room), line
        search = search_for(self.settings, n_best=1)
        state = stepper.start(tokens, lengths, search.beam)
        found = run_search(search, stepper, state, requests, [Stage(rows, self.tokens)])
        for row in range(len(inputs)):
            if not np.isfinite(found.score[row, 0]):
                raise DivergedError("the model's probabilities are not finite")
            ids = found.tokens[row, 0, : requests.limits[row]].tolist()
            yield Continuation(ids[: ids.index(EOS)] if EOS in ids else ids, EOS not in ids)
