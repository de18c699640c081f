"""A config.json of the transformers library."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from locant.config.schema import FIELDS, DataConfig, TrainConfig
from locant.config.values import checked
from locant.errors import InputError

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "silu": "silu", "swish": "silu"} | dict.fromkeys(
    ["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh"
)


@dataclass
class TheirSettings:
    name: str  # of the model, for messages
    settings: dict[str, Any]

    def setting(self, key: str) -> int:
        """A size that must be given."""
        if (size := self.settings.get(key)) is None:
            raise InputError(f"the config.json of {self.name} does not give {key}.")
        if type(size) is not int or size < 0:
            raise InputError(f"the config.json of {self.name} has {key}={size!r}: not a count.")
        return size

    def require(self, **usual: Any) -> None:
        """Refuses a variant of the family that our layers would compute differently."""
        for key, value in usual.items():
            if self.settings.get(key, value) != value:
                raise InputError(
                    f"{self.name} has {key}={self.settings[key]}, and locant imports only {value}."
                )

    def require_class(self, *endings: str) -> None:
        """Refuses a checkpoint whose head is for another job."""
        for given in self.settings.get("architectures") or ():
            if not given.endswith(endings):
                raise InputError(
                    f"{self.name} is a {given}. Of its family, locant imports those whose class "
                    f"ends in {' or '.join(endings)}."
                )

    def activation(self, name: str) -> str:
        if name not in _ACTIVATIONS:
            raise InputError(f"{self.name} has the activation {name}, which locant lacks.")
        return _ACTIVATIONS[name]


def their_activation(ours: str) -> str:
    return "gelu_new" if ours == "gelu_tanh" else ours


def with_room_for_a_row(keys: dict[str, Any], overrides: Mapping[str, Any] = {}) -> dict[str, Any]:
    """The config keys, with a batch of at least one row. Without that, no config is valid."""
    row = {**keys, **overrides}.get("data.max_length", DataConfig.max_length)
    row = checked("data.max_length", row, FIELDS["data.max_length"].type)
    return keys | {"train.batch_tokens": max(row, TrainConfig.batch_tokens)}
