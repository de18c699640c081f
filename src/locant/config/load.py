"""Finds and runs config and experiment files."""

import ast
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ml_collections import ConfigDict

from locant.config.keys import EditableConfig, derived_defaults, flatten, freeze
from locant.config.schema import DERIVED, FIELDS, Config
from locant.errors import InputError, unknown
from locant.plugins.loading import importing_beside
from locant.runs.remote import fetched
from locant.system.files import as_url, read_json

FileKind = Literal["config", "experiment"]
_NOT_INHERITED = {"train.allow_edited_scheme": False}  # it allows one edit, and not the next


def load_config(name: str | Path | None = None) -> ConfigDict:
    """A shipped config by name, a Python file's `get_config()`, or with no name the defaults.

    A run's config.json gives that run's settings. Its folder gives them too, set to start from
    its weights.

    The result is locked, so setting a misspelt key raises.
    """
    settings = {} if name is None else _settings(name)
    if not hasattr(settings, "items"):
        raise InputError(f"{name}: get_config() must return the config, not {settings!r}.")
    return EditableConfig.of(freeze(settings))


def _settings(name: str | Path) -> Any:
    if url := as_url(name):
        run = url.removesuffix("/config.json")
        return _inherited(fetched(run), start_from=url if run == url else "")
    path = Path(name).expanduser()
    if path.suffix.lower() == ".json" and not path.is_dir():
        of_a_run = path.name == "config.json" and path.with_name("run.json").exists()
        return _inherited(path.parent) if of_a_run else _json_object(path)
    if str(name) not in shipped("config") and (path / "run.json").exists():
        return _inherited(path, start_from=str(path))
    return run_file(name, "config")


def _inherited(run: Path, start_from: str = "") -> dict[str, Any]:
    """A run's settings, to resume it or to start from it. Derived defaults are unset again."""
    settings = stored_settings(run) | _NOT_INHERITED
    # Before format 3 no default was derived, and a new run does not inherit the fixed ones.
    renews = start_from and _json_object(run / "run.json").get("format_version") in (1, 2)
    for key, default in derived_defaults(freeze(settings)).items():
        if settings.get(key) == default or (renews and settings.get(key) == FIELDS[key].default):
            settings[key] = None
    return settings | {"train.start_from": start_from} if start_from else settings


def stored_settings(run: Path) -> dict[str, Any]:
    """A run's flat settings, which mean today what they meant when it was stored."""
    settings = {key: FIELDS[key].default for key in DERIVED}  # if the file is older than the key
    settings |= flatten(_json_object(run / "config.json"))
    return with_older_ramp(settings) if has_older_yarn(_json_object(run / "run.json")) else settings


def has_older_yarn(manifest: dict[str, Any]) -> bool:
    """Whether a run.json is of format 1, and `rotary` in that run is the built-in scheme."""
    return manifest.get("format_version") == 1 and "rotary" not in manifest.get("user_schemes", {})


def with_older_ramp(settings: dict[str, Any]) -> dict[str, Any]:
    """Flat settings in which each `rotary(scaling=yarn)` that names no ramp has `ramp=turns`."""
    schemes = {key: text for key, text in settings.items() if key.endswith("positions")}
    return settings | {key: _with_older_ramp(text) for key, text in schemes.items()}


def _with_older_ramp(scheme: Any) -> Any:
    """Leaves the rest of the string as it was written, and a bad one for the parser to refuse."""
    if not isinstance(scheme, str) or "yarn" not in scheme:
        return scheme
    try:
        tree = ast.parse(scheme.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return scheme
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    lasts: list[Any] = [call.keywords[-1] for call in calls if _is_yarn_without_ramp(call)]
    lines = scheme.strip().encode().splitlines(keepends=True)  # columns count bytes
    for row, column in sorted(((k.end_lineno - 1, k.end_col_offset) for k in lasts), reverse=True):
        lines[row] = lines[row][:column] + b", ramp=turns" + lines[row][column:]
    return b"".join(lines).decode() if lasts else scheme


def _is_yarn_without_ramp(call: ast.Call) -> bool:
    options = {keyword.arg: ast.unparse(keyword.value).strip("'") for keyword in call.keywords}
    is_yarn = ast.unparse(call.func) == "rotary" and options.get("scaling") == "yarn"
    return is_yarn and "ramp" not in options


def _json_object(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_json(path), dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def resolve(config: str | Path | ConfigDict | Config, *overrides: Mapping[str, Any]) -> Config:
    return freeze(load_config(config) if isinstance(config, str | Path) else config, *overrides)


def run_file(name: str | Path, kind: FileKind, function: str = "") -> Any:
    """What the file's function returns: by default `get_config()` or `get_experiment()`."""
    path, function = _find(str(name), kind), function or f"get_{kind}"
    try:
        with importing_beside(path):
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
