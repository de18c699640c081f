"""A custom training loss from a plug-in, which replaces cross-entropy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.errors import InputError
from locant.plugins.registry import PLUGINS, remember, require_name

Classes = Float[Array, "*tokens classes"]
LossFunction = Callable[[Classes, Classes], Float[Array, "*tokens"]]
_Function = TypeVar("_Function", bound=LossFunction)


def register_loss(name: str) -> Callable[[_Function], _Function]:
    """Decorator that makes `function(logits, labels)` available to `train.loss` under `name`.

    As in optax, both have a last axis of classes, and the result has a loss for each token, or in
    classification for each example.
    """
    require_name("loss", name)

    def add(function: _Function) -> _Function:
        remember("loss", name, function)
        return function

    return add


@dataclass(frozen=True)
class CustomLoss:
    """A registered loss. Only training calls it, so inference works without its plug-in."""

    name: str
    function: LossFunction | None

    @classmethod
    def named(cls, name: str) -> Self:
        found = PLUGINS.get(("loss", name))
        return cls(name, found.definition if found else None)

    def __call__(self, logits: Classes, labels: Classes) -> Float[Array, "*tokens"]:
        if self.function is None:
            raise InputError(
                f"train.loss={self.name} is not registered. Add --plugin FILE_OR_MODULE."
            )
        try:
            losses = self.function(logits.astype(jnp.float32), labels)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise InputError(f"the loss {self.name!r} failed: {cause}") from error
        if (shape := getattr(losses, "shape", None)) != logits.shape[:-1]:
            raise InputError(
                f"the loss {self.name!r} must give a value for each token: for logits of shape "
                f"{logits.shape} that is {logits.shape[:-1]}, not {shape}."
            )
        return losses

    def check(self) -> None:
        """Traces the function on dummy shapes, which opens no device."""
        given = jax.ShapeDtypeStruct((6, 50), jnp.float32)
        jax.eval_shape(self.__call__, given, given)
