"""Where a run is kept: on the disk of the process that leads, or in an object store."""

from pathlib import Path

from locant.runs.folder import RunFolder
from locant.runs.remote import RemoteRun, copy_of
from locant.system import hosts
from locant.system.files import as_url
from locant.system.terminal import note, silence
from locant.training.checkpoints import Checkpoints


class RunStorage:
    """A run's folder. For a URL it is a copy, and `take_over` and `publish` reach the store."""

    def __init__(self, workdir: str | Path) -> None:
        self._url = as_url(workdir)
        self._remote: RemoteRun | None = None
        self.folder = RunFolder(copy_of(workdir))
        # On a TPU pod, or in a requeued job, process 0 need not be the same host twice.
        hosts.elect_leader(self._progress)
        if not hosts.is_leader():
            silence()
        hosts.on_leader(self._fetch)

    def take_over(self) -> None:
        if self._remote:
            self._remote.take_over()

    def publish(self) -> None:
        if self._remote:
            self._remote.publish()

    def _progress(self) -> tuple[int, bool]:
        """How far the run has come on this host's disk."""
        steps = Checkpoints(self.folder.checkpoints).steps()
        return max(steps, default=-1), (self.folder.path / "run.json").exists()

    def _fetch(self) -> None:
        if self._url:
            self._remote = RemoteRun(self._url)
            if not self._remote.fetch():
                self._remote.require_writable()
            note(f"Working in {self.folder.path}, a copy of {self._url}.")
