"""Writes a published checkpoint as a run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from locant.config.keys import freeze
from locant.errors import InputError
from locant.importers import t5
from locant.importers.published import Published
from locant.runs.folder import RunFolder, sole_writer
from locant.runs.origin import origin
from locant.training.checkpoints import Checkpoints
from locant.training.progress import Progress
from locant.training.start import is_bound_to_weights, odd_weights

# Where further training starts, unless told otherwise.
_FINE_TUNING = {
    "train.steps": 2000,
    "train.learning_rate": 1e-4,
    "train.warmup_steps": 200,
    "train.eval_every": 500,
    "train.checkpoint_every": 500,
}


def import_model(name: str, workdir: str | Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what it writes to results.json."""
    run, asked = RunFolder(workdir), freeze(overrides)
    _require_free(run)
    model = Published(name)
    if (family := model.settings.get("model_type")) != "t5":
        raise InputError(f"{name} is a model of type {family}, and locant imports t5.")
    tensors = model.tensors()
    settings = t5.settings(model, tensors)
    if fixed := [key for key in overrides if is_bound_to_weights(key) or "positions" in key]:
        raise InputError(f"--config.{fixed[0]} is fixed by the weights of {name}.")
    prefix = overrides.get("data.source_prefix")
    prefix = t5.task_prefix(asked.data) if prefix is None else prefix
    config = freeze(_FINE_TUNING, settings, overrides, {"data.source_prefix": prefix})
    vocabulary = t5.vocabulary(model, config.data.vocab_size)
    params = unflatten_dict(t5.weights(model, tensors, settings), sep="/")
    params = jax.tree.map(np.ascontiguousarray, params)
    if odd := odd_weights(config, vocabulary, params):
        raise InputError(f"the weights of {name} do not fit its config.json, at {odd[0]}.")

    results = {"status": "imported", "parameters": sum(x.size for x in jax.tree.leaves(params))}
    imported = {
        "name": name,
        "sha256": model.hashes(),
        "longest_tokens": model.settings.get("n_positions", 512),
    }
    with sole_writer(run.path):
        _require_free(run)
        run.begin(vocabulary, imported=imported, produced_by=[origin(0, [])])
        run.write_config(config)
        Checkpoints(run.checkpoints).write({"weights": params}, Progress())
        run.write_results(results)
    return results | {"prefix": prefix}


def _require_free(run: RunFolder) -> None:
    if run.has_trained():
        raise InputError(f"{run.path} already holds a run. Choose another --workdir.")
