"""Scores a sweep's finished runs anew, with no experiment at hand and no training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from locant.errors import InputError
from locant.report.writing import write_report
from locant.runs.sweep import Manifest, SweepFolder, scored_as
from locant.sweeps.backlog import Backlog
from locant.sweeps.checks import check_scorings
from locant.sweeps.evaluation import evaluation_keys, only_scoring
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.jobs import due_scorings
from locant.sweeps.listing import Listing
from locant.sweeps.relaunch import set_scoring
from locant.sweeps.worker import train_here
from locant.system.terminal import note
from locant.tasks.metrics import metric_for


class Rescored(NamedTuple):
    manifest: Manifest  # with the entries of the scoring that was asked for
    report: str  # its short form


def rescore(path: str | Path, changes: Mapping[str, Any], positions: str | None) -> Rescored:
    """Adds a scoring with these keys, and a variant for each that can take `positions`."""
    sweep, changes = SweepFolder.open(path), only_scoring(dict(changes))
    name = " ".join(
        str(value) if key == "data.test" else f"{key.partition('.')[2]}={value}"
        for key, value in changes.items()
    )

    def entered(manifest: Manifest) -> list[PlannedRun]:
        listing = Listing(sweep, manifest)
        runs = [run for entry in manifest["runs"] if (run := listing.as_listed(entry))]
        for config in listing.variants().values():
            metric_for(config, manifest["metric"])  # the report will need its plug-in
        if changes:
            set_scoring(listing, name, changes)
        runs += _with_scheme(listing, runs, positions) if positions else []
        runs = list(map(wanted, listing.place_finals(runs)))
        listing.forget_errors(runs)
        return runs

    def wanted(run: PlannedRun) -> PlannedRun:
        """The run without the scorings that are done and not asked for: their text may be gone."""
        due, test = due_scorings(sweep, run), changes.get("data.test")
        kept = (each for each in run.scorings if each in due or each.config.data.test == test)
        return run._replace(scorings=tuple(kept))

    check_scorings(sweep, entered(sweep.manifest()))
    with sweep.editing() as manifest:
        runs = entered(manifest)
    Backlog(sweep, runs).work(train_here)
    manifest = sweep.manifest()
    return Rescored(scored_as(manifest, name) if changes else manifest, write_report(sweep.path))


def _with_scheme(listing: Listing, runs: list[PlannedRun], scheme: str) -> list[PlannedRun]:
    """New variants, of the runs whose weights fit the scheme. They join no declared comparison."""
    added, keys, refusals = [], {}, {}
    scored = {(run.source, run.scored) for run in runs}
    for run in (run for run in runs if run.scored.model.schemes == run.config.model.schemes):
        try:
            if run.variant not in keys:
                keys[run.variant] = evaluation_keys(run.config, {"positions": scheme})
        except InputError as error:
            refusals[run.variant] = error
            continue
        new = run._replace(evaluation=tuple((dict(run.evaluation) | keys[run.variant]).items()))
        config = new.scored
        if (run.source, config) not in scored:
            evaluation = tuple((key, config.value(key)) for key, _ in new.evaluation)
            added.append(new._replace(variant=f"{run.variant} as {scheme}", evaluation=evaluation))
            chosen = listing.manifest.get("tuning", {}).get("chosen", {})
            if run.variant in chosen:
                chosen[added[-1].variant] = chosen[run.variant]
    if refusals and not keys:
        raise next(iter(refusals.values()))
    if refusals:
        note(f"Left as they are, since they cannot take {scheme}: {', '.join(refusals)}.")
    return added
