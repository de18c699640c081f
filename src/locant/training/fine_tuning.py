"""The first weights of a run: random, or those of `train.start_from` as far as they fit."""

from functools import cache
from typing import Any

from flax.traverse_util import flatten_dict

from locant.config.combinations import foreign_keys
from locant.config.keys import differences, freeze
from locant.config.schema import BOUND_TO_WEIGHTS, Config
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.models.base import Params
from locant.models.encoder_only import HEADS
from locant.positions.changes import Transfer, transfer
from locant.positions.registry import SCHEMES
from locant.runs.folder import RunFolder
from locant.system.terminal import note, warn
from locant.tasks.base import Summary, Task
from locant.tasks.build import abstract_weights
from locant.tasks.model_checks import (
    WEIGHTS_AT,
    plugin_schemes,
    stack_schemes,
)
from locant.tasks.plugin_code import used_plugins
from locant.tasks.registry import describe
from locant.training.checkpoints import Checkpoints, checksum
from locant.training.devices import drawn_weights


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


def in_needed_precision(config: Config) -> Config:
    """The config in float32, if it starts from imported weights whose loss bfloat16 would move."""
    if not config.train.start_from or config.model.dtype != "auto":
        return config
    imported = RunFolder.open(config.train.start_from).record().imported or {}
    return freeze(config, {"model.dtype": "float32"}) if imported.get("needs_float32") else config


def warn_of_start(config: Config) -> None:
    """Points out what is allowed in fine-tuning, but is often a mistake."""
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


def require_fitting_weights(task: Task) -> None:
    if not task.config.train.start_from:
        return
    source = RunFolder.open(task.config.train.start_from)
    trained = source.config()
    not_loaded = source.record().plugins.keys() - used_plugins(trained).keys()
    if missing := sorted(label for label in not_loaded if label.startswith("scheme ")):
        raise InputError(
            f"{source.path} needs a plug-in's {missing[0]}. Add --plugin FILE_OR_MODULE."
        )
    stored = abstract_weights(trained, len(task.vocabulary or ()), _summary(source))
    positions = tuple("/".join([*place, ""]) for place in WEIGHTS_AT.values())
    mismatched = mismatched_weights(_wanted_weights(task), stored)
    if names := [name for name in mismatched if not name.startswith(positions)]:
        raise InputError(
            f"this model and {source.path} differ in the weights {names[0]}, so it cannot start "
            "from them."
        )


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
    labels, trained_labels = (x.get("labels", []) for x in (task.summary, _summary(source)))
    same_subtask = describe(config).subtask(config) == describe(config).subtask(source.config())
    if not same_subtask or set(labels) != set(trained_labels):
        params.pop("label_head", None)
    elif labels != trained_labels:  # a published classifier's labels are in its own order
        order = list(map(trained_labels.index, labels))
        params["label_head"] = {name: x[..., order] for name, x in params["label_head"].items()}
    report: dict[str, list[str]] = {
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
        for listed, names in zip(report.values(), paths, strict=True):
            listed.extend(f"{stack}/{module}/{name}" for name in names)
        for term, options in change.other_options.items():
            warn(f"the {stack}'s {term} keeps weights trained with other {', '.join(options)}.")
    if report["started"] or report["dropped"]:
        started, dropped = (", ".join(report[key]) or "none" for key in ("started", "dropped"))
        note(
            f"Weights not taken from {source.path}, and so starting afresh: {started}. "
            f"Dropped: {dropped}. All others are kept."
        )
    run.annotate(started_from=record | report)
    return params


def _transfers(
    source: RunFolder, config: Config, trained: Params, wanted: Params
) -> dict[tuple[str, str], Transfer]:
    """What becomes of the position weights, at each place in the model that has a scheme."""
    before, plugins = stack_schemes(source.config()), source.record().plugins
    names = (name for name in plugin_schemes(config.model) if f"scheme {name!r}" not in plugins)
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
    mismatched = _shapes(wanted).items() ^ _shapes(given).items()
    return sorted(name for name, _ in mismatched if name.partition("/")[0] not in heads)


def _wanted_weights(task: Task) -> Params:
    return abstract_weights(task.config, len(task.vocabulary or ()), task.summary)


def _summary(run: RunFolder) -> Summary:
    return dict(run.record().data.get("train", {}))


def _shapes(params: Any) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in flatten_dict(params, sep="/").items()}
