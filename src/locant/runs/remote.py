"""A run folder in an object store, and the copy on this machine that locant works in.

A store writes one file whole, but cannot rename a folder. So a checkpoint's progress.json is sent
after its arrays and deleted before them, and a checkpoint without one does not count.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from locant.errors import InputError, LocantError
from locant.system.files import as_url, cache_root, remove, replacing, write_bytes
from locant.system.locks import is_held, locked

# For each kind of URL, fsspec's package and the extra that installs it.
_STORES = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}
_MANIFEST, _RESULTS, _PROGRESS, _WRITER = "run.json", "results.json", "progress.json", ".writer"
_TRACKER = "wandb/"  # another program's working files, which come and go

Stamp = tuple[int, int]  # a local file's size and time of change


def fetched(path: str | Path) -> Path:
    """A run's folder to read: the path itself, or a fresh copy of the run at a URL."""
    if (url := as_url(path)) is None:
        return Path(path).expanduser()
    run = RemoteRun(url)
    if not run.fetch(optimizer=False):
        raise InputError(f"{url} is not a run folder.")
    return run.copy


def copy_of(path: str | Path) -> Path:
    """Where `fetched` puts the run."""
    if (url := as_url(path)) is None:
        return Path(path).expanduser()
    name = f"{url.rpartition('/')[2][:64]}-{hashlib.sha256(url.encode()).hexdigest()[:12]}"
    return cache_root() / "remote" / name


class RemoteRun:
    def __init__(self, url: str) -> None:
        self.url, self.copy = url, copy_of(url)
        self._store, self._root = _open(url)
        self._token = secrets.token_hex(16).encode()
        self._fetched: set[str] = set()
        self._stored: dict[str, Stamp | None] = {}  # None where the copy may differ

    def fetch(self, optimizer: bool = True) -> bool:
        """Makes the copy equal the store, and returns whether a run is there."""
        with self._failing("cannot read", InputError), self._turn():
            names = self._listing()
            self._fetched = _milestones(names)
            if names and _MANIFEST not in names:
                raise InputError(f"{self.url} holds other files and no run.")
            if not is_held(self.copy / ".lock"):  # or it is training here, and the copy is ahead
                self._download(names, optimizer) if names else remove(self.copy)
        return bool(names)

    def require_writable(self) -> None:
        probe = f"{self._root}/.{self._token.decode()}"
        with self._failing("cannot write to", InputError):
            self._store.pipe_file(probe, b"")
            self._store.rm_file(probe)

    def take_over(self) -> None:
        """Becomes the writer. A store has no locks, so any earlier one stops at its next save."""
        with self._failing("cannot write to", InputError), self._turn():
            # The first save would delete whatever the copy lacks.
            if _milestones(self._listing()) - self._fetched:
                raise InputError(
                    f"another process has just saved to {self.url}. Stop it, and run this again."
                )
            self._store.pipe_file(f"{self._root}/{_WRITER}", self._token)
            local = self._local_files()
            self._stored = {
                name: local.get(name) if _checkpoint_of(name) else None for name in self._listing()
            }

    def publish(self) -> None:
        """Makes the store equal the copy. Wherever this is cut short, the stored run can resume."""
        local = self._local_files()
        changed = {name for name, stamp in local.items() if self._stored.get(name) != stamp}
        gone = self._stored.keys() - local.keys()
        marks = {name for name in changed | gone if _is_mark(name)}
        with self._failing("could not save to", LocantError):
            if self._store.cat_file(f"{self._root}/{_WRITER}") != self._token:
                raise LocantError(f"another process has taken over {self.url}, so this one stops.")
            self._delete(gone & {_RESULTS})
            self._upload(changed & {_MANIFEST})
            self._upload(changed - marks - {_MANIFEST, _RESULTS})
            self._upload(changed & marks)
            self._delete(gone & marks)
            self._delete(gone - marks - {_RESULTS})
            self._upload(changed & {_RESULTS})
        self._stored = dict(local)

    def _download(self, names: set[str], optimizer: bool) -> None:
        whole = {_checkpoint_of(name) for name in names if _is_mark(name)}
        small = [name for name in names if not _checkpoint_of(name)]
        for name in self._local_files():
            if (checkpoint := _checkpoint_of(name)) not in whole and name not in small:
                remove(self.copy / (checkpoint or name))
        for checkpoint in whole:
            self._download_checkpoint(checkpoint, names, optimizer)
        for name in small:
            (self.copy / name).parent.mkdir(parents=True, exist_ok=True)
            write_bytes(self.copy / name, self._store.cat_file(f"{self._root}/{name}"))

    def _download_checkpoint(self, checkpoint: str, names: set[str], optimizer: bool) -> None:
        """Takes the arrays that the copy lacks. Its progress.json holds their checksums."""
        folder, mark = self.copy / checkpoint, self.copy / checkpoint / _PROGRESS
        progress = self._store.cat_file(f"{self._root}/{checkpoint}/{_PROGRESS}")
        if not mark.exists() or mark.read_bytes() != progress:
            remove(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for tree in ("weights", "optimizer") if optimizer else ("weights",):
            prefix = f"{checkpoint}/{tree}/"
            files = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
            if not all((folder / tree / name).exists() for name in files):
                remove(folder / tree)
                with replacing(folder / tree) as scratch:
                    sources = [f"{self._root}/{prefix}{name}" for name in files]
                    self._store.get(sources, [str(scratch / name) for name in files])
        write_bytes(mark, progress)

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
        ours = (name for name in names if _belongs(name) and not name.startswith(_TRACKER))
        files = (name for name in ours if (self.copy / name).is_file())
        stats = {name: (self.copy / name).stat() for name in files}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def _turn(self) -> AbstractContextManager[bool]:
        self.copy.parent.mkdir(parents=True, exist_ok=True)
        return locked(self.copy.with_name(f"{self.copy.name}.lock"))

    @contextmanager
    def _failing(self, doing: str, kind: type[LocantError]) -> Iterator[None]:
        try:
            yield
        except LocantError:
            raise
        except Exception as error:  # each store's client has errors of its own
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


def _milestones(names: set[str]) -> set[str]:
    return {name for name in names if _is_mark(name) or name == _RESULTS}


def _is_mark(name: str) -> bool:
    return name == f"{_checkpoint_of(name)}/{_PROGRESS}"


def _checkpoint_of(name: str) -> str:
    found = re.match(r"(checkpoints/[^/]+)/", name)
    return found[1] if found else ""
