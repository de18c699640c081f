"""Builds the task that a config names."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import jax

from locant.config.schema import Config
from locant.models.base import Params
from locant.tasks.base import Summary, Task
from locant.tasks.registry import describe


def task_class(config: Config) -> type[Task]:
    return resolve_name(describe(config).implementation)


def build_task(config: Config, vocabulary: Any = None) -> Task:
    """The task with its data, ready to train. With no vocabulary, one is built."""
    task_type = task_class(config)
    task = task_type(config, task_type.prepare(config, vocabulary))
    task.load()
    return task


def abstract_weights(config: Config, vocab_size: int, summary: Summary | None = None) -> Params:
    """The names and shapes of the config's weights. No device is opened, and no data is read."""
    task_type, summary = task_class(config), summary or {}
    model = task_type.build_model(replace(config.model, dtype="float32"), vocab_size, summary)
    return jax.eval_shape(lambda: task_type.initial_weights(model, summary, jax.random.key(0)))
