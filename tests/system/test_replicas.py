import threading

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import locant
from locant.system.replicas import map_over_devices
from tests.support.micro import logged


def on_all(tree, *spec):
    mesh = Mesh(np.array(jax.devices()), ("data",))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(*spec)))


def test_each_copy_takes_its_turn_and_all_work_at_once():
    together = threading.Barrier(4, timeout=60)

    def work(weights, batch):
        together.wait()
        return batch, *weights["w"].devices(), *jax.device_put(0).devices()

    with map_over_devices(work, on_all({"w": np.ones(4)}), range(8)) as results:
        assert list(results) == [(i, *[jax.devices()[i % 4]] * 2) for i in range(8)]


def test_sliced_weights_take_one_batch_at_a_time():
    def work(weights, batch):
        return len(weights.devices()), threading.get_ident()

    with map_over_devices(work, on_all(np.ones(4), "data"), range(8), threads=2) as results:
        [(devices, _)] = set(results)
    assert devices == 4


@pytest.mark.slow
def test_validating_on_several_devices_changes_no_score(micro, finished_run, tmp_path, monkeypatch):
    def two_copies(params, train):
        mesh = Mesh(np.array(jax.devices()[:2]), ("data",))
        return jax.device_put(params, NamedSharding(mesh, PartitionSpec()))

    for module in ("trainer", "run"):
        monkeypatch.setattr(f"locant.training.{module}.for_scoring", two_copies)
    locant.train(micro, tmp_path)
    assert logged(tmp_path) == logged(finished_run)
    name = "translations/test.hypothesis.txt"
    assert (tmp_path / name).read_text() == (finished_run / name).read_text()
