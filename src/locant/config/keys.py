"""Converts between the frozen config and its flat form, {"model.dropout": 0.1, ...}."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from locant.config.combinations import refuse_clashes
from locant.config.limits import require_within_limit
from locant.config.schema import KEYS, Config
from locant.config.values import checked
from locant.errors import InputError, shown, unknown
from locant.tasks.registry import TASKS


def flatten(nested: Mapping[str, Any] | Config, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    items = dataclasses.asdict(nested) if isinstance(nested, Config) else nested
    # A ConfigDict is no Mapping, though it acts as one.
    if not hasattr(items, "items"):
        raise InputError(f"a config maps keys to values, which {shown(items)} does not.")
    for name, value in items.items():
        if hasattr(value, "items") and not prefix:  # sections hold no sections
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def freeze(*layers: Mapping[str, Any] | Config) -> Config:
    """Validates settings, nested or flat. Later layers win, and unset keys take their default."""
    flat = {key: value for layer in layers for key, value in flatten(layer).items()}
    refuse_unknown(flat)
    config = _build(Config, flat, prefix="")
    checked("task", config.task, Literal[tuple(TASKS)])
    require_within_limit("data.eval_lengths", max(config.data.window_lengths))
    refuse_clashes(config)
    return config


def refuse_unknown(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in KEYS:
            misplaced = [name for name in KEYS if name.endswith("." + key.rpartition(".")[2])]
            raise unknown("config key", key, misplaced or KEYS)


def _build(section: Any, flat: dict[str, Any], prefix: str) -> Any:
    values = {}
    for field in dataclasses.fields(section):
        key = prefix + field.name
        if dataclasses.is_dataclass(field.type):
            values[field.name] = _build(field.type, flat, f"{key}.")
        elif key in flat:
            values[field.name] = checked(key, flat[key], field.type)
    return section(**values)


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    before, after = flatten(old), flatten(new)
    return {key: (before[key], after[key]) for key in before if before[key] != after[key]}
