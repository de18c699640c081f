import json

import pytest

from locant.doctor import checks, kernels
from locant.doctor.verdicts import Failed, Skipped, within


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
