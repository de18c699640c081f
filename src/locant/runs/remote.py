"""A run folder in an object store, and the copy on this machine that locant works in.

A store writes one file whole, but cannot rename a folder. So a checkpoint's progress.json is sent
after its arrays and deleted before them, and a checkpoint without one does not count.
"""

import hashlib
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path
from typing import Any

from locant.errors import InputError, LocantError
from locant.system.files import (
    as_url,
    cache_root,
    read_json,
    remove,
    replacing,
    write_bytes,
    write_json,
)
from locant.system.locks import is_held, locked
from locant.system.terminal import note, warn

# For each kind of URL, fsspec's package and the extra that installs it.
_STORES = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}
_MANIFEST, _RESULTS, _PROGRESS, _WRITER = "run.json", "results.json", "progress.json", ".writer"
_SYNCED = ".synced.json"  # the state of the copy at the last upload or download
_WANDB = "wandb/"  # W&B's working files, which are not uploaded

Stamp = list[int]  # a local file's size and time of change


def fetched(path: str | Path) -> Path:
    """A run's folder to read: the path itself, or a fresh copy of the run at a URL.

    This is not the copy that training works in, which may hold checkpoints that the store lacks.
    """
    if (url := as_url(path)) is None:
        return Path(path).expanduser()
    return RemoteRun(url, Path(f"{copy_of(url)}-read")).fetch_weights()


def copy_of(path: str | Path) -> Path:
    """The folder in which a run is trained: the path itself, or the working copy for a URL."""
    if (url := as_url(path)) is None:
        return Path(path).expanduser()
    name = f"{url.rpartition('/')[2][:64]}-{hashlib.sha256(url.encode()).hexdigest()[:12]}"
    return cache_root() / "remote" / name


