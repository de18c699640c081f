"""A bidirectional LSTM encoder, and an LSTM decoder with attention (Luong et al. 2015).

A packed sequence holds several sentences, so each recurrence restarts wherever one begins.
"""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from locant.config.schema import ModelConfig
from locant.layers.basic import Dropout, Linear
from locant.layers.ops.attention import dot_products, softmax, weighted_sum
from locant.layers.ops.cache import KVCache
from locant.layers.stack import Stack, StackOutput
from locant.positions.base import Positions, Stream
from locant.positions.microbatch import BATCH_RNG

Vector = Float[Array, "batch width"]
_LOCATION_RADIUS = 7
_over_time = partial(
    nn.scan,
    variable_broadcast="params",
    split_rngs={"params": False, "dropout": True, BATCH_RNG: True},
    in_axes=1,
    out_axes=1,
)


class Cell(NamedTuple):
    hidden: Vector
    state: Vector

    def next(self, gates: Float[Array, "batch 4*width"]) -> "Cell":
        """The forget gate starts mostly open, with a bias of 1 (Jozefowicz et al. 2015)."""
        i, f, g, o = jnp.split(gates.astype(jnp.float32), 4, axis=-1)
        state = nn.sigmoid(f + 1) * self.state + nn.sigmoid(i) * jnp.tanh(g)
        return Cell(nn.sigmoid(o) * jnp.tanh(state), state)


class LstmEncoder(Stack):
    def setup(self) -> None:
        super().setup()
        self.forwards = [_Direction(self.config, False) for _ in range(self.layers)]
        self.backwards = [_Direction(self.config, True) for _ in range(self.layers)]

    def __call__(self, x: Stream, positions: Positions, *_: Any, **__: Any) -> StackOutput:
        x = self.dropout(self.positions.embed(x, positions))
        for directions in zip(self.forwards, self.backwards, strict=True):
            x = self.dropout(jnp.concatenate([read(x, positions) for read in directions], axis=-1))
        return StackOutput(self.norm(x))


class _Direction(nn.Module):
    config: ModelConfig
    backwards: bool

    @nn.compact
    def __call__(self, x: Stream, positions: Positions) -> Float[Array, "batch length width"]:
        width = self.config.lstm_width // 2
        before = jnp.roll(positions.segment, -1 if self.backwards else 1, axis=1)

        def step(
            recurrent: Linear, cell: Cell, gates: Vector, begins: Array
        ) -> tuple[Cell, Vector]:
            cell = _reset_at(cell, Cell(0, 0), begins)  # type: ignore[arg-type]
            cell = cell.next(gates + recurrent(cell.hidden))
            return cell, cell.hidden

        return _over_time(step, reverse=self.backwards)(
            Linear(self.config, 4 * width, name="recurrent"),
            Cell(*jnp.zeros((2, len(x), width))),
            Linear(self.config, 4 * width, name="input")(x),
            positions.segment != before,
        )[1]


class _State(NamedTuple):
    cells: tuple[Cell, ...]
    attentional: Vector  # the last output, fed back in: Luong's input feeding
    weights: Float[Array, "batch source"]


