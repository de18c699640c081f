"""The order of writes and the refusals, with a folder in place of the store."""

import shutil
from itertools import count
from pathlib import Path

import fsspec
import pytest

import locant
from locant.errors import InputError, LocantError
from locant.runs import remote
from locant.runs.remote import RemoteRun

URL = "s3://bucket/run"


def checkpoint(step):
    names = "optimizer/a", "optimizer/d/b", "progress.json", "weights/a", "weights/d/b"
    return {f"checkpoints/{step}/{name}": f"{name} of {step}" for name in names}


FINISHED = {"run.json": "1", "config.json": "10 steps", "metrics.jsonl": "10", "results.json": "10"}
FINISHED |= checkpoint(10)
LONGER = {"run.json": "2", "config.json": "20 steps"}
EXTENDED = FINISHED | LONGER | {"metrics.jsonl": "10 20", "results.json": "20"} | checkpoint(20)
EXTENDED = {name: text for name, text in EXTENDED.items() if name not in checkpoint(10)}


class Store:
    """Loses its connection after so many changes."""

    def __init__(self):
        self.files, self.changes_left = fsspec.filesystem("file", auto_mkdir=True), -1

    def __getattr__(self, name):
        if name in ("put_file", "pipe_file", "rm_file"):
            if self.changes_left == 0:
                raise ConnectionError("connection lost")
            self.changes_left -= 1
        return getattr(self.files, name)


@pytest.fixture
def store(tmp_path, monkeypatch):
    store = Store()
    monkeypatch.setattr(remote, "_open", lambda url: (store, str(tmp_path / "store")))
    monkeypatch.setenv("LOCANT_CACHE", str(tmp_path / "cache"))
    return store


