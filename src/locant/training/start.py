"""What a run starts from: every check that can be made before training, and the first weights."""

from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict

from locant import hosts
from locant.config.combinations import foreign_keys
from locant.config.keys import differences, freeze
from locant.config.schema import BOUND_TO_WEIGHTS, Config
from locant.data.dataset import Dataset
from locant.data.published_vocabulary import open_vocabulary
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.models.base import Params
from locant.models.encoder_only import HEADS
from locant.runs.folder import RunFolder, carried_over
from locant.runs.migrations import as_first_meant, keeps_older_ramp
from locant.tasks.base import Summary, Task
from locant.tasks.build import abstract_weights, build_task
from locant.tasks.model_checks import check_model, user_schemes
from locant.tasks.registry import describe
from locant.terminal import note, warn
from locant.training.checkpoints import Checkpoints, checksum


def checked_task(config: Config, run: RunFolder) -> Task:
    """The run's task, whose config is the one to go on with. Nothing is written to the run."""
    check_model(config)
    config, pieces = hosts.on_leader(lambda: _checked_folder(config, run))
    task = hosts.locally(lambda: build_task(config, open_vocabulary(pieces) if pieces else None))
    hosts.on_leader(
        lambda: run.check_data(task.data) if run.has_trained() else _require_fitting_weights(task)
    )
    vocabulary = task.vocabulary
    first, *others = hosts.on_each(lambda: (task.data.summary, vocabulary and vocabulary.sha256))
    if any(other != first for other in others):
        raise InputError("the processes have read different data. Give each the same files.")
    return task


def checked_data(config: Config) -> Dataset:
    """The config's data, after the checks that `train` would make of a new run."""
    check_model(config)
    task = build_task(config, _inherited_vocabulary(config))
    _require_fitting_weights(task)
    return task.data


def first_weights(task: Task, run: RunFolder) -> Params:
    config, key = task.config, jax.random.key(task.config.seed)
    if not config.train.start_from:
        return jax.device_get(task.objective.init(key))
    source = RunFolder.open(config.train.start_from)
    params, steps = Checkpoints(source.checkpoints).model(source.config())
    imported = source.manifest().get("imported", {}).get("name")
    run.annotate("started_from", {"steps": steps, "crc32": checksum(params), "imported": imported})
    wanted, labels = _wanted_weights(task), task.summary.get("labels")
    same_subtask = describe(config).subtask(config) == describe(config).subtask(source.config())
    if not same_subtask or _summary(source).get("labels") != labels:
        params.pop("label_head", None)
    if fresh := [name for name in wanted if name not in params]:
        note(f"Not taken from {source.path}, and so starting at random: {', '.join(fresh)}.")
        params = jax.device_get(task.objective.init(key)) | params
    return {name: params[name] for name in wanted}


def odd_weights(wanted: Params, given: Params) -> list[str]:
    """The weights that are missing, left over or of the wrong shape. The heads may differ."""
    heads = {name for name in HEADS if (name in wanted) != (name in given)} | {"label_head"}
    odd = _shapes(wanted).items() ^ _shapes(given).items()
    return sorted(name for name, _ in odd if name.partition("/")[0] not in heads)


def _wanted_weights(task: Task) -> Params:
    return abstract_weights(task.config, len(task.vocabulary or ()), task.summary)


def _summary(run: RunFolder) -> Summary:
    return run.manifest()["data"].get("train", {})


def _require_fitting_weights(task: Task) -> None:
    if not task.config.train.start_from:
        return
    source = RunFolder.open(task.config.train.start_from)
    theirs = abstract_weights(source.config(), len(task.vocabulary or ()), _summary(source))
    if odd := odd_weights(_wanted_weights(task), theirs):
        raise InputError(
            f"this model and {source.path} differ in the weights {odd[0]}, so it cannot start "
            f"from them. That run's scheme is {source.config().model.positions!r}."
        )


def _checked_folder(config: Config, run: RunFolder) -> tuple[Config, bytes | None]:
    """The config to go on with, and the vocabulary if it is not to be built."""
    if not run.has_trained():
        vocabulary = _inherited_vocabulary(config)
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
    if keeps_older_ramp(run, run.config()):
        config = as_first_meant(config, run.path)
    run.check_config(config)
    run.check_checkpoints(config)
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
    vocabulary = run.vocabulary()
    return carried_over(config, run.config()), vocabulary.model if vocabulary else None


def _inherited_vocabulary(config: Config) -> Tokeniser | None:
    if not config.train.start_from:
        return None
    source = RunFolder.open(config.train.start_from)
    if describe(source.config()).family != describe(config).family:
        raise InputError(
            f"task={config.task} cannot start from {source.path}, whose model is for "
            f"task={source.config().task}."
        )
    foreign = foreign_keys(config)
    for key, (old, new) in differences(source.config(), config).items():
        if key in foreign:
            raise InputError(foreign[key])
        if key in BOUND_TO_WEIGHTS:
            raise InputError(
                f"{key} is {new!r}, but {old!r} in {source.path}, which this run starts from. "
                f"--config {source.path} gives all of its settings."
            )
    return source.vocabulary()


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


def _shapes(params: Any) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in flatten_dict(params, sep="/").items()}
