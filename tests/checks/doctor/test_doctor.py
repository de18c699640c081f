import json

import pytest

from locant.checks.doctor import checks, kernels, whole_runs
from locant.checks.doctor.verdicts import Failed, Skipped, within


def test_a_failure_gives_status_1_and_later_checks_still_run(command, monkeypatch):
    def skip():
        raise Skipped("not here")

    planted = {"nan": lambda: within(1, {"x": float("nan")}), "crash": lambda: 1 / 0, "skip": skip}
    monkeypatch.setattr(checks, "CHECKS", planted | {"devices": checks.devices})
    status, out, errors = command("doctor", "--json")
    statuses = [check["status"] for check in json.loads(out)["checks"]]
    assert statuses == ["failed", "failed", "skipped", "passed"]
    assert status == 1 and "nan, crash" in errors


def test_a_kernel_that_is_a_thousandth_off_fails(monkeypatch):
    tuned, *rest = kernels.KERNELS["linear"]
    monkeypatch.setattr(kernels, "KERNELS", {"linear": (lambda *x: 1.001 * tuned(*x), *rest)})
    with pytest.raises(Failed, match=r"linear 1\.0e-03"):
        kernels.kernels("float32")


@pytest.mark.slow
def test_an_accelerators_kernels_would_pass(platform):
    assert all("loss" in kernels.kernels(dtype) for dtype in ("float32", "bfloat16"))


@pytest.mark.slow
def test_every_check_on_simulated_devices(command, monkeypatch):
    monkeypatch.setattr(whole_runs, "TIMED", "toy")
    status, out, _ = command("doctor", "--json")
    found = {check["name"]: check for check in json.loads(out)["checks"]}
    assert status == 0, found
    skipped = {name for name, check in found.items() if check["status"] == "skipped"}
    assert skipped == {"float32", "fused attention"}
    assert "fsdp" in found["several devices"]["detail"] and "tokens/s" in found["speed"]["detail"]
