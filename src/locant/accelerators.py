"""Which accelerator JAX would find on this machine. Asking imports no JAX and opens no device."""

import os
from importlib.util import find_spec
from pathlib import Path

_DEVICE_FILES = Path("/dev")


def has_gpu() -> bool:
    return _is_usable("jax_plugins", "nvidiactl", "dxg", "kfd")  # NVIDIA's, WSL's and AMD's


def has_tpu() -> bool:
    return _is_usable("libtpu", "accel*", "vfio/[0-9]*")


def _is_usable(package: str, *files: str) -> bool:
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not find_spec(package):
        return False
    return any(any(_DEVICE_FILES.glob(pattern)) for pattern in files)
