"""An experiment, and the runs that it expands to."""

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from locant.config.keys import flatten, freeze
from locant.config.load import load_config, resolve, run_file, shipped
from locant.config.schema import MOST_RUNS, SAME_RESULTS, Config, Positive, Seeds
from locant.config.values import checked
from locant.errors import InputError, unknown
from locant.nouns import count_of
from locant.report.systems import against_baseline_system, by_subtask, groups, label_for
from locant.runs.sweep import against_baseline
from locant.sweeps.evaluation import (
    evaluation_keys,
    keys_for_model,
    only_scoring,
    open_model,
    scoring_keys,
    split_keys,
)
from locant.system.files import json_hash
from locant.tasks.metrics import metric_for, metrics_for
from locant.tasks.registry import describe

# Far from the final seeds, and the same whichever those are, so more of them need no more tuning.
TUNING_SEED = 1_000_000
WITHOUT_TEST = {"data.test": "", "data.concatenate": 0}


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Each variant changes some keys of the base, and runs with `seeds` consecutive seeds.

    `grid` gives a variant for each combination of its values. `comparisons` are the pairs
    (system, against) that count: by default each variant against `baseline`, by default the
    first. With `learning_rates`, each variant first tries them all, and keeps the best on dev.
    `metric` is by default the task's main one.
    `published` has a paper's figures for each variant, which the report shows beside ours.
    With `until_decided`, a margin, undecided comparisons get more seeds, up to `max_seeds`.
    `test_sets` names further corpora, or keys of scoring, that every run is also scored with.
    A variant's `evaluate.` keys act only after training. `evaluate.run` names a model that is
    scored with no training, and if every variant has one, `base` may be None.
    """

    base: str | Path | ConfigDict | None
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    seeds: int = 1
    baseline: str | None = None
    comparisons: Sequence[tuple[str, str]] | None = None
    metric: str | None = None
    question: str = ""
    learning_rates: Sequence[float] = ()
    published: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    published_in: str = ""
    scaled_down: bool = False
    until_decided: float | None = None
    max_seeds: int | None = None
    test_sets: Mapping[str, str | Path | Mapping[str, Any] | None] = field(default_factory=dict)


class Scoring(NamedTuple):
    """A run's weights, scored under another config than the one that trained them."""

    config: Config
    folder: str


class PlannedRun(NamedTuple):
    variant: str
    config: Config  # as it trains
    folder: str  # relative to the sweep's
    evaluation: tuple[tuple[str, Any], ...] = ()  # the keys that it is scored with
    source: str = ""  # if it is only scored, the folder with its weights
    scorings: tuple[Scoring, ...] = ()
    parent: str = ""  # a shorter run, from a copy of which it goes on

    @property
    def scored(self) -> Config:
        """The config that its main scores come from."""
        changes = {key: x for key, x in self.evaluation if self.config.value(key) != x}
        return freeze(self.config, changes) if changes else self.config

    @property
    def name(self) -> str:
        """The name that tells it from the other runs of its variant."""
        if self.folder.startswith("tuning/"):
            return f"tuning at {self.config.train.learning_rate:g}"
        return f"seed {self.config.seed}"


def load_experiment(name: str | Path, scaled_down: bool = False) -> Experiment:
    function = "get_scaled_down" if scaled_down else "get_experiment"
    experiment = run_file(name, "experiment", function)
    if not isinstance(experiment, Experiment):
        raise InputError(f"{name}: {function}() must return a locant.Experiment.")
    experiment = replace(experiment, scaled_down=scaled_down or experiment.scaled_down)
    path = shipped("experiment").get(str(name), Path(name).expanduser())
    docstring = ast.get_docstring(ast.parse(path.read_bytes())) or ""
    return replace(experiment, question=experiment.question or docstring.partition("\n")[0])


def grid(axes: Sequence[tuple[str, Sequence[Any]]]) -> dict[str, dict[str, Any]]:
    """A variant for each combination of values. A scheme's string is its own label."""
    keys = [key for key, _ in axes]
    lists = [_listed(f"the values of {key}", values) for key, values in axes]
    _require_few_runs(math.prod(map(len, lists)), f"the grid over {', '.join(map(str, keys))}")
    for key, values in zip(keys, lists, strict=True):
        texts = [str(value) for value in values]
        if not texts or len(set(texts)) < len(texts) or keys.count(key) > 1:
            raise InputError(f"{key} must be varied once, with values that all differ.")
    variants = {}
    for combination in product(*lists):
        changes = dict(zip(keys, combination, strict=True))
        variants[label_for(changes)] = changes
    return variants


def base_of(experiment: Experiment, stored: Mapping[str, Any]) -> Config:
    """The experiment's base. Where it has none and nothing trains, the sweep's or a model's."""
    models = [split_keys(changes)[1].get("run", "") for changes in _variants(experiment).values()]
    if experiment.base is not None or not all(models):
        return resolve(load_config() if experiment.base is None else experiment.base)
    return freeze(stored) if stored else open_model(models[0]).config()


