"""An experiment, and the runs that it expands to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from locant.config.keys import flatten, freeze
from locant.config.load import resolve, run_file
from locant.config.schema import Config, Count
from locant.config.values import checked
from locant.errors import InputError
from locant.files import json_hash


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Each variant changes some keys of the base, and runs with `seeds` consecutive seeds."""

    base: str | Path | ConfigDict
    variants: Mapping[str, Mapping[str, Any]]
    seeds: int = 1


class PlannedRun(NamedTuple):
    variant: str
    config: Config
    folder: str  # relative to the sweep's


def load_experiment(name: str | Path) -> Experiment:
    experiment = run_file(name, "experiment")
    if not isinstance(experiment, Experiment):
        raise InputError(f"{name}: get_experiment() must return a locant.Experiment.")
    return experiment


def grid(axes: Sequence[tuple[str, Sequence[str]]]) -> dict[str, dict[str, Any]]:
    """A variant for each combination of values. A scheme's string is its own label."""
    keys = [key for key, _ in axes]
    for key, values in axes:
        if not values or len(set(values)) < len(values) or keys.count(key) > 1:
            raise InputError(f"--vary {key} must be given once, with values that all differ.")
    variants = {}
    for values in product(*(values for _, values in axes)):
        changes = dict(zip(keys, values, strict=True))
        parts = (v if k == "model.positions" else f"{k}={v}" for k, v in changes.items())
        variants[" ".join(parts) or "base"] = changes
    return variants


def plan(experiment: Experiment, overrides: Mapping[str, Any]) -> list[PlannedRun]:
    """Seed by seed, so that a sweep stopped early has still compared every variant."""
    if not experiment.variants:
        raise InputError("the experiment has no variants.")
    base, configs = resolve(experiment.base, dict(overrides)), {}
    for label, changes in experiment.variants.items():
        if not isinstance(label, str) or not hasattr(changes, "items"):
            raise InputError(f"variant {label!r} must map a name to a dict of config keys.")
        if "seed" in changes:
            raise InputError("a variant cannot set the seed. Give the number of seeds instead.")
        if clash := sorted(flatten(changes).keys() & overrides.keys()):
            raise InputError(f"--config.{clash[0]} would have no effect: {label!r} sets it too.")
        configs[label] = freeze(base, changes)
        model = configs[label].model
        if "model.positions" in changes and model.encoder_positions and model.decoder_positions:
            raise InputError(
                f"model.positions would have no effect in {label!r}: model.encoder_positions "
                "and model.decoder_positions replace it."
            )
    seeds = range(base.seed, base.seed + checked("seeds", experiment.seeds, Count))
    return [
        PlannedRun(label, freeze(config, {"seed": seed}), f"runs/{_slug(label)}/seed-{seed}")
        for seed in seeds
        for label, config in configs.items()
    ]


def _slug(label: str) -> str:
    """Safe on any file system, and different for different labels."""
    slug = re.sub(r"[^a-z0-9_]+", "-", label.lower()).strip("-")[:60]
    return slug if slug and slug == label else f"{slug or 'variant'}-{json_hash(label)[:6]}"