class LstmDecoder(Stack):
    def setup(self) -> None:
        super().setup()
        width = self.config.lstm_width
        self.key, self.bridge = Linear(self.config, width), Linear(self.config, width)
        self.input = Linear(self.config, 4 * width)
        self.step = _Step(self.config)

    def __call__(
        self, x: Stream, positions: Positions, memory: Any = None, cache: Any = None, *_: Any
    ) -> StackOutput:
        [source], mask = memory.layers, memory.mask(positions)
        # A sentence starts from the mean of its source, with its attention on the first token.
        whole = memory.replace(focus=None).mask(positions)
        uniform = whole / jnp.maximum(whole.sum(axis=-1, keepdims=True), 1)
        mean = weighted_sum(uniform[:, None].astype(source.values.dtype), source.values)
        bridged = jnp.tanh(self.bridge(mean.reshape(*x.shape[:2], -1))).astype(jnp.float32)
        first = (whole & (memory.positions.index == 0)[:, None]).reshape(*x.shape[:2], -1)

        def step(module: _Step, state: _State, *inputs: Array) -> tuple[_State, Any]:
            gates, begins, hidden, weights, visible = inputs
            start = _State((Cell(hidden, 0),) * self.layers, 0, weights)  # type: ignore[arg-type]
            state = module(_reset_at(state, start, begins), gates, source, visible)
            return state, (state.attentional, state.weights)

        cache = cache or self._zero_state(len(x), mask.shape[-1])
        gates = self.input(self.dropout(self.positions.embed(x, positions)))
        inputs = gates, positions.index == 0, bridged, first, mask.reshape(first.shape)
        state, (output, weights) = _over_time(step)(self.step, cache, *inputs)
        return StackOutput(self.norm(output), state, alignments=(weights.reshape(mask.shape),))

    def source_keys_and_values(self, encoded: StackOutput) -> list[KVCache]:
        """Luong's general score, h W s. The entries of s have unit variance, so it is scaled."""
        scale = self.config.lstm_width**-0.5 if self.config.scale_attention else 1.0
        keys = self.key(encoded.output) * scale
        values = encoded.output.astype(self.config.dtype)
        return [KVCache(keys[:, None], values[:, None])]

    def _zero_state(self, rows: int, source: int) -> _State:
        cells = (Cell(*jnp.zeros((2, rows, self.config.lstm_width))),) * self.layers
        return _State(cells, *(jnp.zeros((rows, n)) for n in (self.config.d_model, source)))


class _Step(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self, state: _State, gates: Vector, source: KVCache, mask: Bool[Array, "batch source"]
    ) -> _State:
        config, dropout = self.config, Dropout(self.config.dropout)
        x, cells = state.attentional, []
        for i, cell in enumerate(state.cells):
            recurrent = Linear(config, 4 * config.lstm_width, name=f"recurrent_{i}")
            fed_back = recurrent(jnp.concatenate([x, cell.hidden], axis=-1))
            cells.append(cell.next(fed_back + gates if i == 0 else fed_back))
            x = dropout(cells[-1].hidden)

        # Attention has one head, and a sentence's beams are its queries.
        sentences, dtype = len(source.keys), source.keys.dtype
        logits = dot_products(x.reshape(sentences, 1, -1, x.shape[-1]).astype(dtype), source.keys)
        if config.location_aware:
            logits += LocationScore(config, name="location")(x, state.weights).reshape(logits.shape)
        weights = softmax(logits, mask.reshape(logits[:, 0].shape))
        context = weighted_sum(weights.astype(dtype), source.values).reshape(x.shape)
        output = Linear(config, config.d_model, name="output")(jnp.concatenate([context, x], -1))
        attentional = dropout(jnp.tanh(output.astype(jnp.float32)))
        return _State(tuple(cells), attentional, weights.reshape(mask.shape))


def _reset_at(state: Any, start: Any, begins: Bool[Array, " batch"]) -> Any:
    return jax.tree.map(lambda old, new: jnp.where(begins[:, None], new, old), state, start)


class LocationScore(nn.Module):
    """Location-aware attention, after Chorowski et al. 2015: e_j += sum_o f_o alpha'_(j+o).

    The previous weights alpha' are convolved with the filter f = W h + b. That equals Luong's score
    for keys that have the convolution's features added to them.
    """

    config: ModelConfig

    @nn.compact
    def __call__(
        self, hidden: Float[Array, "batch width"], previous: Float[Array, "batch source"]
    ) -> Float[Array, "batch source"]:
        taps, length = 2 * _LOCATION_RADIUS + 1, previous.shape[1]
        padded = jnp.pad(previous, [(0, 0), (_LOCATION_RADIUS, _LOCATION_RADIUS)])
        around = jnp.stack([padded[:, tap : tap + length] for tap in range(taps)], axis=1)
        return (Linear(self.config, taps, name="filter")(hidden)[:, :, None] * around).sum(axis=1)
