"""Compares the runs that a sweep wants with those that its folders hold, by their identities.

`read_states` reads the folders. Every other function is pure: it decides whether a launch is
refused, which folder each run has, and what work is left.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from locant.config import keys
from locant.config.keys import freeze
from locant.config.schema import KEYS, SCORING, Config
from locant.report.systems import label_for
from locant.runs.corruption import UNREADABLE, can_be_repaired, corruption
from locant.runs.folder import RunFolder
from locant.runs.identity import (
    PATHS,
    Difference,
    RunIdentity,
    ScoringIdentity,
    differences,
    obstacles,
    refusal,
)
from locant.runs.sweep import RunKey, SweepFolder, SweepRecord, SweepRun, run_status
from locant.sweeps.experiment import AFTER_TRAINING, RATE, scored_like, slug

_SCORINGS = "scorings/"
_RUN_FOLDERS = ("runs/*/*", "tuning/*/*", "scorings/*/*", "scorings/*/*/*")


@dataclass(frozen=True)
class RunState:
    """What a run folder holds. The defaults describe one in which nothing has begun."""

    status: str = "unfinished"  # or as its results say, or "damaged"
    config: Config | None = None
    identity: ScoringIdentity | None = None
    checkpoint: int | None = None  # the step of the latest one
    corruption: str = ""
    is_repairable: bool = False  # only its scores are damaged, and a checkpoint can give them again


class States(dict[str, RunState]):
    """The state of each folder, by its path in the sweep."""

    def __missing__(self, folder: str) -> RunState:
        return RunState()


class Work(NamedTuple):
    """What is left to do with the weights in one folder."""

    run: SweepRun
    trains: bool
    scorings: tuple[SweepRun, ...]  # due once the weights are trained


def read_states(sweep: SweepFolder, runs: Iterable[SweepRun], everything: bool = False) -> States:
    """The folders of these runs. `everything` adds those that the record no longer lists."""
    names = {name for run in runs for name in (run.folder, run.weights, run.parent) if name}
    for pattern in _RUN_FOLDERS if everything else ():
        found = sweep.path.glob(f"{pattern}/run.json")
        names.update(file.parent.relative_to(sweep.path).as_posix() for file in found)
    return States({name: _state_of(RunFolder(sweep.path / name)) for name in sorted(names)})


def _state_of(folder: RunFolder) -> RunState:
    state = RunState(run_status(folder), checkpoint=folder.saved_step())
    if fault := corruption(folder):
        state = replace(
            state, status="damaged", corruption=fault, is_repairable=can_be_repaired(folder)
        )
    with suppress(*UNREADABLE):
        if folder.has_trained():
            return replace(state, config=folder.config(), identity=folder.identity())
    return state


def has_scores(record: SweepRecord, states: States) -> bool:
    return any(states[run.folder].status == "finished" for run in record.runs)


# The work that is left


def work_left(runs: Iterable[SweepRun], states: States, launched: Sequence[RunKey]) -> list[Work]:
    """The work on each folder of weights, in the launch's order. Only launched runs train."""
    order = {key: number for number, key in enumerate(launched)}
    sharing = defaultdict(list)
    for run in sorted(runs, key=lambda run: order.get(run.key, len(order))):
        sharing[run.weights].append(run)
    work = []
    for group in sharing.values():
        run = min(group, key=lambda run: (run.key not in order, run.is_scoring))
        trains = run.key in order and must_train(run, states)
        scorings = {each.folder: each for each in group if each.is_scoring}.values()
        due = tuple(each for each in scorings if trains or must_score(each, states))
        if trains or due:
            work.append(Work(run, trains, due))
    return work


def must_train(run: SweepRun, states: States) -> bool:
    """Whether the run's weights are not yet the wanted ones. A damaged run stays as it is."""
    state = states[run.weights]
    if run.kind == "external":
        return False
    if state.corruption:
        return state.is_repairable
    return state.status == "unfinished" or bool(_training_differences(state, run))


def must_score(run: SweepRun, states: States) -> bool:
    """Whether the run's weights are trained, and no folder has the wanted scores of them."""
    folders = [run.weights, run.folder]
    return has_weights(run, states) and not _folder_with_scores(run, states, folders)


def has_weights(run: SweepRun, states: States) -> bool:
    """Whether the run has taken all of its steps, and can be scored."""
    state = states[run.weights]
    has_all_steps = state.config and state.config.train.steps == run.training.train.steps
    return bool(run.has_config and has_all_steps) and state.status in ("finished", "imported")


def _training_differences(state: RunState, run: SweepRun) -> list[Difference]:
    """How the weights in a folder differ from the wanted ones, other than in their history."""
    if not state.identity:
        return []
    found = differences(state.identity.run, run.identity(state.identity).run)
    allows_edits = run.training.train.allow_edited_scheme
    return [x for x in found if x.kind != "history" and not (allows_edits and x.is_allowable_edit)]


