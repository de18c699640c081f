"""Starts a longer run from a copy of a shorter one, which stays as it is."""

import shutil

from locant.config.schema import Config
from locant.runs.damage import damage
from locant.runs.folder import RunFolder
from locant.runs.sweep import run_status
from locant.sweeps.claims import is_running
from locant.sweeps.evaluation import training_identity
from locant.system.files import PARTIAL, remove

# run.json goes first, as it marks the folder as a run's. Until the checkpoints follow, it is new.
_ORDER = {"run.json": -1, "checkpoints": 1}


def leads_to(shorter: Config, config: Config) -> bool:
    """Whether the first steps of `config` are those of `shorter`. A decay depends on its end."""
    alike = training_identity(shorter, "train.steps") == training_identity(config, "train.steps")
    same_rates = config.train.schedule == "inverse_sqrt"
    return alike and same_rates and shorter.train.steps < config.train.steps


def can_be_copied(run: RunFolder) -> bool:
    finished = run_status(run) == "finished"
    return finished and run.has_checkpoint() and not damage(run) and not is_running(run.path)


def fork(parent: RunFolder, child: RunFolder) -> None:
    """Copies all but the parent's results into a folder that holds no run yet."""
    scratch = child.path / f".fork{PARTIAL}"
    remove(scratch)
    shutil.copytree(parent.path, scratch, ignore=shutil.ignore_patterns(".*", "results.*", "wandb"))
    for path in sorted(scratch.iterdir(), key=lambda path: _ORDER.get(path.name, 0)):
        path.rename(child.path / path.name)
    scratch.rmdir()
