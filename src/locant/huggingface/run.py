"""Writes a published checkpoint as a run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from locant.config.keys import freeze, refuse_unknown
from locant.config.schema import BOUND_TO_WEIGHTS
from locant.errors import InputError
from locant.huggingface.checkpoint import Published
from locant.huggingface.families import FAMILIES
from locant.huggingface.settings import with_room_for_a_row
from locant.huggingface.weight_map import our_weights
from locant.runs.folder import RunFolder, sole_writer
from locant.runs.origin import origin
from locant.tasks.build import abstract_weights
from locant.tasks.model_checks import check_model
from locant.tasks.registry import describe
from locant.training.checkpoints import Checkpoints
from locant.training.progress import Progress
from locant.training.start import odd_weights

_FIXED = ("positions", "task")
# Where further training starts, unless told otherwise.
_FINE_TUNING = {
    "train.steps": 2000,
    "train.learning_rate": 1e-4,
    "train.warmup_steps": 200,
    "train.eval_every": 500,
    "train.checkpoint_every": 500,
}


def import_model(name: str, workdir: str | Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Imports a checkpoint. Returns what it writes to results.json, with the task and prefix."""
    run = RunFolder(workdir)
    refuse_unknown(overrides)
    _require_free(run)
    model = Published(name)
    if (model_type := str(model.settings.get("model_type"))) not in FAMILIES:
        raise InputError(
            f"{name} is a model of type {model_type}, and locant imports {', '.join(FAMILIES)}."
        )
    if fixed := [key for key in overrides if key in BOUND_TO_WEIGHTS or key.endswith(_FIXED)]:
        raise InputError(f"--config.{fixed[0]} is fixed by the weights of {name}.")
    model.require(quantization_config=None)
    family = FAMILIES[model_type]
    settings, labels = family.our_settings(model), family.labels(model)
    settings = with_room_for_a_row(settings, overrides)
    check_model(freeze(_FINE_TUNING, settings, overrides))
    settings |= family.text_settings(model, overrides)
    vocabulary, order = family.vocabulary(model)
    settings["data.vocab_size"] = len(vocabulary)
    settings["data.keep_blank_lines"] = describe(freeze(settings, overrides)).windows

    tensors = family.tidied(model, model.tensors())
    # transformers 5 calls a T5 tied whatever it is, so a head that differs has the last word.
    if settings["model.tie_embeddings"] and family.head in tensors:
        if np.array_equal(tensors[family.head], tensors.get(family.table, ())):
            del tensors[family.head]
        else:
            settings["model.tie_embeddings"] = False
    config = freeze(_FINE_TUNING, settings, overrides)
    weights = our_weights(family.weight_map(config, order), tensors, name, family.name)
    params = unflatten_dict(weights, sep="/")
    if odd := odd_weights(abstract_weights(config, len(vocabulary)), params):
        raise InputError(f"the weights of {name} do not fit its config.json, at {odd[0]}.")

    results = {"status": "imported", "parameters": sum(x.size for x in jax.tree.leaves(params))}
    longest = family.trained_length(model)
    imported = {"name": name, "sha256": model.hashes(), "longest_tokens": longest}
    data = {} if labels is None else {"train": {"labels": labels}}
    with sole_writer(run.path):
        _require_free(run)
        run.begin(
            config.task, vocabulary, data=data, imported=imported, produced_by=[origin(0, [])]
        )
        run.write_config(config)
        Checkpoints(run.checkpoints).write({"weights": params}, Progress())
        run.write_results(results)
    return results | {"task": config.task, "prefix": config.data.source_prefix}


def _require_free(run: RunFolder) -> None:
    if run.has_trained():
        raise InputError(f"{run.path} already holds a run. Choose another --workdir.")
