"""The user's own schemes and generators. Only a file or module that the user names is ever run."""

import importlib
import runpy
import traceback
from pathlib import Path

from locant.data.synthetic.generators import GENERATORS
from locant.errors import InputError
from locant.plugins.loading import importing_beside
from locant.plugins.registry import OWN_FUNCTIONS
from locant.positions.registry import USER_SOURCE_HASHES, USER_SOURCES


def load(file_or_module: str) -> None:
    """Runs a .py file or imports a module, for what it registers."""
    is_file = file_or_module.endswith(".py")
    path = Path(file_or_module).expanduser()
    if is_file and not path.is_file():
        raise InputError(f"the plug-in file {file_or_module} does not exist.")
    if not is_file and not all(part.isidentifier() for part in file_or_module.split(".")):
        raise InputError(f"a plug-in is a .py file or a module's name, not {file_or_module!r}.")
    try:
        if is_file:
            with importing_beside(path):
                _run(path)
        else:
            importlib.import_module(file_or_module)
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{_where(error, file_or_module)}: {cause}") from error


def sources() -> list[str]:
    """What another process must `load` to know all that the user has registered.

    One that is defined in the main script or in a notebook has no such source, and is left out.
    """
    found = [*map(USER_SOURCES.get, USER_SOURCE_HASHES), *(g.plugin for g in GENERATORS.values())]
    found += [each.plugin for each in OWN_FUNCTIONS.values()]
    return list(dict.fromkeys(filter(None, found)))


def _run(path: Path) -> None:
    namespace = runpy.run_path(str(path))
    # A config or an experiment may register its scheme inside its function.
    for function in ("get_config", "get_experiment"):
        if function in namespace:
            namespace[function]()


def _where(error: Exception, plugin: str) -> str:
    """The last line of the plug-in that ran before `error`."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}"
    where, package = f"the plug-in {plugin}", plugin.partition(".")[0]
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("<run_path>", package):
            where = f"{frame.f_code.co_filename}, line {line}"
    return where
