"""Finds a run whose files cannot be read, so that it need not stop the rest of its sweep."""

from collections.abc import Callable

from locant.errors import InputError
from locant.runs.folder import RunFolder
from locant.runs.metrics import read_rows

# What reading raises for a file that is missing, cut short, or JSON of another shape.
UNREADABLE = InputError, FileNotFoundError, UnicodeError, KeyError, TypeError

_BUDGET = {"steps", "target_tokens", "train_seconds", "parameters", "weights"}


def corruption(run: RunFolder) -> str:
    """What is wrong with the run's files, or "" if nothing is."""
    return _fault(run, _read_records, _read_inputs, _read_scores)


def can_be_repaired(run: RunFolder) -> bool:
    """Whether only the scores are corrupt, so that the checkpoint can give them again."""
    intact = not _fault(run, _read_records, _read_inputs)
    return intact and run.has_checkpoint() and bool(_fault(run, _read_scores))


def _fault(run: RunFolder, *readers: Callable[[RunFolder], None]) -> str:
    try:
        for read in readers:
            read(run)
    except InputError as error:
        return str(error)
    except FileNotFoundError as error:
        return f"{error.filename} is missing."
    except UNREADABLE as error:
        return f"a file in {run.path} is not as locant wrote it ({error!r:.80})."
    return ""


def _has_ended(run: RunFolder) -> bool:
    return (run.path / "results.json").exists()


def _read_records(run: RunFolder) -> None:
    if _has_ended(run) or (run.path / "config.json").exists():
        run.splits()
        run.config()


def _read_inputs(run: RunFolder) -> None:
    read_rows(run.metrics)
    for split in run.splits() if _has_ended(run) else ():
        run.pairs(split)


def _read_scores(run: RunFolder) -> None:
    results = run.results()
    if results and results["status"] == "finished":
        if lacking := sorted({*_BUDGET, *run.splits()} - results.keys()):
            raise InputError(f"{run.path / 'results.json'} lacks {lacking[0]!r}.")
        for split in run.splits():
            run.text(split, "hypothesis")
