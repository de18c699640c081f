"""What a run starts from: every check that can be made before training, and the first weights."""

from functools import cache
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from locant.config.combinations import foreign_keys
from locant.config.keys import differences, freeze
from locant.config.schema import BOUND_TO_WEIGHTS, SCORING, Config
from locant.data.dataset import Dataset
from locant.data.huggingface_tokeniser import open_vocabulary
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.models.base import Params
from locant.models.encoder_only import HEADS
from locant.nouns import count_of
from locant.positions.changes import Transfer, transfer
from locant.positions.registry import SCHEMES
from locant.runs.folder import RunFolder, carried_over
from locant.runs.identity import (
    CHANGED_SINCE_LAUNCH,
    RunIdentity,
    ScoringIdentity,
    is_done,
    obstacles,
    refusal,
)
from locant.runs.identity import differences as identity_differences
from locant.runs.record import FORMAT
from locant.runs.remote import copy_of
from locant.runs.weights_and_biases import import_wandb
from locant.system import hosts
from locant.system.terminal import note, warn
from locant.tasks.base import Summary, Task
from locant.tasks.build import abstract_weights, build_task
from locant.tasks.custom_loss import CustomLoss
from locant.tasks.model_checks import (
    WEIGHTS_AT,
    check_causal_training,
    check_model,
    plugin_schemes,
    stack_schemes,
)
from locant.tasks.plugin_code import used_plugins
from locant.tasks.registry import describe
from locant.training.best import choosing_metric
from locant.training.checkpoints import Checkpoints, checksum
from locant.training.devices import drawn_weights
from locant.training.identify import identify


def checked_task(config: Config, run: RunFolder, given_vocabulary: bytes | None = None) -> Task:
    """The run's task, whose config is the one to go on with. Nothing is written to the run."""
    check_model(config)
    _check_extensions(config)
    config, pieces = hosts.on_leader(lambda: _checked_folder(config, run))
    pieces = pieces or given_vocabulary
    task = hosts.locally(lambda: build_task(config, open_vocabulary(pieces) if pieces else None))
    if not hosts.on_leader(run.has_trained):
        hosts.on_leader(lambda: _check_new_run(task))
    vocabulary = task.vocabulary
    first, *others = hosts.on_each(lambda: (task.data.summary, vocabulary and vocabulary.sha256))
    if any(other != first for other in others):
        raise InputError("the processes have read different data. Give each the same files.")
    return task


def checked_data(config: Config) -> Dataset:
    """The config's data, after the checks that `train` would make of a new run."""
    check_model(config)
    task = build_task(config, inherited_vocabulary(config))
    _check_new_run(task)
    return task.data


def checked_identity(
    task: Task, run: RunFolder, expected: RunIdentity | ScoringIdentity | None = None
) -> ScoringIdentity:
    """The identity of the run that is asked for. Refuses a folder that holds another.

    `expected` is the identity that a sweep planned, perhaps long before its job started.
    """
    config, wanted = task.config, identify(task.config, task.data)
    comparable = wanted.run if isinstance(expected, RunIdentity) else wanted
    if expected and (found := identity_differences(expected, comparable)):
        raise refusal(run.path, found, CHANGED_SINCE_LAUNCH)
    if run.has_trained():
        _require_resumable(run, wanted, config)
        is_finished = (run.results() or {}).get("status") == "finished"
        if is_finished and not run.has_checkpoint() and not is_done(run.identity(), wanted):
            change = identity_differences(run.identity(), wanted)[0]
            raise InputError(
                f"{run.path} has finished and its checkpoints are gone, so it cannot go on, "
                f"although {change}. Restore them, or choose another --workdir."
            )
    return wanted


def _require_resumable(run: RunFolder, wanted: ScoringIdentity, config: Config) -> None:
    if not (found := obstacles(run.identity(), wanted, config.train.allow_edited_scheme)):
        return
    otherwise = "Or choose another --workdir"
    if all(each.name in SCORING or each.name.startswith("decode.") for each in found):
        otherwise += ", or only score its weights anew with `locant evaluate`"
    elif run.record().first_format < FORMAT and any(each.kind == "data" for each in found):
        otherwise = (
            "An older locant made this run, and CHANGELOG.md lists the files that are now read "
            f"in another way. To go on from its weights: locant train --config {run.path} "
            "--workdir NEW"
        )
    raise refusal(run.path, found, f"{otherwise}.")


def first_weights(task: Task, run: RunFolder) -> Params:
    config = task.config
    initial = cache(lambda: drawn_weights(task.objective.init, config.seed, config.train))
    if not config.train.start_from:
        return initial()
    source = RunFolder.open(config.train.start_from)
    params, steps = Checkpoints(source.checkpoints).model(source.config())
    imported = (source.record().imported or {}).get("name")
    record = {"steps": steps, "crc32": checksum(params), "imported": imported}
    wanted = _wanted_weights(task)
    ours, theirs = (x.get("labels", []) for x in (task.summary, _summary(source)))
    same_subtask = describe(config).subtask(config) == describe(config).subtask(source.config())
    if not same_subtask or set(ours) != set(theirs):
        params.pop("label_head", None)
    elif ours != theirs:  # a published classifier's labels are in its own order
        order = list(map(theirs.index, ours))
        params["label_head"] = {name: x[..., order] for name, x in params["label_head"].items()}
    fates: dict[str, list[str]] = {
        "kept": [],
        "started": [name for name in wanted if name not in params],
        "dropped": [name for name in params if name not in wanted],
    }
    params = {name: params[name] if name in params else initial()[name] for name in wanted}
    for (stack, module), change in _transfers(source, config, params, wanted).items():
        fresh = initial()[stack][module] if change.initialised else {}
        weights = change.apply(params[stack].pop(module, {}), fresh)
        params[stack] |= {module: weights} if weights else {}
        paths = [*change.sources], change.initialised, change.dropped
        for fate, names in zip(fates.values(), paths, strict=True):
            fate.extend(f"{stack}/{module}/{name}" for name in names)
        for term, options in change.other_options.items():
            warn(f"the {stack}'s {term} keeps weights trained with other {', '.join(options)}.")
    if fates["started"] or fates["dropped"]:
        started, dropped = (", ".join(fates[fate]) or "none" for fate in ("started", "dropped"))
        note(
            f"Weights not taken from {source.path}, and so starting afresh: {started}. "
            f"Dropped: {dropped}. All others are kept."
        )
    run.annotate(started_from=record | fates)
    return params


