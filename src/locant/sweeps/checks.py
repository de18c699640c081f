"""Every check of a sweep's input that can be made before training. None opens an accelerator."""

from collections.abc import Hashable, Sequence

from locant.config.combinations import idle_keys
from locant.config.keys import differences, flatten
from locant.config.schema import Config
from locant.errors import InputError
from locant.positions.registry import USER_SOURCES
from locant.report.systems import by_subtask, groups
from locant.runs.folder import RunFolder
from locant.runs.schemes import edits_since, refuse_edits, sweep_runs
from locant.runs.sweep import SweepFolder
from locant.sweeps.experiment import PlannedRun
from locant.tasks.base import Task
from locant.tasks.metrics import metric_for
from locant.tasks.model_checks import user_schemes
from locant.tasks.registry import describe
from locant.tasks.scheme_records import identify_on_cpu
from locant.terminal import warn
from locant.training.start import checked_task


def check_variants(
    sweep: SweepFolder, finals: Sequence[PlannedRun], trials: Sequence[PlannedRun], metric: str = ""
) -> dict[str, Task]:
    tasks, test_sets, signatures = {}, {}, {}
    configs = {
        run.variant: run.config for run in finals if run.config.seed == finals[0].config.seed
    }
    for label, config in configs.items():
        task = _checked_variant(sweep, [run for run in [*finals, *trials] if run.variant == label])
        summary = task.data.summary
        if trials and summary["dev"]["sha256"] == summary.get("test", {}).get("sha256"):
            raise InputError(f"the dev set of {label!r} is its test set, so it cannot be tuned on.")
        test_sets[label] = summary.get("test", summary["dev"])["sha256"]
        vocabulary = task.data.vocabulary
        signatures[label] = describe(config).signature(
            config, "" if vocabulary is None else vocabulary.sha256
        )
        tasks[label] = task
    _check_edits(sweep, list(configs.values()))
    for first, *same in groups(configs):
        for label in same:
            warn(f"{first!r} and {label!r} have the same config, so they share their runs.")
    for first, *same in groups({label: _in_effect(config) for label, config in configs.items()}):
        for label in same:
            if keys := differences(configs[first], configs[label]):
                warn(
                    f"{first!r} and {label!r} differ only in {' and '.join(keys)}, which nothing "
                    "in them reads, so their scores will be the same."
                )
    titles = {label: metric_for(config, metric).title for label, config in configs.items()}
    must_agree = {"test sets": test_sets, "metric signatures": signatures, "metrics": titles}
    for labels in by_subtask(configs):
        for what, values in must_agree.items():
            if len(apart := groups({label: values[label] for label in labels})) > 1:
                names = " and ".join(repr(group[0]) for group in apart)
                warn(f"{names} have different {what}, so the report will not compare them.")
    return tasks


def require_loadable_schemes(runs: Sequence[PlannedRun]) -> None:
    for model in {run.config.model for run in runs}:
        for name in user_schemes(model):
            if not USER_SOURCES.get(name):
                raise InputError(
                    f"worker processes cannot load the scheme {name!r}, which is defined in a "
                    "script or notebook. Move it to a file of its own, and import that."
                )


def _checked_variant(sweep: SweepFolder, runs: Sequence[PlannedRun]) -> Task:
    """Checks a variant. Its data is read once, since seeds differ in nothing that is checked."""
    task = checked_task(runs[0].config, RunFolder(sweep.path / runs[0].folder))
    for run in runs[1:]:
        folder = RunFolder(sweep.path / run.folder)
        if folder.has_trained():
            folder.check_data(task.data)
            folder.check_own_schemes(user_schemes(run.config.model))
            if folder.config() != run.config:
                checked_task(run.config, folder)
    return task


def _check_edits(sweep: SweepFolder, configs: Sequence[Config]) -> None:
    """Refuses new code for a scheme that any of the sweep's runs has trained with."""
    strict = [config for config in configs if not config.train.allow_edited_scheme]
    if names := {name for config in strict for name in user_schemes(config.model)}:
        refuse_edits(edits_since(sweep_runs(sweep), names, identify_on_cpu))


def _in_effect(config: Config) -> Hashable:
    idle = idle_keys(config)
    return tuple(item for item in flatten(config).items() if item[0] not in idle)
