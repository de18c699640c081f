"""What is producing a run: the code, the packages and the machine."""

import datetime
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

from locant.system.files import file_hash, json_hash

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
_SOURCE = Path(__file__).parents[1]


def origin(step: int, devices: list[str]) -> dict[str, Any]:
    sources = sorted(path for path in _SOURCE.rglob("*.py") if "shipped" not in path.parts)
    return {
        "from_step": step,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "commit": _commit(),
        "source_sha256": json_hash([file_hash(path) for path in sources]),
        "python": platform.python_version(),
        "packages": {name: version(name) for name in _PACKAGES},
        "devices": devices,
    }


def _commit() -> str | None:
    """The commit of locant's checkout. An installed copy, perhaps inside another, has none."""
    checkout = _SOURCE.parents[1]
    if _SOURCE.parent.name != "src" or not (checkout / ".git").exists():
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
