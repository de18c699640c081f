"""One update, as a pure function of one device's share of the batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.config.schema import TrainConfig
from locant.models.base import Params
from locant.positions.microbatch import microbatch
from locant.tasks.objective import Objective
from locant.training.optimiser import Optimiser, State
from locant.training.sharding import AXIS, summed_over_devices, with_whole_schemes

Gradient = tuple[Float[Array, ""], Int[Array, ""], Params]  # after the loss and the tokens


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    tokens: Int[Array, ""]
    gradient_norm: Float[Array, ""]


@dataclass(frozen=True)
class Update:
    """The update of an objective. It holds only what the compiled program depends on."""

    objective: Objective
    optimiser: Optimiser
    stacked: bool = False  # every array has an axis of runs: a batch's after its rows

    @classmethod
    def of(cls, objective: Objective, train: TrainConfig, stacked: bool = False) -> Self:
        return cls(objective, Optimiser.of(train), stacked)

    def __call__(
        self, state: State, microbatches: Any, seed: Array, step: Array, learning_rate: Array
    ) -> tuple[State, Outcome]:
        gradient = self.gradient(state.params, microbatches, seed, step)
        return self.apply(state, gradient, step, learning_rate)

    def gradient(self, *inputs: Any) -> Gradient:
        """The half that each device runs on its own rows."""
        return (jax.vmap(self._gradient, (0, 2, 0, 0)) if self.stacked else self._gradient)(*inputs)

    def apply(self, *inputs: Any) -> tuple[State, Outcome]:
        """The half that needs no rows, and knows nothing of devices."""
        return (jax.vmap(self._apply) if self.stacked else self._apply)(*inputs)

    def _gradient(
        self, params: Params, microbatches: Any, seed: Int[Array, ""], step: Int[Array, ""]
    ) -> Gradient:
        def loss_of(params: Params, batch: Any, key: PRNGKeyArray) -> Any:
            return self.objective.loss(with_whole_schemes(params), batch, key, step=step)

        # Stored runs resume with the same noise only if the key is derived in exactly this way.
        key = jax.random.fold_in(jax.random.key(seed), step)
        [key] = jax.random.split(jax.random.fold_in(key, 0), 1)
        with self.objective.model.target.precision():
            return mean_gradient(loss_of, params, microbatches, key)

    def _apply(
        self, state: State, found: Gradient, step: Int[Array, ""], learning_rate: Float[Array, ""]
    ) -> tuple[State, Outcome]:
        loss, tokens, gradient = found
        norm = optax.tree.norm(gradient)
        with self.objective.model.target.precision():
            state = self.optimiser.apply(state, gradient, norm, step, learning_rate)
        return state, Outcome(loss, tokens, norm)


def mean_gradient(
    loss_of: Callable[..., Any], params: Params, microbatches: Any, key: PRNGKeyArray
) -> Gradient:
    """Sums over microbatches and devices, and divides once by all their real tokens.

    A mean of means would weigh a token by how full its microbatch happened to be.
    """
    count = len(jax.tree.leaves(microbatches)[0])
    indices = count * jax.lax.axis_index(AXIS) + jnp.arange(count)

    def add(sums: Any, inputs: tuple[Any, Int[Array, ""]]) -> tuple[Any, None]:
        batch, index = inputs
        with microbatch(index, count * jax.lax.axis_size(AXIS)):
            part = jax.value_and_grad(loss_of, has_aux=True)(params, batch, key)
        return optax.tree.add(sums, part), None

    zeros = (jnp.float32(0), jnp.int32(0)), optax.tree.zeros_like(params)
    (sums, gradient), _ = jax.lax.scan(add, zeros, (microbatches, indices))
    loss, tokens = jax.lax.psum(sums, AXIS)
    return loss / tokens, tokens, optax.tree.scale(1 / tokens, summed_over_devices(gradient))
