"""Chooses each variant's learning rate, from the dev scores of its tuning runs."""

import math
from collections.abc import Sequence

from locant.report.run import Run
from locant.runs.sweep import Entry, SweepFolder
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.listing import Listing
from locant.system.terminal import note, warn
from locant.tasks.metrics import metric_for

_NO_RATE = "no learning rate was chosen"


def choose_rates(sweep: SweepFolder, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """The final runs at their chosen rates. Those of a variant without one are marked as failed."""
    with sweep.editing() as manifest:
        listing, tuning, metric = Listing(sweep, manifest), manifest["tuning"], manifest["metric"]
        chosen, grid, obstacles = tuning["chosen"], tuning["learning_rates"], {}
        labels = list(dict.fromkeys(run.variant for run in runs if not run.source))
        for label in labels:
            trials = [entry for entry in tuning["runs"] if entry["variant"] == label]
            if obstacle := _obstacle(listing, trials):
                obstacles[label] = f"{_NO_RATE}: {obstacle}"
                chosen.pop(label, None)
            else:
                chosen[label] = _best(sweep, trials, metric)
        tuning["at_edge"] = [label for label in chosen if chosen[label] in (grid[0], grid[-1])]

        placed = listing.place_finals(runs)
        # Seeds from a launch at another rate stay on disk, but must not share the variant's row.
        manifest["runs"] = [
            entry
            for entry in manifest["runs"]
            if entry["variant"] not in chosen or _rate(listing, entry) == chosen[entry["variant"]]
        ]
        listing.list_further_scorings()
        for entry in manifest["runs"]:
            if entry["variant"] in obstacles:
                entry["error"] = obstacles[entry["variant"]]
            elif entry["variant"] in labels and entry.get("error", "").startswith(_NO_RATE):
                del entry["error"]

    for label in labels:
        if label in obstacles:
            warn(f"{label}: {obstacles[label]}.")
            continue
        name = metric_for(listing.variants()[label], metric).name
        note(f"{label}: learning rate {chosen[label]:g} has the best dev {name}.")
        if label in tuning["at_edge"]:
            warn(f"{label}: that is the edge of the grid. A better rate may lie beyond it.")
    return placed


def _obstacle(listing: Listing, trials: list[Entry]) -> str | None:
    """Why no rate can be chosen. One that diverged has lost, but one cut short may be the best."""
    sweep = listing.sweep
    for entry in trials:
        steps = listing.configs[entry["folder"]].train.steps
        if sweep.status(entry, steps) not in ("finished", "diverged"):
            return f"the run at {entry['learning_rate']:g} did not finish"
    if not any(sweep.status(entry) == "finished" for entry in trials):
        return "every rate diverged"
    return None


def _best(sweep: SweepFolder, trials: list[Entry], metric: str) -> float:
    """The rate with the best dev score. Short runs often tie at 0, and the lower loss then wins."""
    ranks = {}
    for entry in trials:
        if sweep.status(entry) == "finished":
            run = Run(sweep.run(entry), metric)
            score, dev = run.metric.oriented(run.score("dev")), run.results["dev"]
            loss = dev["perplexity"] if "perplexity" in dev else dev["loss"]
            ranks[entry["learning_rate"]] = -math.inf if math.isnan(score) else score, -loss
    return max(sorted(ranks), key=ranks.__getitem__)


def _rate(listing: Listing, entry: Entry) -> float | None:
    config = listing.configs.get(entry["folder"])
    return config.train.learning_rate if config else None
