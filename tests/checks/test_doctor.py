import json

import pytest

from locant.checks import doctor
from locant.checks.doctor import Failed, Skipped, within


def test_a_failure_gives_status_1_and_later_checks_still_run(command, monkeypatch):
    def skip():
        raise Skipped("not here")

    planted = {"nan": lambda: within(1, {"x": float("nan")}), "crash": lambda: 1 / 0, "skip": skip}
    monkeypatch.setattr(doctor, "CHECKS", planted | {"devices": doctor.devices})
    status, out, errors = command("doctor", "--json")
    statuses = [check["status"] for check in json.loads(out)["checks"]]
    assert statuses == ["failed", "failed", "skipped", "passed"]
    assert status == 1 and "nan, crash" in errors


def test_a_kernel_that_is_a_thousandth_off_fails(monkeypatch):
    tuned, *rest = doctor.KERNELS["linear"]
    monkeypatch.setattr(doctor, "KERNELS", {"linear": (lambda *x: 1.001 * tuned(*x), *rest)})
    with pytest.raises(Failed, match=r"linear 1\.0e-03"):
        doctor.kernels("float32")


@pytest.mark.slow
def test_an_accelerators_kernels_would_pass(platform):
    assert all("loss" in doctor.kernels(dtype) for dtype in ("float32", "bfloat16"))


@pytest.mark.slow
def test_every_check_on_simulated_devices(command, monkeypatch):
    monkeypatch.setattr(doctor, "TIMED", "toy")
    status, out, _ = command("doctor", "--json")
    found = {check["name"]: check for check in json.loads(out)["checks"]}
    assert status == 0, found
    skipped = {name for name, check in found.items() if check["status"] == "skipped"}
    assert skipped == {"float32", "fused attention"}
    assert "fsdp" in found["several devices"]["detail"] and "tokens/s" in found["speed"]["detail"]
