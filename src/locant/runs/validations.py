"""The dev outputs of each validation, from which any metric can draw a curve or choose weights."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from locant.errors import InputError
from locant.metrics.metric import Metric, References
from locant.runs.folder import RunFolder
from locant.system.files import read_texts, write_texts


def write_validation(run: RunFolder, step: int, outputs: Sequence[str]) -> None:
    _path(run, step).parent.mkdir(exist_ok=True)
    write_texts(_path(run, step), outputs)


def has_validations(run: RunFolder, steps: Iterable[int]) -> bool:
    return all(_path(run, step).exists() for step in steps)


def validation_scores(run: RunFolder, metric: Metric, steps: Iterable[int]) -> dict[int, float]:
    config, wanted = run.config(), tuple(run.text("dev", "reference"))
    references = References.of(config, wanted)
    scores = {}
    for step in steps:
        outputs = tuple(read_texts(_path(run, step)))
        if len(outputs) != len(wanted):
            raise InputError(f"{_path(run, step)} has changed since it was written.")
        scores[step] = metric.total(metric.counts(outputs, references))
    return scores


def _path(run: RunFolder, step: int) -> Path:
    return run.path / "validations" / f"{step}.txt"
