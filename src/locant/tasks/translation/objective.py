"""The translation loss: cross-entropy of each target token, given the tokens before it."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.data.packing import Batch, Rows
from locant.data.trees.tree import EXTRAS
from locant.data.vocabulary import BOS
from locant.layers.ops.cross_entropy import summed_cross_entropy
from locant.layers.stack import Memory, StackOutput
from locant.models.base import Params, Tokens
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.base import Positions

Scalar = Float[Array, ""]


class Feeding(Protocol):
    """Changes the tokens that the decoder reads in training. The model is bound."""

    def __call__(
        self,
        model: EncoderDecoder,
        tokens: Tokens,
        positions: Positions,
        memory: Memory,
        key: PRNGKeyArray,
        step: Int[Array, ""] | int,
    ) -> Tokens: ...


class Penalty(Protocol):
    """Adds to the training loss, as a sum over the real target tokens."""

    def __call__(self, decoded: StackOutput, positions: Positions, memory: Memory) -> Scalar: ...


@dataclass(frozen=True)
class TranslationObjective:
    model: EncoderDecoder
    smoothing: float = 0.0
    feedings: tuple[Feeding, ...] = ()
    penalties: tuple[Penalty, ...] = ()

    def init(self, key: PRNGKeyArray) -> Params:
        # Given only shapes, lazy_init draws the weights and skips the forward pass.
        row = jax.ShapeDtypeStruct((1, 1), jnp.int32)
        positions = Positions(row, row)  # type: ignore[arg-type]
        with_trees = positions.replace(extras=dict.fromkeys(EXTRAS, row))
        return dict(self.model.lazy_init(key, row, with_trees, row, positions)["params"])

    def loss(
        self,
        params: Params,
        batch: Batch,
        key: PRNGKeyArray | None = None,
        step: Int[Array, ""] | int = 0,
    ) -> tuple[Scalar, Int[Array, ""]]:
        model = self.bound(params, key)
        source, source_positions, fed, positions = model_inputs(batch)
        memory, real = model.encode(source, source_positions), positions.segment > 0
        if key is not None:
            for i, feeding in enumerate(self.feedings):
                fed = feeding(model, fed, positions, memory, jax.random.fold_in(key, i), step)
        decoded = model.decode(fed, positions, memory)
        total = self.cross_entropy(model, decoded, memory, batch.target.tokens, real)
        if key is not None:
            total += sum(penalty(decoded, positions, memory) for penalty in self.penalties)
        return total, real.sum()

    def token_log_probs(self, params: Params, batch: Batch) -> Float[Array, "rows length"]:
        """A sentence's sum is log P(target | source)."""
        model = self.bound(params, None)
        source, source_positions, fed, positions = model_inputs(batch)
        memory = model.encode(source, source_positions)
        log_probs = model.log_probs(model.decode(fed, positions, memory), memory)
        return jnp.where(positions.segment > 0, picked(log_probs, batch.target.tokens), 0)

    def bound(self, params: Params, key: PRNGKeyArray | None) -> Any:
        return self.model.bind({"params": params}, rngs=None if key is None else {"dropout": key})

    def cross_entropy(
        self, model: Any, decoded: StackOutput, memory: Memory, targets: Any, counted: Array
    ) -> Scalar:
        weights = counted.astype(jnp.float32)
        if model.config.copy_source:  # a mixture needs the whole distribution
            log_probs, e = model.log_probs(decoded, memory), self.smoothing
            return -jnp.sum(
                weights * ((1 - e) * picked(log_probs, targets) + e * log_probs.mean(-1))
            )
        return summed_cross_entropy(
            decoded.output.reshape(weights.size, -1),
            model.output_table,
            jnp.ravel(targets),
            weights.ravel(),
            self.smoothing,
            model.target.dtype,
        )


def picked(log_probs: Float[Array, "*slots choices"], choice: Any) -> Float[Array, "*slots"]:
    return jnp.take_along_axis(log_probs, choice[..., None], axis=-1)[..., 0]


def model_inputs(batch: Batch) -> tuple[Tokens, Positions, Tokens, Positions]:
    source, target = map(positions_of, batch)
    return jnp.asarray(batch.source.tokens), source, shifted(batch.target.tokens, target), target


def shifted(tokens: Any, positions: Positions) -> Tokens:
    """The decoder reads the target shifted right, with BOS at the start of each sentence."""
    return jnp.where(positions.index == 0, BOS, jnp.roll(tokens, 1, axis=1))


def positions_of(rows: Rows) -> Positions:
    extras = {name: jnp.asarray(values) for name, values in rows.extras.items()}
    return Positions(jnp.asarray(rows.position), jnp.asarray(rows.segment), extras)
