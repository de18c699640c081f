"""Reads older formats as the present one. Nothing here writes to a folder.

In format 1, `rotary(scaling=yarn)` meant what is now `rotary(scaling=yarn, ramp=turns)`.
`config.load.stored_settings` reads a run's config that way, since `--config RUN` needs it too.
"""

from pathlib import Path
from typing import Any

from locant.config.keys import flatten, freeze
from locant.config.load import has_older_yarn, with_older_ramp
from locant.config.schema import Config
from locant.errors import InputError
from locant.runs.folder import FORMAT, RunFolder
from locant.system.terminal import note_once


def migrated_sweep(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A sweep.json in the present format. Its runs each keep their own."""
    if manifest["format_version"] == FORMAT:
        return manifest
    base, planned = manifest["base"], manifest.get("planned", {})
    names = {*planned, *(entry["folder"] for entry in manifest["runs"])}
    if not any(_has_own_rotary(folder / name) for name in names):
        base = base | ({"model": with_older_ramp(base["model"])} if "model" in base else {})
        planned = {name: with_older_ramp(changes) for name, changes in planned.items()}
    return manifest | {"format_version": FORMAT, "base": base, "planned": planned}


def keeps_older_ramp(run: RunFolder, config: Config) -> bool:
    """Whether `config` has YaRN's older ramp, and the run is from when that went without saying."""
    older = any("ramp=turns" in scheme for scheme in config.model.schemes.values())
    return older and has_older_yarn(run.manifest())


def as_first_meant(config: Config, folder: Path) -> Config:
    """The config with the older ramp wherever it names none, for a folder that keeps that ramp."""
    if (meant := freeze(with_older_ramp(flatten(config)))) != config:
        note_once(
            f"{folder} began when scaling=yarn meant ramp=turns, so it goes on with that. "
            "Elsewhere the default is now ramp=pairs."
        )
    return meant


def _has_own_rotary(run: Path) -> bool:
    try:
        return "rotary" in RunFolder(run).manifest().get("user_schemes", {})
    except (FileNotFoundError, InputError):  # the run has not begun, or is damaged
        return False