def _folder_with_scores(run: SweepRun, states: States, folders: Iterable[str]) -> str:
    """The first of the folders with the wanted scores, of the weights as they are now."""
    if not (run.inputs and (trained := states[run.weights].identity)):
        return ""
    wanted = replace(run.identity(), run=trained.run)
    allows_edits = run.training.train.allow_edited_scheme
    for folder in folders:
        # The sweep keeps its own copy of an external model's scores.
        is_ours = not Path(folder).is_absolute()
        if is_ours and (state := states[folder]).status == "finished" and state.identity:
            found = differences(state.identity, wanted)
            if all(allows_edits and each.is_allowable_edit for each in found):
                return folder
    return ""


# Refusals


def require_same_study(
    path: Path, stored: SweepRecord, record: SweepRecord, runs: Iterable[SweepRun], states: States
) -> None:
    """Refuses `runs` that differ from their variant's earlier runs in more than a resume allows."""
    earlier = [run for run in record.tuning_runs + record.runs if run.kind != "external"]
    begun = [(run, states[run.weights].identity) for run in earlier]
    if any(identity for _, identity in begun):
        blank = ScoringIdentity(RunIdentity({}, {}, {}, "", 0), {}, {}, {}, "")
        before, after = (blank.for_config(each.base) for each in (stored, record))
        if found := [each for each in obstacles(before, after) if each.in_training]:
            raise refusal(path, found, _other_remedy(found))
    wanted = {run.variant: run for run in runs if run.kind == "final"}
    inputs = [run.inputs.run for run in wanted.values() if run.inputs]
    code = {label: plugin for each in inputs for label, plugin in each.code.items()}
    allows_edits = record.base.train.allow_edited_scheme
    for run, identity in begun:
        if not identity:
            continue
        if lead := wanted.get(run.variant):
            allowed = lead.training.train.allow_edited_scheme
            found = obstacles(identity, lead.identity(identity), allowed)
            free = {"seed", RATE} if record.tuning else {"seed"}
            found = [each for each in found if each.in_training and each.name not in free]
        else:  # a variant that is left out, which must agree on what a plug-in's name means
            found = [
                Difference("code", label, old, code[label], True)
                for label, old in identity.run.code.items()
                if label in code and not old.has_same_source(code[label])
            ]
            found = [each for each in found if not (allows_edits and each.is_of_scheme)]
        if found:
            raise refusal(path / run.weights, found, _other_remedy(found))


def require_same_test_sets(path: Path, runs: Iterable[SweepRun], states: States) -> None:
    """Refuses a test set that has changed under its name, as new scores would join old ones."""
    for run in runs:
        for folder in (run.weights, run.folder):
            config, identity = states[folder].config, states[folder].identity
            if not (run.inputs and config and identity) or config.data.test != run.config.data.test:
                continue
            found = obstacles(identity, replace(run.identity(), run=identity.run))
            is_read_alike = not any("data." in x.name for x in found if x.kind == "settings")
            if is_read_alike and (found := [each for each in found if each.kind == "data"]):
                raise refusal(path / folder, found, "Or give the new text another name.")


def _other_remedy(found: Sequence[Difference]) -> str:
    if all(each.name in AFTER_TRAINING for each in found):
        return f"Or only score its weights anew, with --config.evaluate.{found[0].name}."
    return "Or choose another --workdir."


# Folders


def with_folders(record: SweepRecord, launched: Collection[RunKey], states: States) -> SweepRecord:
    """Assigns a folder to the weights of each launched run, and to the scores of every run."""
    placed = _placed(record.tuning_runs + record.runs, set(launched), states)
    scorings = defaultdict(list)
    for folder in states:
        scorings[folder.rpartition("/")[0]].append(folder)

    def with_folder(run: SweepRun) -> SweepRun:
        if not run.has_config:
            return run
        lead = placed[run.key]
        new = replace(run, weights=lead.weights, training=lead.training, parent=lead.parent)
        if run.kind == "tuning":
            new = replace(new, config=lead.training, folder=lead.weights)
        else:
            folder = _scores_folder(new, states, scorings[scorings_folder(new)])
            new = replace(new, folder=folder)
            if not new.is_scoring:
                new = replace(new, config=lead.training)
        return new if new.folder == run.folder else replace(new, error="")

    return record.map_runs(with_folder)


def without_errors(
    record: SweepRecord, launched: Collection[RunKey], states: States
) -> SweepRecord:
    """Lets the launched runs be tried again, and every scoring whose weights are trained."""
    launched = set(launched)
    retried = {run.weights for run in record.all_runs if run.key in launched}

    def retry(run: SweepRun) -> SweepRun:
        is_ready = run.is_scoring and states[run.weights].status in ("finished", "imported")
        return replace(run, error="") if is_ready or run.weights in retried else run

    return record.map_runs(retry)


