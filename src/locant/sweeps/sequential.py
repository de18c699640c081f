"""Adds seeds to the comparisons that are undecided, at looks that were fixed beforehand."""

from collections.abc import Sequence

from locant.config.keys import differences, freeze
from locant.config.schema import MOST_RUNS, SAME_RESULTS, Count, Positive, Seeds
from locant.config.values import checked
from locant.errors import InputError
from locant.nouns import count_of
from locant.report.study import undecided
from locant.runs.sweep import Manifest, SweepFolder, is_outside
from locant.statistics.looks import looks
from locant.sweeps.experiment import TUNING_SEED, Experiment, PlannedRun, with_seed
from locant.sweeps.listing import Listing
from locant.sweeps.relaunch import has_scores, note_afterwards
from locant.system.terminal import note


def planned_looks(experiment: Experiment) -> list[int]:
    """The seeds of a variant at each look. Empty if their number is fixed."""
    if (experiment.until_decided is None) != (experiment.max_seeds is None):
        raise InputError("--until-decided MARGIN and --max-seeds N go together.")
    if experiment.max_seeds is None:
        return []
    checked("the margin of --until-decided", experiment.until_decided, Positive)
    if (most := checked("--max-seeds", experiment.max_seeds, Count)) > MOST_RUNS:
        raise InputError(f"--max-seeds is over the limit of {MOST_RUNS:,}.")
    return looks(checked("seeds", experiment.seeds, Seeds), most)


def record_looks(
    listing: Listing,
    before: Manifest,
    experiment: Experiment,
    seeds: list[int],
    runs: Sequence[PlannedRun],
) -> None:
    """Writes the plan into the manifest, and marks what has changed since scores were known."""
    manifest, earlier = listing.manifest, before.get("until_decided", {})
    plan = dict(earlier)
    if seeds:
        _require_seeds_to_add(manifest, runs, seeds[-1])
        plan |= {"margin": checked("margin", experiment.until_decided, Positive), "looks": seeds}
    if not plan:
        return
    manifest["until_decided"] = plan
    if not has_scores(listing):
        return
    moved = differences(freeze(before["base"]), listing.base).keys() - SAME_RESULTS
    if not earlier:
        note_afterwards(manifest, f"the margin of {plan['margin']:g} and the looks were chosen")
    elif plan != earlier or moved or before.get("afterwards") != manifest.get("afterwards"):
        plan["replanned"] = True


def more_seeds(
    sweep: SweepFolder, finals: Sequence[PlannedRun], done: int, wanted: int
) -> list[PlannedRun]:
    """Enters the seeds up to `wanted` of each variant that `done` seeds have left undecided."""
    pairs = undecided(sweep.path, done)
    labels = {label for pair in pairs for label in pair}
    firsts = {r.variant: r for r in reversed(finals) if r.variant in labels and not r.source}
    if not firsts:
        note(f"With {count_of(done, 'seeds')}, no comparison needs more.")
        return []
    still_open = "; ".join(f"{system} against {against}" for system, against in pairs)
    note(f"Undecided with {count_of(done, 'seeds')}, so going on to {wanted}: {still_open}.")
    runs = [
        with_seed(run, run.config.seed + offset)
        for offset in range(done, wanted)
        for run in reversed(firsts.values())
    ]
    with sweep.editing() as manifest:
        listing = Listing(sweep, manifest)
        runs = listing.place_finals(runs)
        listing.forget_errors(runs)
    return runs


def _require_seeds_to_add(manifest: Manifest, runs: Sequence[PlannedRun], most: int) -> None:
    if not manifest["comparisons"]:
        raise InputError("--until-decided needs a comparison, and so at least two variants.")
    seeds = {run.variant: run.config.seed for run in reversed(runs) if not run.source}
    compared = {label for pair in manifest["comparisons"] for label in pair}
    for entry in (entry for entry in manifest["runs"] if entry["variant"] in compared):
        label = entry["variant"]
        if label not in seeds:
            remedy = "Leave it out of the comparisons" if is_outside(entry) else "Include it"
            raise InputError(
                f"--until-decided may need more seeds of {label!r}, which this launch does not "
                f"train. {remedy}."
            )
        if entry["seed"] < seeds[label]:
            raise InputError(
                f"--until-decided counts seeds from the sweep's lowest, not from {seeds[label]}. "
                f"Start from seed {entry['seed']}, or choose another --workdir."
            )
    if "tuning" in manifest and 0 <= TUNING_SEED - min(seeds.values()) < most:
        raise InputError(f"seed {TUNING_SEED} is kept for tuning. Start from another seed.")
