"""What the commands that score translations share."""

from pathlib import Path
from typing import Any

from locant.config.schema import PAPER_METRICS
from locant.errors import InputError


def paper_lines(scores: dict[str, Any]) -> list[str]:
    return [
        f"{title} {scores[name]:.2f}, which is no sacreBLEU figure"
        for name, title in PAPER_METRICS.items()
        if name in scores
    ]


def require_translations(path: Path) -> None:
    """Refuses another task's outputs: BLEU would score them too, and look like a result."""
    folder = path.resolve().parent
    if not (run := folder.parent if folder.name == "predictions" else path).is_dir():
        return
    from locant.report.compare import USE_A_SWEEP
    from locant.runs.folder import RunFolder
    from locant.tasks.registry import describe

    try:
        task = RunFolder.open(run).config().task
    except InputError:  # any toolkit may have a folder of that name
        return
    if "translate" not in describe(task).commands:
        raise InputError(
            f"{path} is from a run of task={task}, which this command does not fit. "
            f"locant evaluate scores it. {USE_A_SWEEP}"
        )
