"""Logs a run to Weights & Biases, which gets nothing that describes the user's machine."""

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from locant.config.schema import Config
from locant.errors import InputError
from locant.runs.folder import RunFolder
from locant.runs.sweep import SweepFolder
from locant.system.files import json_hash

_PATH_KEYS = r"data\.(train|dev|test|parser)|train\.start_from|.*_file"
# By default W&B collects the git remote, the command line, the host, the user and local paths.
_PRIVATE_SETTINGS = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "docker": "",
    "host": "",
    "program": "locant",
    "save_code": False,
    "x_disable_meta": True,
    "x_save_requirements": False,
}


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # a crash report holds paths
    try:
        return importlib.import_module("wandb")
    except ImportError:
        raise InputError("train.wandb needs the extra `wandb`: pip install wandb") from None


@contextmanager
def tracking(run: RunFolder, config: Config) -> Iterator[Any]:
    """Yields the W&B run, which every start of this folder's training continues."""
    wandb, path = import_wandb(), run.path.resolve()
    sweep = path.parent.parent.parent
    names: dict[str, Any] = {"name": path.name}
    if path.parent.parent.name in ("runs", "tuning") and SweepFolder(sweep).exists():
        variant, runs = path.parent.name, SweepFolder(sweep).read().all_runs
        if any("/" in each.variant for each in runs if sweep / each.weights == path):
            variant = f"variant-{variant[-6:]}"  # the name spells out a path, and ends with a hash
        names = {
            "name": f"{variant}/{path.name}",
            "group": f"{sweep.name}-{json_hash(str(sweep))[:6]}",
            "job_type": path.parent.parent.name,
        }
    try:
        tracked = wandb.init(
            project=config.train.wandb,
            id=json_hash([str(path), run.record().produced_by[0].time])[:16],
            resume="allow",
            reinit="create_new",  # seeds that share a step are open together
            config=_without_paths(asdict(config)),
            dir=path,
            settings=wandb.Settings(**_PRIVATE_SETTINGS),
            **names,
        )
    except wandb.Error as error:
        raise InputError(f"Weights & Biases refused the run: {error}") from None
    with tracked:
        # W&B's own step cannot go back, as a resumed run's does.
        tracked.define_metric("*", step_metric="step")
        yield tracked


def _without_paths(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _without_paths(x, f"{key}.{name}".lstrip(".")) for name, x in value.items()}
    is_path = isinstance(value, str) and value and ("/" in value or re.fullmatch(_PATH_KEYS, key))
    return "(not sent)" if is_path else value
