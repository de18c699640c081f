"""A view of a run in Weights & Biases. The run folder stays the record."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from locant.config.schema import Config
from locant.errors import InputError
from locant.runs.folder import RunFolder
from locant.system.files import json_hash


def import_wandb() -> Any:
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
    if (sweep / "sweep.json").exists():
        names = {
            "name": f"{path.parent.name}/{path.name}",
            "group": f"{sweep.name}-{json_hash(str(sweep))[:6]}",
            "job_type": path.parent.parent.name,
        }
    try:
        tracked = wandb.init(
            project=config.train.wandb,
            id=json_hash([str(path), run.manifest()["produced_by"][0]["time"]])[:16],
            resume="allow",
            reinit="create_new",  # seeds that share a step are open together
            config=asdict(config),
            dir=path,
            settings=wandb.Settings(console="off"),
            **names,
        )
    except wandb.Error as error:
        raise InputError(f"Weights & Biases refused the run: {error}") from None
    with tracked:
        # W&B's own step cannot go back, as a resumed run's does.
        tracked.define_metric("*", step_metric="step")
        yield tracked
