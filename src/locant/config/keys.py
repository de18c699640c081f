"""Converts between the frozen config and its flat form, {"model.dropout": 0.1, ...}."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ml_collections import ConfigDict

from locant.config.combinations import refuse_clashes
from locant.config.schema import DERIVED, FIELDS, KEYS, Config, Length
from locant.config.values import checked
from locant.errors import InputError, shown, unknown
from locant.tasks.registry import TASKS

Settings = Mapping[str, Any] | Config


def flatten(nested: Settings, prefix: str = "") -> dict[str, Any]:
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


def freeze(*layers: Settings) -> Config:
    """Validates settings, nested or flat. Later layers win, and unset keys take their default.

    A key whose default depends on other keys gets it after all the layers are applied. None
    unsets such a key.
    """
    flat = {key: value for layer in layers for key, value in given(layer).items()}
    refuse_unknown(flat)
    unset = frozenset(key for key in DERIVED if flat.get(key) is None)
    config = _build(Config, {key: flat[key] for key in flat if key not in unset}, prefix="")
    checked("task", config.task, Literal[tuple(TASKS)])
    defaults = derived_defaults(config)
    config = _build(Config, flat | {key: defaults[key] for key in unset}, prefix="")
    object.__setattr__(config, "unset", unset)
    checked("data.eval_lengths", max(config.data.window_lengths), Length)
    refuse_clashes(config)
    return config


def given(settings: Settings) -> dict[str, Any]:
    """The flat settings, with None for each key that is left to its derived default."""
    unset = settings.unset if isinstance(settings, Config | EditableConfig) else ()
    return flatten(settings) | dict.fromkeys(unset)


def derived_defaults(config: Any) -> dict[str, Any]:
    """The default of each key in DERIVED, for a frozen or an editable config."""
    of_task = TASKS[config.task].defaults(config) if config.task in TASKS else {}
    return {key: FIELDS[key].default for key in DERIVED} | of_task


class EditableConfig(ConfigDict):
    """A ConfigDict in which an unset key reads as the default that the other keys imply."""

    @classmethod
    def of(cls, config: Config) -> ConfigDict:
        nested = dataclasses.asdict(config)
        for key in config.unset:
            section, _, name = key.partition(".")
            nested[section][name] = None
        editable = cls()
        for name, value in nested.items():
            editable[name] = _Section(value) if isinstance(value, dict) else value
        return editable.lock()

    @property
    def unset(self) -> set[str]:
        return {
            f"{section}.{name}"
            for section, keys in self.items()
            if isinstance(keys, _Section)
            for name, value in keys.items(preserve_field_references=True)
            if value is None
        } & DERIVED

    def __getitem__(self, name: str) -> Any:
        if isinstance(value := super().__getitem__(name), _Section):
            # Set on access, so that copies work as well.
            object.__setattr__(value, "_place", (self, name))
        return value


class _Section(ConfigDict):
    """A section of an EditableConfig. It holds None for an unset key."""

    def __getitem__(self, name: str) -> Any:
        if (value := super().__getitem__(name)) is None and "_place" in vars(self):
            config, section = vars(self)["_place"]
            return derived_defaults(config).get(f"{section}.{name}")
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self:
            ConfigDict({name: self[name]})[name] = value  # checks the type, of an unset key too
        super().__setitem__(name, value)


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