def plan(experiment: Experiment, overrides: Mapping[str, Any]) -> list[PlannedRun]:
    """The final runs, seed by seed, so that a sweep stopped early has compared every variant."""
    overrides, for_all = split_keys(overrides)
    base = freeze(base_of(experiment, {}), overrides)
    variants, rates = _variants(experiment), learning_rates(experiment)
    seeds = range(base.seed, base.seed + checked("seeds", experiment.seeds, Seeds))
    each = count_of(len(seeds), "seeds") + f" and {len(rates):,} learning rates" * bool(rates)
    design = f"the experiment, with {each} for {count_of(len(variants), 'variants')},"
    _require_few_runs(len(variants) * (len(seeds) + len(rates)), design)
    firsts = []
    for label, given in variants.items():
        changes, evaluate = split_keys(given)
        if "seed" in changes:
            raise InputError("a variant cannot set the seed. Give the number of seeds instead.")
        twice = {f"evaluate.{key}" for key in evaluate.keys() & for_all.keys()}
        if clash := sorted(twice | changes.keys() & overrides.keys()):
            raise InputError(f"--config.{clash[0]} would have no effect: {label!r} sets it too.")
        if rates and "train.learning_rate" in changes | overrides:
            raise InputError("train.learning_rate would have no effect: tuning chooses it.")
        evaluate |= for_all
        if path := evaluate.pop("run", None):
            model = open_model(path)
            keys = keys_for_model(model, base, overrides, changes, evaluate)
            source = str(model.path)
            firsts.append(PlannedRun(label, model.config(), "", tuple(keys.items()), source))
        else:
            firsts.append(_trained_variant(label, freeze(base, changes), changes, evaluate))
    if all(run.source for run in firsts):
        read = {key for run in firsts for key, _ in run.evaluation}
        for idle in sorted(overrides.keys() - read):
            raise InputError(f"--config.{idle} would have no effect: no variant trains.")
        if rates:
            raise InputError("no variant trains, so there is no learning rate to tune.")
    if rates and TUNING_SEED in seeds:
        raise InputError(f"seed {TUNING_SEED} is kept for tuning. Start from another seed.")
    return [
        run if run.source else with_seed(run, seed)
        for seed in seeds
        for run in firsts
        if seed == seeds[0] or not run.source
    ]


def _trained_variant(
    label: str, config: Config, changes: Mapping[str, Any], evaluate: Mapping[str, Any]
) -> PlannedRun:
    model = config.model
    if "model.positions" in changes and model.encoder_positions and model.decoder_positions:
        raise InputError(
            f"model.positions would have no effect in {label!r}: model.encoder_positions "
            "and model.decoder_positions replace it."
        )
    keys = scoring_keys(config) | evaluation_keys(config, evaluate)
    return PlannedRun(label, config, "", tuple(keys.items()))


def with_seed(run: PlannedRun, seed: int) -> PlannedRun:
    """A run of the same variant, with the folder that it would take if that is free."""
    config, folder = freeze(run.config, {"seed": seed}), f"runs/{slug(run.variant)}/seed-{seed}"
    return PlannedRun(run.variant, config, folder, run.evaluation)


def further_scorings(experiment: Experiment) -> dict[str, dict[str, Any] | None]:
    """The keys that each of `test_sets` changes, or None for one that is to leave the sweep."""
    if not hasattr(experiment.test_sets, "items"):
        raise InputError("test_sets must be a dict, such as {'news': 'data/news'}.")
    scorings: dict[str, dict[str, Any] | None] = {}
    for name, given in experiment.test_sets.items():
        keys = {"data.test": str(given)} if isinstance(given, str | Path) else given
        scorings[checked("a test set's name", name, str)] = (
            None if keys is None else only_scoring(flatten(keys))
        )
    return scorings


def plan_tuning(runs: Sequence[PlannedRun], rates: Sequence[float]) -> list[PlannedRun]:
    """The tuning runs. They have no test set, so no choice can rest on it."""
    configs = {run.variant: run.config for run in runs if not run.source}
    return [
        PlannedRun(
            label,
            freeze(config, WITHOUT_TEST, {"seed": TUNING_SEED, "train.learning_rate": rate}),
            f"tuning/{slug(label)}/lr-{rate}",
        )
        for rate in rates
        for label, config in configs.items()
    ]


def learning_rates(experiment: Experiment) -> list[float]:
    given = _listed("learning_rates", experiment.learning_rates)
    rates = sorted(checked("a learning rate", rate, Positive) for rate in given)
    if len(rates) == 1 or len(set(rates)) < len(rates):
        raise InputError("tuning needs two or more learning rates, which all differ.")
    return rates


