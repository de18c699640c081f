"""Reads older formats as the present one. Nothing here writes to a folder.

- Format 1: `rotary(scaling=yarn)` meant what is now `rotary(scaling=yarn, ramp=turns)`.
- Formats 1 and 2: no default depended on another key, plug-ins were recorded in three places, and
  final scores were computed in the precision of training.
"""

import ast
from collections.abc import Collection
from pathlib import Path
from typing import Any

from locant.config.keys import flatten
from locant.config.schema import DERIVED, FIELDS, Config
from locant.errors import InputError
from locant.runs.record import FORMAT, RunRecord, read_versioned


def migrated_record(stored: dict[str, Any]) -> dict[str, Any]:
    """A run.json in the present format."""
    if stored["format_version"] == FORMAT:
        return stored
    plugins = {
        label: {"sha256": None, "definition_sha256": sha256}
        for label, sha256 in stored.get("own_code", {}).items()
    }
    for name, sha256 in stored["user_schemes"].items():
        fingerprints = stored.get("fingerprints", {}).get(name)
        code = {"sha256": None, "definition_sha256": sha256, "fingerprints": fingerprints}
        plugins[f"scheme {name!r}"] = code
    return stored | {"first_format": stored["format_version"], "plugins": plugins}


def migrated_settings(
    settings: dict[str, Any], format_version: int, plugins: Collection[str] = ()
) -> dict[str, Any]:
    """Stored flat settings that mean today what they meant then. `plugins` are a run's labels."""
    settings = {key: FIELDS[key].default for key in DERIVED} | settings
    has_older_yarn = format_version == 1 and "scheme 'rotary'" not in plugins
    return with_older_ramp(settings) if has_older_yarn else settings


def training_dtype(record: RunRecord, config: Config) -> str:
    """The precision of a run's last start. Format 1 recorded only its devices."""
    last = record.produced_by[-1] if record.produced_by else None
    if last and last.dtype:
        return last.dtype
    if config.model.dtype != "auto":
        return config.model.dtype
    return "bfloat16" if last and set(last.devices) - {"cpu"} else "float32"


def migrated_sweep(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A sweep.json in the present format. Its runs each keep their own.

    Formats 1 and 2 hold no plug-ins. Their runs' inputs are read from the run folders at a launch.
    """
    if (version := stored["format_version"]) == FORMAT:
        return stored
    planned = stored.get("planned", {})
    names = {*planned, *(entry["folder"] for entry in stored["runs"])}
    has_older_yarn = version == 1 and not any(_has_rotary_plugin(folder / name) for name in names)
    if has_older_yarn:
        planned = {name: with_older_ramp(changes) for name, changes in planned.items()}
    base = migrated_settings(flatten(stored["base"]), 1 if has_older_yarn else 2)
    return stored | {"first_format": version, "base": base, "planned": planned}


def _has_rotary_plugin(run: Path) -> bool:
    try:
        record = migrated_record(read_versioned(run / "run.json", "run"))
    except (FileNotFoundError, InputError, KeyError):  # the run has not begun, or is corrupt
        return False
    return "scheme 'rotary'" in record["plugins"]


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
