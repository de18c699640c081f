"""Runs an experiment's runs one after another, in one folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from locant.analysis.summary import run_rows, write_csv
from locant.errors import DivergedError, LocantError
from locant.files import write_json
from locant.runs.folder import FORMAT, RunFolder, read_manifest, require_unused, sole_writer
from locant.sweeps.experiment import Experiment, load_experiment, plan
from locant.terminal import note, warn
from locant.training.run import checked_task, train


def sweep(
    experiment: str | Path | Experiment,
    workdir: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Trains what is not yet finished, and returns the rows of results.csv.

    `overrides` changes keys of the base config. A run that fails does not stop the others: see
    each row's `status`.
    """
    if not isinstance(experiment, Experiment):
        experiment = load_experiment(experiment)
    folder, runs = Path(workdir).expanduser(), plan(experiment, overrides or {})
    _listed_runs(folder)
    for run in runs:
        checked_task(run.config, RunFolder(folder / run.folder))

    with sole_writer(folder):
        # Runs from an earlier, wider launch stay listed.
        listed = {entry["folder"]: entry for entry in _listed_runs(folder)}
        for run in runs:
            listed[run.folder] = {
                "variant": run.variant,
                "seed": run.config.seed,
                "folder": run.folder,
            }
        manifest = {"format_version": FORMAT, "runs": list(listed.values())}
        write_json(folder / "sweep.json", manifest)

        for number, run in enumerate(runs, start=1):
            note(f"\nRun {number} of {len(runs)}: {run.variant}, seed {run.config.seed}")
            try:
                train(run.config, folder / run.folder)
            except DivergedError as error:
                warn(str(error))
            except Exception as error:
                cause = str(error) if isinstance(error, LocantError) else repr(error)
                warn(f"the run failed: {cause}")
                listed[run.folder]["error"] = cause
                write_json(folder / "sweep.json", manifest)
        rows = run_rows(folder)
        write_csv(folder / "results.csv", rows)
    return rows


def _listed_runs(folder: Path) -> list[dict[str, Any]]:
    if (folder / "sweep.json").exists():
        return read_manifest(folder / "sweep.json", "sweep")["runs"]
    require_unused(folder, "sweep")
    return []