def chosen_metric(experiment: Experiment, configs: Mapping[str, Config]) -> str:
    """The sweep's metric, or "" if the variants' main metrics differ and each keeps its own."""
    if len(tasks := groups({label: config.task for label, config in configs.items()})) > 1:
        one, other = (f"{first!r} is {configs[first].task}" for first, *_ in tasks[:2])
        raise InputError(f"a sweep has one task, but {one} and {other}. Give each its own sweep.")
    asked = "" if experiment.metric is None else checked("metric", experiment.metric, str)
    names = {metric_for(config, asked).name for config in configs.values()}
    return names.pop() if len(names) == 1 else ""


def default_pairs(configs: Mapping[str, Config], baseline: str, tuned: bool) -> list[list[str]]:
    """Each variant against the baseline, or in a suite against its subtask's."""
    if len(by_subtask(configs)) > 1 and baseline in configs:
        return [list(pair) for pair in against_baseline_system(configs, baseline, tuned)]
    return against_baseline(list(configs), baseline)


def what_counts(experiment: Experiment, configs: Mapping[str, Config]) -> dict[str, Any]:
    """The keys of sweep.json that tell the report what to compare among these variants."""
    labels = list(configs)
    baseline = labels[0] if experiment.baseline is None else experiment.baseline
    pairs = default_pairs(configs, baseline, bool(learning_rates(experiment)))
    if experiment.comparisons is not None:
        given = _listed("comparisons", experiment.comparisons)
        pairs = [_listed("a comparison", pair) for pair in given]
    for pair in pairs:
        if len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f"a comparison is two variants, (system, against), not {pair!r}.")
        if pairs.count(pair) + pairs.count(pair[::-1]) > 1:
            raise InputError(f"{pair[0]!r} and {pair[1]!r} are compared twice.")
    for label in [baseline, *(label for pair in pairs for label in pair)]:
        if label not in labels:
            raise unknown("variant", str(label), labels)
    for system, against in pairs:
        task = describe(configs[system])
        if task.suite and task.subtask(configs[system]) != task.subtask(configs[against]):
            raise InputError(
                f"{system!r} and {against!r} differ in {task.suite.key}, and cannot be compared."
            )
    return {
        "question": checked("question", experiment.question, str),
        "metric": chosen_metric(experiment, configs),
        "baseline": baseline,
        "comparisons": pairs,
    }


def beside_the_paper(
    experiment: Experiment, configs: Mapping[str, Config], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """The keys of sweep.json that set the study beside published figures, if it has any."""
    record: dict[str, Any] = {"scaled_down": True} if experiment.scaled_down else {}
    if not experiment.published:
        return record
    if not checked("published_in", experiment.published_in, str):
        raise InputError("published figures need published_in, which says where they stand.")
    figures = {}
    for label, given in experiment.published.items():
        if label not in configs:
            raise unknown("variant", str(label), list(configs))
        names = [metric.name for metric in metrics_for(configs[label])]
        names += ["perplexity"] * describe(configs[label]).translates + ["parameters"]
        if not hasattr(given, "items"):
            raise InputError(f"published[{label!r}] must be a dict, such as {{'bleu': 27.3}}.")
        for name in given.keys() - set(names):
            raise unknown("published figure", str(name), names)
        figures[label] = {k: checked(f"the published {k}", given[k], float) for k in given}
    changed = sorted(overrides.keys() - {*SAME_RESULTS, "seed"})
    source = experiment.published_in
    return record | {"published": {"source": source, "figures": figures, "overridden": changed}}


def _variants(experiment: Experiment) -> Mapping[str, Mapping[str, Any]]:
    if experiment.variants and experiment.grid:
        raise InputError("give the experiment either variants or a grid, not both.")
    if not (given := experiment.variants or experiment.grid):
        raise InputError("the experiment has no variants.")
    if not hasattr(given, "items"):
        raise InputError(f"variants or a grid must be a dict, not {given!r}.")
    variants = experiment.variants or grid(list(experiment.grid.items()))
    for label, changes in variants.items():
        if not isinstance(label, str) or not hasattr(changes, "items"):
            raise InputError(f"variant {label!r} must map a name to a dict of config keys.")
    return variants


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, not {values!r}.")
    listed = list(islice(values, MOST_RUNS + 1))
    if len(listed) > MOST_RUNS:
        raise InputError(f"{name} are over the limit of {MOST_RUNS:,}.")
    return listed


def _require_few_runs(runs: int, design: str) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"{design} needs {runs:,} runs, which is over the limit of {MOST_RUNS:,}.")


def slug(label: str) -> str:
    """A folder name that is safe on any file system, and differs for different labels."""
    name = re.sub(r"[^a-z0-9_]+", "-", label.lower()).strip("-")[:60]
    return name if name and name == label else f"{name or 'variant'}-{json_hash(label)[:6]}"
