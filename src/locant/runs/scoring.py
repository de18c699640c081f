"""A scoring: a run folder with no weights, which holds another run's scores under other keys."""

from typing import Any

from locant.config.keys import differences
from locant.config.schema import Config
from locant.data.dataset import Dataset
from locant.runs.damage import damage
from locant.runs.folder import RunFolder
from locant.system.files import json_hash, remove, write_bytes

# Those of run.json that describe the training, and so hold for a scoring as well.
_INHERITED = ("produced_by", "imported", "started_from", "allowed_edits", "position_tables")


def begin_scoring(
    folder: RunFolder, weights: str, config: Config, data: Dataset, schemes: dict[str, Any]
) -> None:
    """Writes all but the scores. `weights` leads from the folder to the run that it scores."""
    source = RunFolder.open((folder.path / weights).resolve())
    remove(folder.path / "results.json")
    remove(folder.path / "run.json")
    folder.create(config, data, schemes["user_schemes"])
    if source.metrics.exists():
        write_bytes(folder.metrics, source.metrics.read_bytes())
    origin = {
        "folder": weights,
        "sha256": _stamp(source),
        "changed": differences(source.config(), config),
    }
    trained = source.manifest()
    inherited = {key: trained[key] for key in _INHERITED if key in trained}
    folder.annotate(**inherited, **schemes, scored_from=origin)


def is_scored(folder: RunFolder, source: RunFolder, config: Config) -> bool:
    """Whether the folder has whole scores under `config`, of the weights that `source` has now."""
    if damage(folder) or folder.results_for(config) is None:
        return False
    return folder.manifest()["scored_from"]["sha256"] == _stamp(source)


def _stamp(source: RunFolder) -> str:
    """A hash that changes whenever the run has trained further, or again."""
    return json_hash([source.results(), source.manifest()["produced_by"]])
