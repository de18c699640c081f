"""A published model's files, from a local folder or the Hugging Face Hub."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from locant.errors import InputError
from locant.files import file_hash, read_json

_WANTED = ["config.json", "spiece.model", "model*.safetensors"]


class Published:
    def __init__(self, name: str) -> None:
        self.name, path = name, Path(name).expanduser()
        self.folder = path if path.is_dir() else _download(name)
        self.settings: dict[str, Any] = read_json(self.file("config.json"))
        if not isinstance(self.settings, dict):
            raise InputError(f"{self.file('config.json')} does not describe a model.")
        shards = sorted(self.folder.glob("model-[0-9]*-of-*[0-9].safetensors"))
        self._weight_files = list(self.folder.glob("model.safetensors")) or shards

    def file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise InputError(f"{self.name} has no {name}.")
        return self.folder / name

    def setting(self, key: str) -> Any:
        if self.settings.get(key) is None:
            raise InputError(f"{self.file('config.json')} does not give {key}.")
        return self.settings[key]

    def tensors(self) -> dict[str, np.ndarray]:
        if not self._weight_files:
            raise InputError(
                f"{self.name} has no model.safetensors. Other formats can run code when they are "
                "read, so convert it first."
            )
        tensors: dict[str, np.ndarray] = {}
        for path in self._weight_files:
            try:
                with safetensors.safe_open(path, "numpy") as file:
                    own = {k: file.get_tensor(k).astype(np.float32) for k in file.keys()}  # noqa: SIM118
            except safetensors.SafetensorError as error:
                raise InputError(f"{path} is cut or damaged: {error}.") from None
            if twice := own.keys() & tensors.keys():
                raise InputError(f"{path} and another shard both hold {min(twice)}.")
            tensors |= own
        return tensors

    def hashes(self) -> dict[str, str]:
        return {path.name: file_hash(path) for path in self._weight_files}


def _download(name: str) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=_WANTED))
    except HFValidationError:
        raise InputError(f"{name} is no folder, and no name such as google-t5/t5-small.") from None
    except Exception as error:  # the kinds are those of the Hub's HTTP library, which has changed
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} is no folder, and could not be fetched from the Hugging Face Hub: {cause}. "
            "Give a folder with its config.json, spiece.model and model.safetensors."
        ) from None