class RemoteRun:
    def __init__(self, url: str, copy: Path | None = None) -> None:
        self.url, self.copy = url, copy or copy_of(url)
        self._store, self._root = _open(url)
        self._token = secrets.token_hex(16)
        self._fetched: set[str] = set()
        self._stored: dict[str, Stamp | None] = {}  # None where the copy may differ

    def fetch_weights(self) -> Path:
        """Makes the copy equal the stored run, without the optimiser's state."""
        with self._failing("cannot read", InputError), self._lock():
            if _MANIFEST not in (names := self._listing()):
                raise InputError(f"{self.url} is not a run folder.")
            self._download(names, ["weights"])
        return self.copy

    def fetch(self) -> bool:
        """Brings the copy and the store into agreement, and returns whether a run is stored."""
        with self._failing("cannot read", InputError), self._lock():
            names = self._listing()
            if names and _MANIFEST not in names:
                raise InputError(f"{self.url} holds other files and no run.")
            if not is_held(self.copy / ".lock"):  # otherwise the run is training here
                names = self._rescue_unsent_work(names)
                self._replace_copy(names)
            self._fetched = _completion_markers(names)
        return bool(names)

    def require_writable(self) -> None:
        probe = f"{self._root}/.{self._token}"
        with self._failing("cannot write to", InputError):
            self._store.pipe_file(probe, b"")
            self._store.rm_file(probe)

    def take_over(self) -> None:
        """Becomes the writer. A store has no locks, so any earlier one stops at its next save."""
        with self._failing("cannot write to", InputError), self._lock():
            # The first save would delete whatever the copy lacks.
            if _completion_markers(self._listing()) - self._fetched:
                raise InputError(
                    f"another process has just saved to {self.url}. Stop it, and run this again."
                )
            self._store.pipe_file(f"{self._root}/{_WRITER}", self._token.encode())
            local = self._local_files()
            self._stored = {
                name: local.get(name) if _checkpoint_of(name) else None for name in self._listing()
            }
            self.copy.mkdir(exist_ok=True)
            self._record(self._stored, self._token)

    def publish(self) -> None:
        """Makes the store equal the copy. Wherever this is cut short, the stored run can resume."""
        local = self._local_files()
        changed = {name for name, stamp in local.items() if self._stored.get(name) != stamp}
        gone = self._stored.keys() - local.keys()
        progress = {name for name in changed | gone if _is_progress(name)}
        with self._failing("could not save to", LocantError):
            if self._writer() != self._token:
                raise LocantError(f"another process has taken over {self.url}, so this one stops.")
            self._delete(gone & {_RESULTS})
            self._upload(changed & {_MANIFEST})
            self._upload(changed - progress - {_MANIFEST, _RESULTS})
            self._upload(changed & progress)
            self._delete(gone & progress)
            self._delete(gone - progress - {_RESULTS})
            self._upload(changed & {_RESULTS})
        self._stored = dict(local)
        self._record(local, self._token)

    def _rescue_unsent_work(self, names: set[str]) -> set[str]:
        """Uploads checkpoints and results that only the copy has, and returns the new listing.

        If another process has written to the store since, they are moved aside instead.
        """
        local, synced = self._local_files(), self.copy / _SYNCED
        if synced.exists():
            known, writer = itemgetter("files", "writer")(read_json(synced))
        else:  # the copy is from an earlier release
            known, writer = {name: local.get(name) for name in names}, ""
        if all(known.get(name) == local[name] for name in _completion_markers(set(local))):
            return names
        if names and writer == self._writer():
            note(f"Uploading the work that an earlier start did not send to {self.url}.")
            self._token, self._stored = writer, known
            self.publish()
            self._token = secrets.token_hex(16)
            return self._listing()
        backup = Path(tempfile.mkdtemp(prefix=f"{self.copy.name}-unsent-", dir=self.copy.parent))
        for entry in list(self.copy.glob("[!.]*")):
            entry.rename(backup / entry.name)
        warn(f"{self.url} has changed, so work that was never uploaded is moved to {backup}.")
        return names

    def _replace_copy(self, names: set[str]) -> None:
        if not names:
            for entry in list(self.copy.glob("[!.]*")):
                remove(entry)
            return
        self.copy.mkdir(exist_ok=True)
        # Without a writer in the record, a download that is cut short is never uploaded.
        self._record(self._local_files(), writer="")
        self._download(names, ["weights", "optimizer"])
        self._record(self._local_files(), writer="")

    def _record(self, files: Mapping[str, Stamp | None], writer: str) -> None:
        write_json(self.copy / _SYNCED, {"files": files, "writer": writer})

    def _writer(self) -> str | None:
        """The token of the process that last took the stored run over."""
        try:
            return self._store.cat_file(f"{self._root}/{_WRITER}").decode()
        except FileNotFoundError:
            return None

    def _download(self, names: set[str], trees: list[str]) -> None:
        whole = {_checkpoint_of(name) for name in names if _is_progress(name)}
        small = [name for name in names if not _checkpoint_of(name)]
        for name in self._local_files():
            if (checkpoint := _checkpoint_of(name)) not in whole and name not in small:
                remove(self.copy / (checkpoint or name))
        for checkpoint in whole:
            self._download_checkpoint(checkpoint, names, trees)
        for name in small:
            (self.copy / name).parent.mkdir(parents=True, exist_ok=True)
            write_bytes(self.copy / name, self._store.cat_file(f"{self._root}/{name}"))

    def _download_checkpoint(self, checkpoint: str, names: set[str], trees: list[str]) -> None:
        """Takes the arrays that the copy lacks. Its progress.json holds their checksums."""
        folder, file = self.copy / checkpoint, self.copy / checkpoint / _PROGRESS
        progress = self._store.cat_file(f"{self._root}/{checkpoint}/{_PROGRESS}")
        if not file.exists() or file.read_bytes() != progress:
            remove(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for tree in trees:
            prefix = f"{checkpoint}/{tree}/"
            files = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
            if not all((folder / tree / name).exists() for name in files):
                remove(folder / tree)
                with replacing(folder / tree) as scratch:
                    sources = [f"{self._root}/{prefix}{name}" for name in files]
                    self._store.get(sources, [str(scratch / name) for name in files])
        write_bytes(file, progress)

    def _upload(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            if _checkpoint_of(name):
                self._store.put_file(str(self.copy / name), f"{self._root}/{name}")
            else:  # read at once, since a log grows meanwhile
                self._store.pipe_file(f"{self._root}/{name}", (self.copy / name).read_bytes())

    def _delete(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            with suppress(FileNotFoundError):
                self._store.rm_file(f"{self._root}/{name}")

    def _listing(self) -> set[str]:
        prefix = f"{self._root}/"
        paths = (path for path in self._store.find(self._root) if path.startswith(prefix))
        names = (path.removeprefix(prefix) for path in paths)
        return {name for name in names if _belongs(name)}

    def _local_files(self) -> dict[str, Stamp]:
        names = (path.relative_to(self.copy).as_posix() for path in self.copy.rglob("*"))
        ours = (name for name in names if _belongs(name) and not name.startswith(_WANDB))
        files = (name for name in ours if (self.copy / name).is_file())
        stats = {name: (self.copy / name).stat() for name in files}
        return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}

    def _lock(self) -> AbstractContextManager[bool]:
        self.copy.parent.mkdir(parents=True, exist_ok=True)
        return locked(self.copy.with_name(f"{self.copy.name}.lock"))

    @contextmanager
    def _failing(self, doing: str, kind: type[LocantError]) -> Iterator[None]:
        try:
            yield
        except LocantError:
            raise
        except Exception as error:  # each store's client has different error classes
            cause = str(error).partition("\n")[0][:300].rstrip(".") or type(error).__name__
            raise kind(f"{doing} {self.url}: {cause}.") from error


def _open(url: str) -> tuple[Any, str]:
    protocol, _, root = url.partition("://")
    if protocol not in _STORES:
        raise InputError(f"{url} cannot hold a run. Give a path, or a URL in s3:// or gs://.")
    if not re.fullmatch(r"[^/*?\[]+/[^*?\[]+", root) or not _belongs(root):
        raise InputError(
            f"{url} must name a bucket and a folder in it, with no *, ? or [, and no part that "
            "is empty or starts with a dot."
        )
    package, extra = _STORES[protocol]
    if not find_spec(package):
        raise InputError(f'{url} needs {package}: pip install "locant[{extra}]".')
    import fsspec

    return fsspec.filesystem(protocol, skip_instance_cache=True, use_listings_cache=False), root


def _belongs(name: str) -> bool:
    """Whether it is a file of the run: not a lock, a scratch file or a path out of the folder."""
    return all(part and not part.startswith(".") for part in name.split("/"))


def _completion_markers(names: set[str]) -> set[str]:
    """The files that show that a checkpoint, or the whole run, is complete."""
    return {name for name in names if _is_progress(name) or name == _RESULTS}


def _is_progress(name: str) -> bool:
    return name == f"{_checkpoint_of(name)}/{_PROGRESS}"


def _checkpoint_of(name: str) -> str:
    found = re.match(r"(checkpoints/[^/]+)/", name)
    return found[1] if found else ""
