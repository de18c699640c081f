"""The keys that act only once training has ended: a variant's `evaluate.` keys, and scoring's."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from locant.config.keys import flatten, freeze, refuse_unknown
from locant.config.schema import BOUND_TO_WEIGHTS, FIELDS, KEYS, SAME_RESULTS, SCORING, Config
from locant.config.values import checked
from locant.errors import InputError, unknown
from locant.positions.changes import changed_schemes
from locant.runs.folder import RunFolder
from locant.system.files import local_path
from locant.tasks.registry import describe

_PREFIX = "evaluate."
# Validation reads some of these too. A key counts for scoring alone if it is given as one.
AFTER_TRAINING = SCORING | {key for key in KEYS if key.startswith("decode.")}
_FOR_ANY_MODEL = AFTER_TRAINING | SAME_RESULTS | {"model.dtype"}
# An imported model has no data of its own, so its languages, prefix and window are open.
_FOR_AN_IMPORT = (
    {key for key in KEYS if key.startswith("data.")} - BOUND_TO_WEIGHTS - {"data.train"}
)


def split_keys(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The config's own keys, and the `evaluate.` keys without that prefix."""
    flat = flatten(changes)
    evaluate = {k.removeprefix(_PREFIX): flat.pop(k) for k in list(flat) if k.startswith(_PREFIX)}
    known = {"positions", "run", *AFTER_TRAINING}
    for key in sorted(evaluate.keys() - known):
        raise unknown("key", _PREFIX + key, [_PREFIX + name for name in known])
    return flat, evaluate


def only_scoring(changes: dict[str, Any]) -> dict[str, Any]:
    """The keys with their values checked. Refuses one that would change the training."""
    refuse_unknown(changes)
    for key in sorted(changes.keys() - AFTER_TRAINING):
        raise InputError(f"{key} bears on training, so a test set cannot change it.")
    return {key: checked(key, value, FIELDS[key].type) for key, value in changes.items()}


def scoring_keys(config: Config) -> dict[str, Any]:
    return {key: config.value(key) for key in sorted(SCORING)}


def training_identity(config: Config, *ignored: str) -> Hashable:
    """A value that is equal for configs which end in the same checkpoints."""
    return tuple(config.value(key) for key in KEYS if key not in SCORING and key not in ignored)


def evaluation_keys(trained: Config, evaluate: Mapping[str, Any]) -> dict[str, Any]:
    """The config keys that `evaluate.` keys stand for. Refuses a scheme that needs training."""
    keys = dict(evaluate)
    if scheme := checked("evaluate.positions", keys.pop("positions", ""), str):
        schemes = changed_schemes(trained.model, describe(trained).stacks, scheme)
        keys |= {f"model.{key}": text for key, text in schemes.items()}
    return keys


def open_model(path: str | Path) -> RunFolder:
    """The run that `evaluate.run` names."""
    if not isinstance(path, str | Path):
        raise InputError(f"evaluate.run must be a run's folder, not {path!r}.")
    model = RunFolder.open(local_path(path).resolve())
    if (model.results() or {}).get("status") not in ("finished", "imported"):
        raise InputError(f"evaluate.run needs a finished or an imported run, which {path} is not.")
    if "scored_from" in model.manifest():
        raise InputError(f"{path} holds only scores. Its weights are in {model.source().path}.")
    return model


def keys_for_model(
    model: RunFolder,
    base: Config,
    overrides: Mapping[str, Any],
    changes: Mapping[str, Any],
    evaluate: Mapping[str, Any],
) -> dict[str, Any]:
    """The keys that a model from outside the sweep is scored with, on top of its own config."""
    trained, imported = model.config(), "imported" in model.manifest()
    allowed = _FOR_ANY_MODEL | (_FOR_AN_IMPORT if imported else set())
    refuse_unknown(changes)
    for key in sorted(changes.keys() - allowed):
        hint = " To change its scheme, set evaluate.positions." * key.endswith("positions")
        raise InputError(f"{key} is fixed by {model.path}, which does not train here.{hint}")
    keys = {k: x for k, x in scoring_keys(base).items() if k.startswith("data.") and x}
    keys |= {key: value for key, value in overrides.items() if key in allowed}
    keys |= {**changes, **evaluation_keys(trained, evaluate)}
    if length := keys.get("data.max_length"):  # a valid config has room for one row in a batch
        row = checked("data.max_length", length, FIELDS["data.max_length"].type)
        keys["train.batch_tokens"] = max(trained.train.batch_tokens, row)
    scored = freeze(trained, keys)
    return {key: scored.value(key) for key in keys}
