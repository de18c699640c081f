"""The schemes, losses, metrics and generators that the user has registered, and their files."""

import contextlib
import inspect
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from locant.errors import InputError
from locant.plugins.code import Code
from locant.plugins.hashing import CodeHash
from locant.system.files import json_hash

Kind = Literal["scheme", "loss", "metric", "generator"]


@dataclass
class Plugin:
    """One registered class or function of the user's."""

    definition: Any
    # The file or module that registers it again in another process. A script or notebook has none.
    source: str | None
    definition_sha256: str
    options: Any = None  # those given at its registration that affect a run
    _code_hash: CodeHash | None = field(default=None, init=False)

    def code_hash(self) -> CodeHash:
        # A notebook can redefine a helper function at any time, so its code is hashed anew.
        if not (self._code_hash and self.source and self._code_hash.is_current()):
            self._code_hash = CodeHash(self.definition, self.options)
        return self._code_hash

    def code(self) -> Code:
        return Code(self.code_hash().sha256, self.definition_sha256)


PLUGINS: dict[tuple[Kind, str], Plugin] = {}


def remember(kind: Kind, name: str, definition: Any, text: Any = None) -> Plugin:
    """Records a user's definition. `text` stands for it in the hash of formats 1 and 2."""
    if text is None:
        text = ""
        with contextlib.suppress(OSError, TypeError):  # a partial, or code typed at a prompt
            text = inspect.getsource(definition)
    PLUGINS[kind, name] = Plugin(definition, running_source(), json_hash(text))
    return PLUGINS[kind, name]


def is_plugin(kind: Kind, name: str) -> bool:
    return (kind, name) in PLUGINS


def sources() -> list[str]:
    """The files and modules that another process must load to know the same plug-ins."""
    return list(dict.fromkeys(plugin.source for plugin in PLUGINS.values() if plugin.source))


def require_name(kind: Kind, name: str) -> None:
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"a {kind}'s name must be an identifier, not {name!r}.")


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
