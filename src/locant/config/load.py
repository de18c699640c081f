"""Finds and runs config and experiment files."""

import dataclasses
import runpy
import traceback
from pathlib import Path
from typing import Any, Literal

from ml_collections import ConfigDict

from locant.config.keys import flatten, freeze
from locant.config.schema import Config
from locant.errors import InputError, unknown
from locant.files import read_json

FileKind = Literal["config", "experiment"]


def load_config(name: str | Path | None = None) -> ConfigDict:
    """A shipped config by name, a Python file's `get_config()`, or with no name the defaults.

    A run's config.json gives that run's settings. Its folder gives them too, set to start from
    its weights.

    The result is locked, so setting a misspelt key raises.
    """
    settings = {} if name is None else _settings(name)
    if not hasattr(settings, "items"):
        raise InputError(f"{name}: get_config() must return the config, not {settings!r}.")
    return ConfigDict(dataclasses.asdict(freeze(settings))).lock()


def _settings(name: str | Path) -> Any:
    path = Path(name).expanduser()
    if path.suffix == ".json" and not path.is_dir():
        return read_json(path)
    if str(name) not in shipped("config") and (path / "run.json").exists():
        return flatten(read_json(path / "config.json")) | {"train.start_from": str(path)}
    return run_file(name, "config")


def resolve(config: str | Path | ConfigDict | Config, *overrides: dict[str, Any]) -> Config:
    return freeze(load_config(config) if isinstance(config, str | Path) else config, *overrides)


def run_file(name: str | Path, kind: FileKind, function: str = "") -> Any:
    """What the file's function returns: by default `get_config()` or `get_experiment()`."""
    path, function = _find(str(name), kind), function or f"get_{kind}"
    try:
        namespace = runpy.run_path(str(path))
        if function not in namespace:
            raise InputError(f"it defines no {function}().")
        return namespace[function]()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{path}{lines[-1] if lines else ''}: {cause}") from error


def shipped(kind: FileKind) -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds both folders inside the package; a checkout holds them at its top.
    top = package / "shipped" if (package / "shipped").is_dir() else package.parents[1]
    return {path.stem: path for path in sorted((top / f"{kind}s").glob("*.py"))}


def _find(name: str, kind: FileKind) -> Path:
    if name.endswith(".py"):
        if not Path(name).expanduser().is_file():
            raise InputError(f"the {kind} file {name} does not exist.")
        return Path(name).expanduser()
    if name not in shipped(kind):
        raise unknown(kind, name, shipped(kind))
    return shipped(kind)[name]
