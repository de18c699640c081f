"""What a launch would do to each run, and what that would cost."""

from tabulate import tabulate

from locant.nouns import count_of
from locant.runs.damage import can_be_mended, damage
from locant.runs.folder import RunFolder
from locant.runs.sweep import SweepFolder
from locant.sweeps.cost import cost_of
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.jobs import due_scorings, must_train, outstanding, weights_folder
from locant.sweeps.launch import Launch
from locant.tasks.registry import describe


def dry_run(launch: Launch) -> str:
    """A table of the runs, with the tokens and FLOPs of the steps that each has left."""
    sweep, runs = launch.sweep, launch.trials + launch.finals
    costs = {label: cost_of(task) for label, task in launch.tasks.items()}
    rows, counted, tokens, flops = [], set(), 0, 0
    for run in runs:
        trains = must_train(sweep, run) and run.folder not in counted
        row = [run.variant, run.name, _state(sweep, run, trains)]
        if cost := costs.get(run.variant):
            left = max(0, 1 - _first_step(sweep, run) / run.config.train.steps) if trains else 0
            its_tokens, its_flops = round(left * cost.target_tokens), round(left * cost.flops)
            row += [f"{cost.parameters:,}", *[f"{its_tokens:,}", f"{its_flops:.2e}"] * trains]
            tokens, flops = tokens + its_tokens, flops + its_flops
        counted |= {run.folder} if trains else set()
        rows.append(row + [""] * (6 - len(row)))
    unit = describe(runs[0].config).unit
    headers = ["variant", "run", "state", "parameters", unit, "FLOPs"]
    table = tabulate(rows, headers, colalign=["left"] * 3 + ["right"] * 3, disable_numparse=True)
    lines = [
        f"To train: {len(counted):,} of {count_of(len(runs), 'runs')}, "
        f"about {tokens:,} {unit} and {flops:.2e} FLOPs."
    ]
    due = (
        run.scorings if must_train(sweep, run) else due_scorings(sweep, run)
        for run in outstanding(sweep, runs)
    )
    if scorings := sum(map(len, due)):
        lines.append(f"To score from shared weights: {count_of(scorings, 'scorings')}.")
    if launch.looks[1:]:
        later = " and then ".join(map(str, launch.looks[1:]))
        lines.append(f"Variants in undecided comparisons go on to {later} seeds.")
    return "\n".join([table, "", *lines])


def _first_step(sweep: SweepFolder, run: PlannedRun) -> int:
    """The step that training would go on from."""
    return RunFolder(sweep.path / (run.parent or run.folder)).saved_step() or 0


def _state(sweep: SweepFolder, run: PlannedRun, trains: bool) -> str:
    if trains:
        step = _first_step(sweep, run)
        return f"to resume at step {step:,}" if step else "to train"
    folder = weights_folder(sweep, run)
    if damage(folder):
        return "to score" if can_be_mended(folder) and not run.source else "damaged"
    if must_train(sweep, run):
        return "to score" if run.scorings else "shared"
    return "to score" if due_scorings(sweep, run) else "ended"
