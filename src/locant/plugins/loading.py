"""Runs the user's files, and keeps copies of them. Only a file or module that is named is run."""

import hashlib
import importlib
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from locant.errors import InputError
from locant.plugins.code import is_installed
from locant.plugins.registry import PLUGINS, is_beside, sources
from locant.system.files import json_hash, write_bytes

_ENTRY_POINTS = ("get_config", "get_experiment")
# For each folder whose files were run, the modules that they imported from it.
_LOCAL_IMPORTS: dict[Path, set[Path]] = {}
# The content of each plug-in's files when it was loaded, since a later edit is not what runs.
_AS_LOADED: dict[str, dict[str, bytes]] = {}


def load(file_or_module: str, *, is_copy: bool = False) -> None:
    """Runs a .py file or imports a module, for what it registers."""
    if not file_or_module.endswith(".py"):
        if not all(part.isidentifier() for part in file_or_module.split(".")):
            raise InputError(f"a plug-in is a .py file or a module's name, not {file_or_module!r}.")
        with _keeping_sources(), _user_code(file_or_module):
            importlib.import_module(file_or_module)
        return
    path = Path(file_or_module).expanduser()
    if not path.is_file():
        raise InputError(f"the plug-in file {file_or_module} does not exist.")
    with running(path, is_copy) as namespace:
        # A config or an experiment may register its scheme inside its function. A stored copy may
        # then go on to read a base config that was not stored, and that is not needed.
        for function in filter(None, map(namespace.get, _ENTRY_POINTS)):
            with suppress(*((InputError, OSError) if is_copy else ())):
                function()


@contextmanager
def running(file: Path, is_copy: bool = False) -> Iterator[dict[str, Any]]:
    """Runs a file, and yields its global names. A failure becomes a message with its line."""
    with _keeping_sources(), _importing_beside(file, is_copy), _user_code(str(file)):
        yield runpy.run_path(str(file))


def store(folder: Path) -> list[str]:
    """Copies the loaded plug-ins and their local imports into `folder`/plugins.

    It returns what `load_stored` takes. A copy is named by its content, so it never changes. An
    installed package is not copied.
    """
    entries = []
    for source in sources():
        if not (files := _AS_LOADED.get(source) or _source_files(source)):
            entries.append(source)
            continue
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        copy = f"plugins/{json_hash(hashes)[:12]}"
        for name, content in files.items():
            (folder / copy / name).parent.mkdir(parents=True, exist_ok=True)
            write_bytes(folder / copy / name, content)
        entries.append(f"{copy}/{Path(source).name}")
    return entries


def load_stored(folder: Path, entries: Sequence[str]) -> None:
    """Loads the copies that `store` made in `folder`."""
    for entry in entries:
        copy, _, name = entry.rpartition("/")
        if name.endswith(".py"):
            load(str(folder / entry), is_copy=True)
            continue
        if copy:
            sys.path.insert(0, str((folder / copy).absolute()))
        load(name)


@contextmanager
def _keeping_sources() -> Iterator[None]:
    """Keeps the content of the files that register a plug-in inside this context."""
    known = dict(PLUGINS)
    yield
    for key, plugin in PLUGINS.items():
        if plugin is not known.get(key) and plugin.source:
            _AS_LOADED[plugin.source] = _source_files(plugin.source)


def _source_files(source: str) -> dict[str, bytes]:
    """The content of a plug-in and of its local imports, by their paths from its folder."""
    if source.endswith(".py"):
        main = Path(source).parent.resolve() / Path(source).name
        files = {main, *_LOCAL_IMPORTS.get(main.parent, ())}
    else:
        package = sys.modules[source.partition(".")[0]]
        main = Path(next(iter(package.__path__))).resolve()
        files = set()
    if is_installed(str(main)) and not files:
        return {}
    if not is_installed(str(main)):
        files |= _files_of([name for name in list(sys.modules) if is_beside(name, main)])
    ours = (file for file in sorted(files) if file.is_relative_to(main.parent))
    return {file.relative_to(main.parent).as_posix(): file.read_bytes() for file in ours}


def _files_of(modules: Sequence[str]) -> set[Path]:
    theirs = (name for name in modules if name.partition(".")[0] != "locant")
    files = (getattr(sys.modules[name], "__file__", None) for name in theirs)
    return {Path(file) for file in files if file}


@contextmanager
def _importing_beside(file: Path, is_copy: bool) -> Iterator[None]:
    """Lets a file import the files beside it. Its folder comes last, and so hides no package.

    Those modules are forgotten afterwards, and get no bytecode files: two folders may each have a
    `helpers.py`, and a file that runs again must see an edit.
    """
    folder, known = file.resolve().parent, set(sys.modules)
    if str(folder) in sys.path:
        yield
        return
    # A stored copy's imports come first, because their originals may be on the path too.
    sys.path.insert(0 if is_copy else len(sys.path), str(folder))
    importlib.invalidate_caches()
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        local = [name for name in sys.modules.keys() - known if is_beside(name, file)]
        _LOCAL_IMPORTS.setdefault(folder, set()).update(_files_of(local))
        for name in local:
            del sys.modules[name]
        sys.path.remove(str(folder))


@contextmanager
def _user_code(source: str) -> Iterator[None]:
    """Reports a failure with its line, and hashes what was registered before a file can change."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{_last_line(error, source)}: {cause}") from error
    for plugin in PLUGINS.values():
        if plugin.source:
            plugin.code()


def _last_line(error: Exception, source: str) -> str:
    """The last line of the user's code that ran before `error`."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}"
    where, package = source, source.partition(".")[0]
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("<run_path>", package):
            where = f"{frame.f_code.co_filename}, line {line}"
    return where
