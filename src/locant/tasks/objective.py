"""What training minimises, and the parts that every task's loss shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.data.packing import PackedSequences
from locant.layers.ops.cross_entropy import summed_cross_entropy
from locant.models.base import Params
from locant.positions.base import Positions
from locant.positions.microbatch import training_rngs
from locant.tasks.own_loss import OwnLoss

Scalar = Float[Array, ""]
Loss = tuple[Scalar, Int[Array, ""]]  # summed over a batch's real tokens, and their number
Step = Int[Array, ""] | int

ROW: Any = jax.ShapeDtypeStruct((1, 1), jnp.int32)
TEXT = ROW, Positions(ROW, ROW)


@dataclass(frozen=True)
class Objective(ABC):
    """A model's loss. It is hashable, so runs with equal objectives share one compiled step."""

    model: Any
    smoothing: float = 0.0
    own_loss: OwnLoss | None = field(default=None, kw_only=True)

    def init(self, key: PRNGKeyArray) -> Params:
        return initial_weights(self.model, key)

    @abstractmethod
    def loss(
        self, params: Params, batch: Any, key: PRNGKeyArray | None = None, step: Step = 0
    ) -> Loss:
        """The batch's loss. With no key there is no dropout and no other noise."""

    def bound(self, params: Params, key: PRNGKeyArray | None = None) -> Any:
        """The model with these weights, and with dropout if there is a key."""
        return self.model.bind({"params": params}, rngs=None if key is None else training_rngs(key))

    def cross_entropy(
        self,
        hidden: Float[Array, "*tokens width"],
        table: Float[Array, "vocab width"],
        targets: Any,
        weights: Array,
    ) -> Scalar:
        """The smoothed cross-entropy of softmax(hidden @ table.T), as a weighted sum."""
        if self.own_loss:  # it needs all the logits at once
            dtype = self.model.target.dtype
            sides = hidden.reshape(weights.size, -1).astype(dtype), table.astype(dtype).T
            logits = jnp.matmul(*sides, preferred_element_type=jnp.float32)
            return weights.ravel().astype(jnp.float32) @ self.losses(logits, jnp.ravel(targets))
        return summed_cross_entropy(
            hidden.reshape(weights.size, -1),
            table,
            jnp.ravel(targets),
            weights.ravel().astype(jnp.float32),
            self.smoothing,
            self.model.target.dtype,
        )

    def losses(self, outputs: Float[Array, "*tokens outputs"], targets: Any) -> Array:
        """The training loss of each token or example, which may be a plug-in's."""
        if self.own_loss is None:
            return label_losses(outputs, targets, self.smoothing)
        return self.own_loss(outputs, _labels(targets, outputs.shape[-1], self.smoothing))


def label_losses(
    outputs: Float[Array, "*tokens outputs"], targets: Any, smoothing: float = 0.0
) -> Float[Array, "*tokens"]:
    """Cross-entropy, or for one output the squared error."""
    if outputs.shape[-1] == 1:
        return (outputs[..., 0] - targets) ** 2
    return optax.softmax_cross_entropy(outputs, _labels(targets, outputs.shape[-1], smoothing))


def _labels(targets: Any, outputs: int, smoothing: float) -> Float[Array, "*tokens outputs"]:
    if outputs == 1:
        return targets[..., None]
    return optax.smooth_labels(jax.nn.one_hot(targets, outputs), smoothing)


def initial_weights(model: Any, key: PRNGKeyArray, shapes: tuple[Any, ...] = TEXT) -> Params:
    """Random weights for a model that takes arguments of these shapes. No forward pass is run."""
    return dict(model.unfused().lazy_init(key, *shapes)["params"])


def positions_of(rows: PackedSequences) -> Positions:
    extras = {name: jnp.asarray(values) for name, values in rows.extras.items()}
    return Positions(jnp.asarray(rows.position), jnp.asarray(rows.segment), extras)
