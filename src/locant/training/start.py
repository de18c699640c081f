"""What a run starts from: every check that can be made before training, and the first weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict

from locant import hosts
from locant.config.keys import differences, freeze
from locant.config.schema import Config
from locant.data.vocabulary import Vocabulary
from locant.errors import InputError
from locant.models.architectures import build_model
from locant.runs.folder import RunFolder, carried_over
from locant.tasks.base import Params
from locant.tasks.model_checks import check_model
from locant.tasks.objectives import objective_for
from locant.tasks.translation import TranslationTask, prepare_for, user_schemes
from locant.terminal import warn
from locant.training.checkpoints import Checkpoints, checksum

# A scheme is judged by the weights that it needs.
_FREE_TO_DIFFER = ("dropout", "positions", "dtype", "rematerialise", "attention_kernel")


def checked_task(config: Config, run: RunFolder) -> TranslationTask:
    """Writes no run. Its config is the one to go on with."""
    check_model(config)
    config, pieces = hosts.on_leader(lambda: _checked_folder(config, run))
    task = hosts.locally(
        lambda: TranslationTask(config, prepare_for(config, Vocabulary(pieces) if pieces else None))
    )
    hosts.on_leader(lambda: run.check_data(task.data) if run.has_trained() else None)
    first, *others = hosts.on_each(lambda: (task.data.summary, task.data.vocabulary.sha256))
    if any(other != first for other in others):
        raise InputError("the processes have read different data. Give each the same files.")
    return task


def first_weights(task: TranslationTask, run: RunFolder) -> Params:
    config, key = task.config, jax.random.key(task.config.seed)
    if not config.train.start_from:
        return jax.device_get(task.objective.init(key))
    source = RunFolder.open(config.train.start_from)
    params, steps = Checkpoints(source.checkpoints).model(source.config())
    imported = source.manifest().get("imported", {}).get("name")
    run.annotate("started_from", {"steps": steps, "crc32": checksum(params), "imported": imported})
    return params


def is_bound_to_weights(key: str) -> bool:
    """Whether the same weights would mean something else, if this key changed."""
    of_model = key.startswith("model.") and not key.endswith(_FREE_TO_DIFFER)
    return of_model or key in ("data.vocab_size", "data.split_punctuation")


def odd_weights(config: Config, vocabulary: Vocabulary, params: Params) -> list[str]:
    """Those that are missing, left over or of the wrong shape."""
    wanted = _shapes(abstract_weights(config, len(vocabulary)))
    return sorted(name for name, _ in wanted.items() ^ _shapes(params).items())


def _checked_folder(config: Config, run: RunFolder) -> tuple[Config, bytes | None]:
    """Also gives the vocabulary, if it is not to be built."""
    if not run.has_trained():
        vocabulary = inherited_vocabulary(config)
        _warn_of_start(config)
        return config, vocabulary.model if vocabulary else None
    if "imported" in run.manifest():
        raise InputError(
            f"{run.path} holds imported weights, and stays as it is. To train them further: "
            f"locant train --config {run.path} --config.data.train=CORPUS --workdir NEW"
        )
    if _is_same_folder(config.train.start_from, run.path):
        raise InputError(
            f"a run cannot start from itself. To resume it: --config {run.path / 'config.json'}"
        )
    started_from = run.config().train.start_from
    if _is_same_folder(config.train.start_from, started_from):
        config = freeze(config, {"train.start_from": started_from})
    run.check_config(config)
    if edited := run.edited_schemes(user_schemes(config.model)):
        raise InputError(
            f"the code of the scheme {edited[0]!r} has changed since {run.path} started. "
            "Restore it, or choose another --workdir."
        )
    trained = max(Checkpoints(run.checkpoints).steps(), default=0)
    if config.train.steps < trained:
        raise InputError(
            f"{run.path} has trained for {trained} steps, so train.steps cannot be "
            f"{config.train.steps}. Choose another --workdir."
        )
    return carried_over(config, run.config()), run.vocabulary().model


def inherited_vocabulary(config: Config) -> Vocabulary | None:
    if not config.train.start_from:
        return None
    source = RunFolder.open(config.train.start_from)
    for key, (old, new) in differences(source.config(), config).items():
        if is_bound_to_weights(key):
            raise InputError(
                f"{key} is {new!r}, but {old!r} in {source.path}, which this run starts from. "
                f"--config {source.path} gives all of its settings."
            )
    vocabulary = source.vocabulary()
    if odd := odd_weights(config, vocabulary, abstract_weights(source.config(), len(vocabulary))):
        raise InputError(
            f"this model and {source.path} differ in the weights {odd[0]}, so it cannot start "
            f"from them. That run's scheme is {source.config().model.positions!r}."
        )
    return vocabulary


def _warn_of_start(config: Config) -> None:
    if not config.train.start_from:
        return
    source = RunFolder.open(config.train.start_from)
    changed, prefix = differences(source.config(), config), config.data.source_prefix
    if source.results() is None:
        warn(f"{source.path} has not finished, so the weights to start from may still change.")
    for key, (old, new) in changed.items():
        if key.endswith("positions"):
            warn(f"{key} is {new!r}, but the weights of {source.path} were trained with {old!r}.")
        if key.endswith("_lang") and prefix and "data.source_prefix" not in changed:
            warn(f"{key} is now {new!r}, but data.source_prefix is still {prefix!r}.")


def _is_same_folder(one: str | Path, other: str | Path) -> bool:
    first, second = (Path(path).expanduser().resolve() for path in (one, other))
    return bool(one and other) and first == second


def abstract_weights(config: Config, vocab_size: int) -> Params:
    model = replace(config.model, dtype="float32")  # "auto" would open a device
    objective = objective_for(build_model(model, vocab_size))
    return jax.eval_shape(lambda: objective.init(jax.random.key(0)))


def _shapes(params: Any) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in flatten_dict(params, sep="/").items()}