def _transfers(
    source: RunFolder, config: Config, trained: Params, wanted: Params
) -> dict[tuple[str, str], Transfer]:
    """What becomes of the position weights, at each place in the model that has a scheme."""
    before, theirs = stack_schemes(source.config()), source.record().plugins
    names = (name for name in plugin_schemes(config.model) if f"scheme {name!r}" not in theirs)
    redefined: set[type] = {SCHEMES[name] for name in names}
    transfers = {}
    for role, scheme in stack_schemes(config).items():
        stack, module = WEIGHTS_AT[role]
        weights = (each.get(stack, {}).get(module, {}) for each in (trained, wanted))
        transfers[stack, module] = transfer(before[role], scheme, *weights, redefined=redefined)
    return transfers


def mismatched_weights(wanted: Params, given: Params) -> list[str]:
    """The weights that are missing, left over or of the wrong shape. The heads may differ."""
    heads = {name for name in HEADS if (name in wanted) != (name in given)} | {"label_head"}
    odd = _shapes(wanted).items() ^ _shapes(given).items()
    return sorted(name for name, _ in odd if name.partition("/")[0] not in heads)


def _wanted_weights(task: Task) -> Params:
    return abstract_weights(task.config, len(task.vocabulary or ()), task.summary)


def _summary(run: RunFolder) -> Summary:
    return dict(run.record().data.get("train", {}))


def _check_new_run(task: Task) -> None:
    check_causal_training(task)
    _require_fitting_weights(task)


def _require_fitting_weights(task: Task) -> None:
    if not task.config.train.start_from:
        return
    source = RunFolder.open(task.config.train.start_from)
    trained = source.config()
    not_loaded = source.record().plugins.keys() - used_plugins(trained).keys()
    if missing := sorted(label for label in not_loaded if label.startswith("scheme ")):
        raise InputError(
            f"{source.path} needs a plug-in's {missing[0]}. Add --plugin FILE_OR_MODULE."
        )
    theirs = abstract_weights(trained, len(task.vocabulary or ()), _summary(source))
    positions = tuple("/".join([*place, ""]) for place in WEIGHTS_AT.values())
    for name in mismatched_weights(_wanted_weights(task), theirs):
        if not name.startswith(positions):
            raise InputError(
                f"this model and {source.path} differ in the weights {name}, so it cannot start "
                "from them."
            )


def _check_extensions(config: Config) -> None:
    """Refuses a loss, a metric or a tracker that is not at hand."""
    if config.train.loss:
        CustomLoss.named(config.train.loss).check()
    if config.decode.best_by:
        choosing_metric(config)
    if config.train.wandb:
        import_wandb()


def _checked_folder(config: Config, run: RunFolder) -> tuple[Config, bytes | None]:
    """The config to go on with, and the vocabulary if it is not to be built."""
    if not run.has_trained():
        vocabulary = inherited_vocabulary(config)
        _warn_of_start(config)
        return _in_needed_precision(config), vocabulary.model if vocabulary else None
    if run.record().scored_from:
        raise InputError(f"{run.path} holds only scores. Its weights are in {run.source().path}.")
    if run.record().imported:
        raise InputError(
            f"{run.path} holds imported weights, and stays as it is. To train them further: "
            f"locant train --config {run.path} --config.data.train=CORPUS --workdir NEW"
        )
    if _is_same_folder(config.train.start_from, run.path):
        raise InputError(
            f"a run cannot start from itself. To resume it: --config {run.path / 'config.json'}"
        )
    config = carried_over(config, run.config())
    # The settings are compared first, since reading the data can take long.
    _require_resumable(run, run.identity().for_config(config), config)
    trained = max(Checkpoints(run.checkpoints).steps(), default=0)
    if config.train.steps < trained:
        raise InputError(
            f"{run.path} has trained for {count_of(trained, 'steps')}, so train.steps cannot be "
            f"{config.train.steps}. Choose another --workdir."
        )
    return config, run.vocabulary_file()


def _in_needed_precision(config: Config) -> Config:
    """The config in float32, if it starts from imported weights whose loss bfloat16 would move."""
    if not config.train.start_from or config.model.dtype != "auto":
        return config
    imported = RunFolder.open(config.train.start_from).record().imported or {}
    return freeze(config, {"model.dtype": "float32"}) if imported.get("needs_float32") else config


def inherited_vocabulary(config: Config) -> Tokeniser | None:
    """The vocabulary of the run that the config starts from, if any."""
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
    first, second = (copy_of(path).resolve() for path in (one, other))
    return bool(one and other) and first == second


def _shapes(params: Any) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in flatten_dict(params, sep="/").items()}
