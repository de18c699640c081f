import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

PLAN = """
import locant
from locant.sweeps.experiment import load_experiment, plan
print(locant.__file__, len(plan(load_experiment("quickstart"), {})))
"""


@pytest.mark.slow
def test_the_wheel_finds_shipped_names_outside_a_checkout(tmp_path):
    builder = WheelBuilder(str(Path(__file__).parents[1]))
    [wheel] = builder.build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", PLAN], cwd=tmp_path, env=environment)
    assert output.decode().split() == [str(tmp_path / "site/locant/__init__.py"), "9"]