def _placed(
    runs: Sequence[SweepRun], launched: Collection[RunKey], states: States
) -> dict[RunKey, SweepRun]:
    """Each run with the folder of its weights.

    A launched run takes the first of these: a folder that holds its training, whatever the label;
    the folder that it had, if it can resume there; a new folder.
    """
    to_place = [run for run in runs if run.key in launched and run.kind != "external"]
    placed = {run.key: run for run in runs if run.key not in launched or run.kind == "external"}
    # The configs of the folders that are taken: by runs that stay as they are, and by this launch.
    kept = {run.weights: _kept_config(run, states[run.weights]) for run in placed.values()}
    assigned: dict[str, Config] = {}
    used = {*states, *(run.weights for run in runs)}
    by_recipe = defaultdict(list)
    for folder, state in states.items():
        if state.config and state.identity and folder.startswith(("runs/", "tuning/")):
            by_recipe[_recipe(state.config, state.identity)].append(folder)
    alike = {run.key: by_recipe[_recipe(run.training, run.identity())] for run in to_place}

    def holds(folder: str, run: SweepRun) -> bool:
        config = assigned.get(folder) or kept.get(folder) or states[folder].config
        found = [] if folder in assigned else _training_differences(states[folder], run)
        has_steps = config is not None and config.train.steps == run.training.train.steps
        return has_steps and all(each.name == "train.steps" for each in found)

    # No run may resume in a folder whose weights another run wants as they are.
    reserved = {folder for run in to_place for folder in alike[run.key] if holds(folder, run)}
    for run in to_place:
        is_taken = any(run.weights in each for each in (kept, assigned, reserved))
        begun = states[run.weights].config
        has_other_rate = begun and begun.train.learning_rate != run.learning_rate
        if matches := [folder for folder in alike[run.key] if holds(folder, run)]:
            folder = run.weights if run.weights in matches else matches[0]
        elif run.weights and not is_taken and not has_other_rate:
            folder = run.weights  # it has not begun, or it resumes with more steps
        else:
            folder = _unused_folder(run, used)
        shorter = [name for name in alike[run.key] if can_continue(states[name], run)]
        parent = max(shorter, key=lambda name: states[name].checkpoint or 0, default="")
        parent = "" if states[folder].config else parent
        if folder not in assigned:
            assigned[folder] = _training_config(run, states[parent or folder])
            alike[run.key].append(folder)
            used.add(folder)
        placed[run.key] = replace(run, weights=folder, parent=parent)
    configs = kept | assigned
    return {key: replace(run, training=configs[run.weights]) for key, run in placed.items()}


def can_continue(state: RunState, run: SweepRun) -> bool:
    """Whether a finished run has taken the first steps of a longer one.

    A cosine or linear decay depends on the last step, so its first steps differ as well.
    """
    if state.status != "finished" or not (state.config and state.checkpoint):
        return False
    train, found = run.training.train, _training_differences(state, run)
    is_shorter = state.config.train.steps < train.steps and len(found) == 1
    return is_shorter and train.schedule == "inverse_sqrt"


def _recipe(config: Config, identity: ScoringIdentity) -> Hashable:
    """A value that is equal for runs that could share their first steps.

    Keys that leave results as they are count here, because variants may compare their speed.
    """
    ignored = {*SCORING, *PATHS, "train.steps", "train.allow_edited_scheme"}
    settings = tuple(config.value(key) for key in KEYS if key not in ignored)
    return settings, frozenset(identity.run.data.items()), identity.run.starting_weights


def _training_config(run: SweepRun, state: RunState) -> Config:
    """The config of the run's weights. A folder keeps the scoring keys that it began with."""
    training = scored_like(run.training, state.config or run.config)
    return _kept_config(replace(run, training=training), state)


def _kept_config(run: SweepRun, state: RunState) -> Config:
    """The run's training config, with the new path of its test set if that has only moved."""
    is_same_text = run.inputs and state.identity and run.inputs.data == state.identity.data
    if run.kind == "final" and is_same_text and run.training.data.test != run.config.data.test:
        return freeze(run.training, {"data.test": run.config.data.test})
    return run.training


def _unused_folder(run: SweepRun, used: Collection[str]) -> str:
    if run.kind == "tuning":
        first = f"tuning/{slug(run.variant)}/lr-{run.learning_rate}"
    else:
        first = f"runs/{slug(run.variant)}/seed-{run.seed}"
    names = chain([first], (f"{first}.{number}" for number in count(2)))
    return next(name for name in names if name not in used)


def scorings_folder(run: SweepRun) -> str:
    """The folder that holds every scoring of the run's weights."""
    if run.kind == "external":
        return f"{_SCORINGS}{slug(Path(run.weights).name)}-{slug(run.weights)[-6:]}"
    return _SCORINGS + run.weights.removeprefix("runs/")


def _scores_folder(run: SweepRun, states: States, scorings: Sequence[str]) -> str:
    """A folder that has the wanted scores already, or else the one in which they will be."""
    changes = {key: new for key, (_, new) in keys.differences(run.training, run.config).items()}
    has_ended = run.kind == "external" or not must_train(run, states)
    if has_ended and (found := _folder_with_scores(run, states, [run.weights, *scorings])):
        return found
    # With no change to the config, the scores can still be stale, as after a change of precision.
    is_stale = has_ended and run.inputs and states[run.weights].status == "finished"
    if changes or is_stale or run.kind == "external":
        return f"{scorings_folder(run)}/{slug(label_for(changes))}"
    return run.weights
