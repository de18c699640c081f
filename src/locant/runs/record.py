"""run.json, as frozen records. docs/reference/runs.md describes each field."""

import datetime
import platform
import subprocess
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from locant.errors import InputError
from locant.plugins.code import Code
from locant.plugins.hashing import source_hash
from locant.system.files import read_json

FORMAT = 3
Json = Mapping[str, Any]

_PACKAGES = [
    "locant",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "sentencepiece",
    "sacrebleu",
]


@dataclass(frozen=True)
class Start:
    """One start or resumption of a run: the code, the packages and the machine."""

    from_step: int = 0
    time: str = ""
    commit: str | None = None
    source_sha256: str = ""
    python: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[str, ...] = ()
    processes: int = 1
    runs_at_once: int = 1
    dtype: str | None = None  # of its updates, or None if it made none
    attention_kernel: str = "xla"
    attention_blocks: Mapping[str, int] = field(default_factory=dict)
    signature: str | None = None
    changed: Json = field(default_factory=dict)  # for each changed key, its old and new value

    @classmethod
    def now(cls, **how: Any) -> Self:
        return cls(
            time=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            commit=_commit(),
            source_sha256=source_hash(),
            python=platform.python_version(),
            packages={name: version(name) for name in _PACKAGES},
            **how,
        )


@dataclass(frozen=True)
class RunRecord:
    """What a run folder knows beside its config and its results."""

    task: str
    vocabulary_sha256: str | None
    data: Mapping[str, Json] = field(default_factory=dict)  # each split's counts and hashes
    plugins: Mapping[str, Code] = field(default_factory=dict)  # under labels such as "loss 'focal'"
    produced_by: tuple[Start, ...] = ()
    allowed_edits: tuple[Json, ...] = ()
    position_tables: tuple[str, ...] | None = None
    imported: Json | None = None
    started_from: Json | None = None
    scored_from: Json | None = None
    scoring_seconds: float | None = None
    scoring_dtype: str | None = None
    identity: Json | None = None
    first_format: int = FORMAT  # the format in which the folder was created

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        values = _known_fields(cls, stored)
        values["plugins"] = {label: Code(**x) for label, x in stored["plugins"].items()}
        values["produced_by"] = tuple(
            Start(**_known_fields(Start, start)) for start in stored["produced_by"]
        )
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return {"format_version": FORMAT, "vocabulary_sha256": None} | given


def read_versioned(path: Path, kind: str) -> dict[str, Any]:
    """A folder's run.json or sweep.json, if this version of locant can read the folder."""
    stored = read_json(path)
    if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
        raise InputError(f"{path} does not describe a locant {kind}.")
    if stored["format_version"] > FORMAT:
        raise InputError(
            f"{path.parent} has format version {stored['format_version']}, and this locant "
            f"reads up to version {FORMAT}. Upgrade locant to open it."
        )
    return stored


def _known_fields(record: Any, stored: Json) -> dict[str, Any]:
    values = {each.name: stored[each.name] for each in fields(record) if each.name in stored}
    return {name: tuple(x) if isinstance(x, list) else x for name, x in values.items()}


def _commit() -> str | None:
    """The commit of locant's checkout. An installed copy, perhaps inside another, has none."""
    source, checkout = Path(__file__).parents[2], Path(__file__).parents[3]
    if source.name != "src" or not (checkout / ".git").exists():
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
