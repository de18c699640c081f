"""Lets a config or plug-in file import the files beside it, and finds which file is running."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def importing_beside(file: Path) -> Iterator[None]:
    """Searches the file's folder last, so that it hides no installed package.

    What is found there is forgotten afterwards: two folders may each have a `helpers.py`, and a
    file that runs again must see an edit.
    """
    folder, known = str(file.resolve().parent), set(sys.modules)
    if folder in sys.path:
        yield
        return
    sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for name in [name for name in sys.modules.keys() - known if is_beside(name, file)]:
            del sys.modules[name]
        sys.path.remove(folder)


def is_beside(module: str, file: Path) -> bool:
    """Whether an imported module is a file next to `file`, or part of a package there."""
    name = module.partition(".")[0]
    spec = getattr(sys.modules.get(name), "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    beside = file.resolve().parent / name
    return any(place and Path(place).with_suffix("") == beside for place in places)


def running_source() -> str | None:
    """The innermost file being run or imported. A script or a notebook is not safe to run again."""
    stack = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    run = [f for f in stack if f.f_globals.get("__name__") == "<run_path>"]
    frame = next((f for f in stack if f in run or f.f_code.co_name == "<module>"), None)
    if frame is None:
        return None
    module, file = frame.f_globals.get("__name__", ""), Path(frame.f_code.co_filename)
    if module == "__main__" or not file.is_file():
        return None
    if not frame.f_globals.get("__package__"):
        return str(file.absolute())
    # Another process finds a package beside a file only by running that file.
    files = (Path(f.f_code.co_filename).absolute() for f in run)
    return next((str(file) for file in files if is_beside(module, file)), module)