def read(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def publish(run, files):
    before = read(run.copy)
    for name in before.keys() - files.keys():
        (run.copy / name).unlink()
    for name, text in files.items() - before.items():
        (run.copy / name).parent.mkdir(parents=True, exist_ok=True)
        (run.copy / name).write_text(text)
    run.publish()


def writer(new_machine=True):
    run = RemoteRun(URL)
    if new_machine:
        shutil.rmtree(run.copy, ignore_errors=True)
    run.fetch()
    run.take_over()
    return run


@pytest.mark.parametrize("new_machine", [True, False])
def test_wherever_saving_is_cut_short_the_stored_run_is_whole(store, tmp_path, new_machine):
    reopened = {name: text for name, text in (FINISHED | LONGER).items() if name != "results.json"}
    for changes in count():
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        publish(run := writer(), FINISHED)
        store.changes_left = changes
        try:
            publish(run, reopened)
            publish(run, EXTENDED)
            break
        except LocantError as error:
            assert str(error) == f"could not save to {URL}: connection lost."
        store.changes_left = -1
        found = read((run := writer(new_machine)).copy)
        saved = {name: text for name, text in found.items() if name.startswith("checkpoints")}
        assert saved in (checkpoint(10), checkpoint(20), checkpoint(10) | checkpoint(20))
        assert "20" in found["metrics.jsonl"] or saved == checkpoint(10)
        assert "results.json" not in found or found in (FINISHED, EXTENDED)
        publish(run, EXTENDED)
        assert read(tmp_path / "store") == EXTENDED
    assert changes == 3 + 6 + 5 + 1, "each changed file is sent or deleted once"


def test_the_later_writer_stops_the_earlier(store, tmp_path, monkeypatch):
    publish(first := writer(), FINISHED)
    monkeypatch.setenv("LOCANT_CACHE", str(tmp_path / "another machine"))
    writer()
    with pytest.raises(LocantError, match="another process has taken over"):
        publish(first, EXTENDED)
    assert read(tmp_path / "store") == FINISHED


def test_nobody_takes_over_from_a_copy_that_has_fallen_behind(store, tmp_path, monkeypatch):
    publish(first := writer(), FINISHED)
    monkeypatch.setenv("LOCANT_CACHE", str(tmp_path / "another machine"))
    (second := RemoteRun(URL)).fetch()
    publish(first, EXTENDED)
    with pytest.raises(LocantError, match="another process has just saved"):
        second.take_over()
    assert read(tmp_path / "store") == EXTENDED


def test_an_array_that_the_copy_has_lost_is_fetched_again(store, tmp_path):
    publish(run := writer(), FINISHED)
    (run.copy / "checkpoints/10/weights/d/b").unlink()
    writer(new_machine=False).publish()
    assert read(run.copy) == read(tmp_path / "store") == FINISHED


def test_a_url_is_no_cache(micro, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCANT_CACHE", "gs://bucket/cache")
    status, _, err = command("train", "--config", micro, "--workdir", "run")
    assert status == 2 and "$LOCANT_CACHE is the URL" in err and not any(tmp_path.iterdir())


def test_a_copy_never_outlives_the_stored_run(store, tmp_path):
    publish(writer(), FINISHED)
    shutil.rmtree(tmp_path / "store")
    assert read(writer(new_machine=False).copy) == {}


@pytest.fixture
def unsent(store):
    """The working copy of a run whose last upload failed."""
    publish(run := writer(), FINISHED)
    store.changes_left = 0
    with pytest.raises(LocantError):
        publish(run, EXTENDED)
    store.changes_left = -1
    return run.copy


def test_reading_leaves_unsent_work_alone(unsent, tmp_path):
    assert read(remote.fetched(URL))["results.json"] == "10"
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(InputError, match="not a run"):
        remote.fetched(URL)
    assert read(unsent) == EXTENDED


def test_the_next_start_uploads_unsent_work(unsent, tmp_path):
    RemoteRun(URL).fetch()
    assert read(unsent) == read(tmp_path / "store") == EXTENDED


@pytest.mark.parametrize("by_an_earlier_release", [False, True])
def test_unsent_work_is_moved_aside_if_another_machine_went_on(
    unsent, tmp_path, by_an_earlier_release
):
    (other := RemoteRun(URL, tmp_path / "another machine")).fetch()
    other.take_over()
    publish(other, theirs := FINISHED | checkpoint(15))
    if by_an_earlier_release:
        (unsent / ".synced.json").unlink()
    RemoteRun(URL).fetch()
    [backup] = unsent.parent.glob("*-unsent-*")
    assert read(backup) == EXTENDED and read(unsent) == read(tmp_path / "store") == theirs


def test_a_copy_that_is_only_out_of_date_is_replaced(store, tmp_path):
    publish(run := writer(), FINISHED)
    (other := RemoteRun(URL, tmp_path / "another machine")).fetch()
    other.take_over()
    publish(other, EXTENDED)
    assert read(writer(new_machine=False).copy) == EXTENDED
    assert not any(run.copy.parent.glob("*-unsent-*"))


def test_a_reader_takes_no_optimizer_and_a_writer_then_does(store):
    publish(run := writer(), FINISHED)
    shutil.rmtree(run.copy)
    assert read(remote.fetched(URL)) == {k: v for k, v in FINISHED.items() if "optimizer" not in k}
    assert read(writer(new_machine=False).copy) == FINISHED


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train --workdir ftp://127.0.0.1/run", "Give a path, or a URL in s3:// or gs://"),
        ("train --workdir gs://bucket", "a bucket and a folder"),
        ("train --workdir s3://bucket/../run", "a bucket and a folder"),
        ("train --workdir gs://bucket/run", 'pip install "locant[gcs]"'),
        ("sweep --workdir gs://bucket/sweep", "Only `train` can write"),
    ],
)
def test_a_url_that_cannot_be_served_is_refused(
    micro, command, tmp_path, monkeypatch, words, cause
):
    monkeypatch.setattr(remote, "find_spec", lambda package: None)
    monkeypatch.chdir(tmp_path)
    status, _, errors = command(*words.split(), "--config", micro)
    assert status == 2 and cause in errors and not any(tmp_path.iterdir())


def test_no_output_becomes_a_folder_named_like_a_url(finished_run, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in (["translate", finished_run], ["export", finished_run]):
        status, _, errors = command(*words, "--output", "gs://bucket/out")
        assert status == 2 and "gs://bucket/out is a URL" in errors
    monkeypatch.setattr(remote, "find_spec", lambda package: None)
    status, _, errors = command("inspect", "gs://bucket/run", "--text", "a")
    assert status == 2 and "--output" in errors and not any(tmp_path.iterdir())


def test_a_folder_that_was_named_like_a_url_opens_by_its_whole_path(micro, run_copy, monkeypatch):
    monkeypatch.setattr(remote, "find_spec", lambda package: None)
    monkeypatch.chdir(run_copy.parent)
    Path("gs:/bucket").mkdir(parents=True)
    folder = run_copy.rename("gs:/bucket/run").absolute()
    with pytest.raises(InputError, match=f"there is also a folder {folder}"):
        locant.train(micro, "gs://bucket/run")
    assert locant.train(micro, folder)["status"] == "finished"
