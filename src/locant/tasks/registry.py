"""Every task. A new one is a folder beside this file, and its line below."""

import importlib

from locant.config.schema import Config
from locant.config.schema.declaration import Trait
from locant.tasks.description import Description

_PACKAGES = (
    "translation",
    "language_model",
    "summarisation",
    "masked_lm",
    "classification",
    "images",
    "completion",
)
TASKS: dict[str, Description] = {
    name: importlib.import_module(f"locant.tasks.{name}").DESCRIPTION for name in _PACKAGES
}


def describe(task: Config | str) -> Description:
    """The description of a config's task, or of the task of that name."""
    return TASKS[task if isinstance(task, str) else task.task]


def tasks_with(trait: Trait | None) -> list[str]:
    return [name for name, task in TASKS.items() if task.has(trait)]
