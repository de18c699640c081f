"""Imports a checkpoint of the transformers library as a run folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict

from locant.config.keys import freeze, refuse_unknown
from locant.config.schema import BOUND_TO_WEIGHTS, Config
from locant.data.huggingface_tokeniser import original_ids
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.huggingface import FAMILIES
from locant.huggingface.checkpoint import Checkpoint
from locant.huggingface.family import Family, Tensors, import_weights, with_batch_size
from locant.huggingface.tokenizer import CheckpointTokenizer
from locant.models.base import Params
from locant.positions.base import Positions
from locant.runs.folder import RunFolder, sole_writer
from locant.runs.record import Start
from locant.tasks.base import label_losses
from locant.tasks.build import abstract_weights, task_class
from locant.tasks.model_checks import check_model
from locant.tasks.registry import describe
from locant.training.checkpoints import Checkpoints
from locant.training.fine_tuning import mismatched_weights
from locant.training.progress import Progress

_FIXED = ("positions", "task")
# The defaults for fine-tuning an import.
_FINE_TUNING = {
    "train.steps": 2000,
    "train.learning_rate": 1e-4,
    "train.warmup_steps": 200,
    "train.eval_every": 500,
    "train.checkpoint_every": 500,
}
# If bfloat16 moves the loss on `_TEXT` by more than this share, the import trains in float32.
_BFLOAT16_TOLERANCE = 0.01
_TEXT = (
    "The ferry leaves the harbour at seven in the morning, and reaches the island two hours later. "
    "Most of the passengers are on their way to work, but in summer there are also families with "
    "bicycles and tents. When the wind is too strong, the captain stays in port, and the children "
    "who live on the island have a day off school. Last winter that happened eleven times. The "
    "council has therefore asked an engineer to find out how much a bridge would cost, and how "
    "long it would take to build one."
)
_MASK_EVERY = 5  # tokens, for a masked language model


def import_model(name: str, workdir: str | Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Imports a checkpoint. Returns what the run records of it, and how it is to be used."""
    run = RunFolder(workdir)
    refuse_unknown(overrides)
    _require_free(run)
    model = Checkpoint(name)
    family = _family(model)
    if fixed := [key for key in overrides if key in BOUND_TO_WEIGHTS or key.endswith(_FIXED)]:
        raise InputError(f"--config.{fixed[0]} is fixed by the weights of {name}.")
    settings, labels = family.to_config(model), family.labels(model)
    settings = with_batch_size(settings, overrides)
    check_model(freeze(_FINE_TUNING, settings, overrides))
    tokenizer = CheckpointTokenizer(model, family.special_tokens)
    settings |= family.text_settings(tokenizer, overrides)
    vocabulary = family.vocabulary(tokenizer)
    settings["data.vocab_size"] = len(vocabulary)

    tensors = family.normalise_state_dict(model, model.tensors())
    if settings["model.tie_embeddings"]:
        settings["model.tie_embeddings"] = _tie_embeddings(family, tensors)
    config = freeze(_FINE_TUNING, settings, overrides)
    rules = family.weight_map(config, original_ids(vocabulary))
    weights = import_weights(rules, tensors, name, family.name)
    params = unflatten_dict(weights, sep="/")
    if wrong := mismatched_weights(abstract_weights(config, len(vocabulary)), params):
        raise InputError(f"the weights of {name} do not fit its config.json, at {wrong[0]}.")

    data = {} if labels is None else {"train": {"labels": labels}}
    losses = _losses_by_dtype(config, vocabulary, data.get("train", {}), params)
    change = abs(losses["bfloat16"] - losses["float32"])
    needs_float32 = not change <= _BFLOAT16_TOLERANCE * losses["float32"]  # true of NaN too
    if needs_float32:
        config = freeze(_FINE_TUNING, settings, {"model.dtype": "float32"}, overrides)

    results = {"status": "imported", "parameters": sum(x.size for x in jax.tree.leaves(params))}
    imported = {
        "name": name,
        "sha256": model.hashes(),
        "longest_tokens": family.trained_length(model),
        "loss": {dtype: loss if np.isfinite(loss) else None for dtype, loss in losses.items()},
        "needs_float32": needs_float32,
    }
    with sole_writer(run.path):
        _require_free(run)
        run.begin(config.task, vocabulary, data=data, imported=imported, produced_by=(Start.now(),))
        run.write_config(config)
        Checkpoints(run.checkpoints).write({"weights": params}, Progress())
        run.write_results(results)
    usage = {"task": config.task, "prefix": config.data.source_prefix}
    return results | imported | usage | {"generation": model.generation_options()}


def _family(model: Checkpoint) -> Family:
    """The checkpoint's family, after the checks of config.json that all families share."""
    if (model_type := str(model.settings.get("model_type"))) not in FAMILIES:
        raise InputError(
            f"{model.name} is a model of type {model_type}, and locant imports "
            f"{', '.join(FAMILIES)}."
        )
    family, settings = FAMILIES[model_type], model.settings
    settings |= {key: settings[alias] for alias, key in family.aliases.items() if alias in settings}
    model.require(quantization_config=None, per_layer_config={}, pruned_heads={})
    model.require(transformers_weights="model.safetensors")
    model.require_no_custom_code()
    family.require_plain_attention(model)
    return family


def _tie_embeddings(family: Family, tensors: Tensors) -> bool:
    """Leaves one copy of a tied embedding in `tensors`. Returns False if the two copies differ.

    A checkpoint may store either copy or both, and transformers 5 calls every T5 tied.
    """
    if family.head in tensors:
        head = tensors[family.head]
        if not np.array_equal(tensors.setdefault(family.table, head), head):
            return False
        del tensors[family.head]
    return True


def _losses_by_dtype(
    config: Config, vocabulary: Tokeniser, summary: dict[str, Any], params: Params
) -> dict[str, float]:
    """The model's mean loss on `_TEXT`, in float32 and in bfloat16."""
    description, ids = describe(config), np.array(vocabulary.encode(_TEXT))
    ids = ids[: config.data.max_length]
    previous = np.append(vocabulary.bos_id, ids[:-1])
    inputs, targets, scored = [previous], ids, slice(None)
    if description.has("encoder_decoder"):  # the model is to copy the text
        inputs = [ids, previous]
    elif description.has("labelled_text"):  # the text is given the first label
        targets, scored = np.zeros_like(ids), slice(1)
    elif not description.has("decoder_only"):
        targets, scored = previous.copy(), slice(1, None, _MASK_EVERY)
        previous[scored] = vocabulary.mask_id
    positions = Positions.unpacked(jnp.ones((1, len(ids)), bool))
    arguments = [x for tokens in inputs for x in (tokens[None], positions)]

    def loss_in(dtype: Any) -> float:
        settings = replace(config.model, dtype=dtype)
        model = task_class(config).build_model(settings, len(vocabulary), summary).unfused()

        def loss(params: Params) -> jax.Array:
            with model.target.precision():
                [outputs] = model.apply({"params": params}, *arguments).astype(np.float32)
            return label_losses(outputs[scored], targets[scored]).mean()

        return float(jax.jit(loss)(params))

    return {dtype: loss_in(dtype) for dtype in ("float32", "bfloat16")}


def _require_free(run: RunFolder) -> None:
    if run.has_trained():
        raise InputError(f"{run.path} already holds a run. Choose another --workdir.")
