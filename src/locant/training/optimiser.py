"""The learning rate schedules, and Adam or Muon with decoupled weight decay."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int

from locant.config.schema import TrainConfig
from locant.models.base import Params
from locant.tasks.model_checks import WEIGHTS_AT

Name = tuple[str, ...]  # a weight's path in the tree
Scalar = Float[Array, ""]

# About the size of an entry of Adam's update, so that both take one rate (Liu et al. 2025).
_MUON_RMS = 0.2


class State(NamedTuple):
    params: Params
    first_moment: Params
    second_moment: Params  # stays 0 for Muon's matrices

    @classmethod
    def initial(cls, params: Params) -> Self:
        def zeros() -> Params:
            return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), params)

        return cls(params, zeros(), zeros())


def is_decayed(name: Name) -> bool:
    """Whether it is a linear map or a table of tokens. No weight of a position scheme is."""
    is_matrix = name[-1] == "kernel" or name[-1].endswith("embedding")
    return is_matrix and name[:2] not in WEIGHTS_AT.values()


def is_hidden_matrix(name: Name) -> bool:
    """Whether it is a linear map inside a stack, which is what Muon is for."""
    return is_decayed(name) and name[0] in ("encoder", "decoder")


@dataclass(frozen=True)
class Optimiser:
    """It holds only what the compiled program depends on, and so not the learning rate."""

    muon: bool
    beta1: float
    beta2: float
    epsilon: float
    clip_norm: float
    weight_decay: float

    @classmethod
    def of(cls, train: TrainConfig) -> Self:
        adam = train.adam_beta1, train.adam_beta2, train.adam_epsilon
        return cls(train.optimizer == "muon", *adam, train.clip_norm, train.weight_decay)

    def apply(
        self, state: State, gradient: Params, norm: Scalar, step: Int[Array, ""], rate: Scalar
    ) -> State:
        """The state after update `step`, which counts from 1. `norm` is the gradient's."""
        # optax.clip_by_global_norm rounds differently, which would change stored runs' results.
        clip = jnp.minimum(1, self.clip_norm / norm) if self.clip_norm else 1.0
        weights, first, second = map(flatten_dict, state)
        for name, g in flatten_dict(gradient).items():
            if self.muon and is_hidden_matrix(name):
                direction, first[name] = _muon(clip * g, first[name], step)
            else:
                adam = optax.scale_by_adam(self.beta1, self.beta2, self.epsilon)
                moments = optax.ScaleByAdamState(step - 1, first[name], second[name])
                direction, (_, first[name], second[name]) = adam.update(clip * g, moments)
            if self.weight_decay and is_decayed(name):
                direction += self.weight_decay * weights[name]
            weights[name] = weights[name] - rate * direction
        return State(*map(unflatten_dict, (weights, first, second)))


def _muon(
    gradient: Float[Array, "inputs outputs"],
    momentum: Float[Array, "inputs outputs"],
    step: Int[Array, ""],
) -> tuple[Float[Array, "inputs outputs"], Float[Array, "inputs outputs"]]:
    """Nesterov's momentum with its singular values brought near 1 (Jordan et al. 2024)."""
    muon = optax.contrib.scale_by_muon()
    before = muon.init(momentum)._replace(count=step - 1, mu=momentum)
    orthogonal, after = muon.update(gradient, before)
    return _MUON_RMS * max(gradient.shape) ** 0.5 * orthogonal, after.mu


def learning_rate(train: TrainConfig, step: int) -> float:
    """The rate at a step, from 1: a linear rise to `train.learning_rate`, then the decay.

    With a peak of (d_model * warmup)^-0.5, inverse_sqrt is equation 3 of Vaswani et al. 2017.
    It is computed on the host, so a new rate or schedule needs no compilation.
    """
    warmup = max(train.warmup_steps, 1)
    if step <= warmup:
        return train.learning_rate * step / warmup
    if train.schedule == "inverse_sqrt":
        return train.learning_rate * math.sqrt(warmup / step)
    start = train.decay_start(train.steps)
    # Reaches 0 just after the last step, which would otherwise be wasted.
    decayed = max(0, step - start) / (train.steps + 1 - start)
    left = (1 + math.cos(math.pi * decayed)) / 2 if train.schedule == "cosine" else 1 - decayed
    return train.learning_rate * left
