import ctypes
import platform
from types import SimpleNamespace

import pytest

from locant.system import devices
from locant.system.devices import SETTINGS, keep_freed_memory


@pytest.mark.parametrize(
    ("package", "file", "platforms", "found"),
    [
        ("jax_plugins", "nvidiactl", "", (True, False)),
        ("libtpu", "accel0", "", (False, True)),
        ("libtpu", "vfio/0", "tpu", (False, True)),
        ("libtpu", "accel0", "cpu", (False, False)),
        ("libtpu", "vfio/vfio", "", (False, False)),
        ("jax_plugins", "null", "", (False, False)),
        ("", "nvidiactl", "", (False, False)),
    ],
)
def test_the_allocator_is_tuned_only_where_jax_finds_no_accelerator(
    tmp_path, monkeypatch, package, file, platforms, found
):
    (tmp_path / "vfio").mkdir()
    (tmp_path / file).touch()
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(devices, "find_spec", lambda name: name == package)
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    assert (devices.has_gpu(), devices.has_tpu()) == found

    tuned = {}
    for variable in SETTINGS:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=tuned.__setitem__))
    keep_freed_memory()
    assert tuned == ({} if any(found) else dict(SETTINGS.values()))
