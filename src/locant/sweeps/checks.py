"""Every check of a sweep's input that can be made before training. None opens an accelerator."""

from collections.abc import Hashable, Sequence

from locant.config.combinations import idle_keys
from locant.config.keys import differences, flatten, freeze
from locant.config.schema import Config
from locant.errors import InputError
from locant.inference.scoring import held_out_task
from locant.report.systems import by_subtask, groups
from locant.runs.damage import damage
from locant.runs.folder import RunFolder
from locant.runs.sweep import SweepFolder
from locant.sweeps.evaluation import scoring_keys
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.jobs import can_be_scored, due_scorings, must_train, weights_folder
from locant.system.terminal import warn
from locant.tasks.base import Task
from locant.tasks.build import build_task
from locant.tasks.metrics import metric_for
from locant.tasks.model_checks import check_model
from locant.tasks.plugin_code import used_plugins
from locant.tasks.registry import describe
from locant.training.identify import require_trained_schemes
from locant.training.start import checked_task


def check_variants(
    sweep: SweepFolder, finals: Sequence[PlannedRun], trials: Sequence[PlannedRun], metric: str = ""
) -> dict[str, Task]:
    """Checks each variant's training and scorings, and returns the task of each that trains."""
    tasks, test_sets, signatures, firsts = {}, {}, {}, {}
    for label in dict.fromkeys(run.variant for run in finals):
        runs = [run for run in [*finals, *trials] if run.variant == label]
        if training := [run for run in runs if not run.source]:
            tasks[label] = _checked_variant(sweep, training)
        scored = check_scorings(sweep, runs, tasks.get(label))
        config = runs[0].scored
        if not (task := scored.get(freeze(config, {"seed": 0})) or tasks.get(label)):
            continue
        hashes = {split: counts["sha256"] for split, counts in task.data.summary.items()}
        if training and trials and hashes["dev"] == hashes.get("test"):
            raise InputError(f"the dev set of {label!r} is its test set, so it cannot be tuned on.")
        firsts[label], test_sets[label] = runs[0], hashes.get("test") or hashes["dev"]
        vocabulary = task.data.vocabulary
        signatures[label] = describe(config).signature(
            config, "" if vocabulary is None else vocabulary.sha256
        )
    configs = {label: run.scored for label, run in firsts.items()}
    for first, *same in groups({label: (run.folder, run.scored) for label, run in firsts.items()}):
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


def check_scorings(
    sweep: SweepFolder, runs: Sequence[PlannedRun], training: Task | None = None
) -> dict[Config, Task]:
    """Builds the held-out sets of each scoring. Seeds share them, so the configs have seed 0."""
    tasks: dict[Config, Task] = {}
    for run in (run for run in runs if run.scorings):
        source, is_ready = weights_folder(sweep, run), can_be_scored(sweep, run)
        if due_scorings(sweep, run) and not source.has_checkpoint():
            raise InputError(f"{source.path} cannot be scored again: its checkpoints are gone.")
        for scoring in run.scorings:
            config = freeze(scoring.config, {"seed": 0})
            if config not in tasks and is_ready:
                require_trained_schemes(source)
                tasks[config] = held_out_task(config, source)
            elif config not in tasks and training:
                check_model(config)
                tasks[config] = build_task(config, training.vocabulary)
            if config in tasks:
                _require_same_text(RunFolder(sweep.path / scoring.folder), tasks[config])
    return tasks


def require_loadable_code(runs: Sequence[PlannedRun]) -> None:
    for config in {config for run in runs for config in (run.config, run.scored)}:
        for what in (what for what, x in used_plugins(config).items() if not x.source):
            raise InputError(
                f"worker processes cannot load the {what}, which is defined in a script or "
                "notebook. Move it to a file of its own, and import that."
            )


def _require_same_text(scoring: RunFolder, task: Task) -> None:
    """Refuses a test set that has changed under its name: new scores would join the old ones."""
    if damage(scoring) or not (results := scoring.results()):
        return
    for split in scoring.splits():
        if results[split]["sha256"] != task.data.summary[split]["sha256"]:
            raise InputError(
                f"the text of {task.config.data.test} has changed since it was scored in "
                f"{scoring.path}. Restore it, or give the new text another name."
            )


def _checked_variant(sweep: SweepFolder, runs: Sequence[PlannedRun]) -> Task:
    """Checks a variant. Its data is read once, since seeds differ in nothing that is checked."""
    sound = {run: folder for run in runs if not damage(folder := weights_folder(sweep, run))}
    # The test set that a run ended with may be gone, once another has taken its place.
    current = (r for r in sound if must_train(sweep, r) or r.config.data == r.scored.data)
    if lead := next(current, None):
        task = checked_task(lead.config, sound.pop(lead))
    else:
        config = freeze(runs[0].config, scoring_keys(runs[0].scored))
        check_model(config)
        task = build_task(config, next(iter(sound.values())).vocabulary() if sound else None)
    for run, folder in sound.items():
        if folder.has_trained() and must_train(sweep, run) and folder.config() != run.config:
            checked_task(run.config, folder)
    return task


def _in_effect(config: Config) -> Hashable:
    idle = idle_keys(config)
    return tuple(item for item in flatten(config).items() if item[0] not in idle)
