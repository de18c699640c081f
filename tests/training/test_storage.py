"""Runs in an object store: MinIO, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sysconfig
from pathlib import Path

import fsspec
import pytest

import locant
from locant.runs.remote import copy_of
from locant.training import loop
from tests.support.micro import assert_same_state, logged
from tests.sweeps.support import starts, wait_for

MINIO = shutil.which("minio") or shutil.which("minio", path=sysconfig.get_path("scripts"))
USER, PASSWORD = "locant-tests", "only-for-tests"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not MINIO, reason="needs minio, from conda-forge's minio-server"),
]


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A client of a server with the bucket "runs", at which the environment points."""
    top, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    settings = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "UPDATE": "off", "BROWSER": "off"}
    environment = {f"MINIO_{name}": value for name, value in settings.items()} | {"HOME": str(top)}
    client = {
        "AWS_ENDPOINT_URL_S3": f"http://{address}",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
    }
    log, words = top / "log", [MINIO, "server", "--address", address, top / "data"]
    with pytest.MonkeyPatch.context() as patch, log.open("w") as file:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in client.items():
            patch.setenv(name, value)
        server = subprocess.Popen(words, env=environment, stdout=file, stderr=file)
        try:
            wait_for(lambda: "API:" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            store = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
            store.mkdir("runs")
            yield store
        finally:
            server.kill()
            server.wait()


def names(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_run_outlives_its_machines(s3, micro, finished_run, command, tmp_path, monkeypatch):
    url = "s3://runs/a study/run"
    monkeypatch.chdir(tmp_path)

    def rate(train, step, original=loop.learning_rate):
        if step == 7:
            signal.raise_signal(signal.SIGTERM)
        return original(train, step)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "learning_rate", rate)
        assert command("train", "--config", micro, "--workdir", url)[0] == 143
    shutil.rmtree(copy_of(url))
    status, _, errors = command("train", "--config", micro, "--workdir", url)
    assert status == 0 and "resuming after step 7" in errors
    assert not any(tmp_path.iterdir())

    s3.get(url, "downloaded", recursive=True)
    stored = Path("downloaded")
    assert names(stored) == names(copy_of(url)) and starts(stored) == [0, 7]
    assert_same_state(stored, finished_run)
    assert logged(stored) == logged(finished_run)

    shutil.rmtree(copy_of(url))
    sentences = ["some brave teachers call the horse"]
    assert locant.translate(url, sentences) == locant.translate(finished_run, sentences)
    assert command("evaluate", url)[:2] == command("evaluate", finished_run)[:2]
    assert "already ended" in command("train", "--config", micro, "--workdir", url)[2]

    for name, source in {"from the store": url, "from a folder": finished_run}.items():
        flags = "--config", source, "--config.train.steps=1", "--workdir", name
        assert command("train", *flags)[0] == 0
    assert_same_state(Path("from the store"), Path("from a folder"))


@pytest.mark.parametrize(
    ("url", "variable", "cause"),
    [
        ("s3://absent/run", "", "bucket does not exist"),
        ("s3://runs/photos", "", "holds other files and no run"),
        ("s3://runs/new", "AWS_SECRET_ACCESS_KEY=wrong", "signature"),
        ("s3://runs/new", "AWS_ENDPOINT_URL_S3=http://127.0.0.1:{port}", "Could not connect"),
    ],
)
def test_a_store_that_fails_is_refused_before_training(
    s3, micro, command, monkeypatch, url, variable, cause
):
    s3.pipe_file("runs/photos/cat.png", b"cat")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if variable:
            monkeypatch.setenv(*variable.format(port=deaf.getsockname()[1]).split("="))
        status, _, errors = command("train", "--config", micro, "--workdir", url)
    assert status == 2 and url in errors and cause in errors and errors.count("\n") == 1
    assert not copy_of(url).exists() and s3.cat_file("runs/photos/cat.png") == b"cat"
