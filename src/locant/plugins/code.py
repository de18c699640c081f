"""What a run records of a plug-in's code, and whether two such records describe the same code."""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import inspect
import math
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from locant.system.files import file_hash, json_hash

# The output of `positions.fingerprint`, for one stack.
Fingerprint = Mapping[str, Any]
Projections = Mapping[str, list[float]]

_ROUNDING = 2e-6  # of the inputs, from which a hook's effect is a difference
_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


@dataclass(frozen=True)
class Code:
    """One scheme, loss or metric, as a run used it."""

    # Of the definition and of all the user's code that it refers to. Formats 1 and 2 lack it.
    sha256: str | None
    # Of the definition's text alone, which is what formats 1 and 2 recorded.
    definition_sha256: str
    # For a scheme, what it computes in each stack on fixed inputs.
    fingerprints: Mapping[str, Fingerprint] | None = None

    def matches(self, other: "Code") -> bool:
        """Whether both compute the same. Their fingerprints must be of the same model config."""
        ours, theirs = self.fingerprints or {}, other.fingerprints or {}
        if not ours or ours.keys() != theirs.keys():
            return self.has_same_source(other)
        pairs = [(ours[stack], theirs[stack]) for stack in ours]
        # The tolerance follows from the longest position that was probed.
        if any(old["tolerance"] != new["tolerance"] for old, new in pairs):
            return self.has_same_source(other)
        if not all(_same_outputs(*pair) for pair in pairs):
            return False
        # Fixed inputs can miss an edit that acts on one position, but the traced program cannot.
        return self.has_same_source(other) or all(_same_program(*pair) for pair in pairs)

    def has_same_source(self, other: "Code") -> bool:
        if self.sha256 and other.sha256:
            return self.sha256 == other.sha256
        return self.definition_sha256 == other.definition_sha256

    def has_same_weights(self, other: "Code") -> bool:
        """Whether a checkpoint of one fits the other, as far as their fingerprints show."""
        ours, theirs = self.fingerprints or {}, other.fingerprints or {}
        return all(
            ours[stack]["weights"] == theirs[stack]["weights"] for stack in {*ours} & {*theirs}
        )


def _same_outputs(old: Fingerprint, new: Fingerprint) -> bool:
    def close(part: str) -> bool:
        return _are_close(old[part], new[part], old["tolerance"])

    # Another version of JAX or Flax may draw other numbers from the same key.
    same_draws = close("drawn") or not close("generator")
    same_form = all(old[part] == new[part] for part in ("weights", "goes_first"))
    return same_form and close("fixed") and same_draws


def _same_program(old: Fingerprint, new: Fingerprint) -> bool:
    """Programs compare only if the same versions of locant, JAX and Flax traced them."""
    return old.get("traced_by") != new.get("traced_by") or old.get("program") == new.get("program")


def _are_close(old: Projections, new: Projections, tolerance: float) -> bool:
    """A hook that has no effect has no entry, which stands for zeros."""
    for name, values in {**old, **new}.items():
        before, after = (each.get(name, [0.0] * len(values)) for each in (old, new))
        if math.dist(before, after) > tolerance * math.hypot(*before) + _ROUNDING:
            return False
    return True


@functools.cache
def source_hash() -> str:
    """A hash of locant's own source."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return json_hash([file_hash(path) for path in files if "shipped" not in path.parts])


def is_installed(file: str | None) -> bool:
    """Whether a module's file belongs to Python or to an installed package."""
    return file is None or not _LIBRARIES.isdisjoint(Path(file).parents)


def code_hash(definition: Any) -> str:
    """A hash of a function or class, and of the user's functions and constants that it refers to.

    Comments, docstrings and layout do not count. A library's function counts by its name.
    """
    return json_hash(_Outline(definition).of(definition))


class _Outline:
    """Describes a value as JSON that is the same in every process and version of Python."""

    def __init__(self, definition: Any) -> None:
        # A plug-in that is installed as a package is still the user's code.
        self._package = _top_package(getattr(definition, "__module__", ""))
        self._seen: dict[int, Any] = {}  # holds each value, so that its id is not used again

    def of(self, value: Any, attributes: frozenset[str] = frozenset()) -> Any:
        """`attributes` are the names that the referring code may look up in a module."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range):
            return repr(value)
        if isinstance(value, tuple | frozenset | set):
            items = [self.of(item) for item in value]
            return items if isinstance(value, tuple) else sorted(items, key=json_hash)
        if isinstance(value, ModuleType):
            return self._module(value, attributes)
        if id(value) in self._seen:
            return "repeated"
        self._seen[id(value)] = value
        if isinstance(value, list):
            return [self.of(item) for item in value]
        if isinstance(value, Mapping):
            return sorted((self.of(item) for item in value.items()), key=json_hash)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, functools.partial):
            return self.of((value.func, value.args, value.keywords))
        if isinstance(value, FunctionType) and self._is_users(value.__code__.co_filename, value):
            return self._function(value)
        return self._object(value)

    def _is_users(self, file: str | None, value: Any) -> bool:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        package = _top_package(module)
        return package != "locant" and (package == self._package or not is_installed(file))

    def _module(self, module: ModuleType, attributes: frozenset[str]) -> Any:
        file = getattr(module, "__file__", None) or next(
            iter(vars(module).get("__path__", ())), None
        )
        if not self._is_users(file, module):
            return module.__name__
        names = attributes & vars(module).keys()
        return [self.of(vars(module)[name], attributes - {name}) for name in sorted(names)]

    def _function(self, function: FunctionType) -> Any:
        names = frozenset(_names(function.__code__))
        referred = [function.__globals__[n] for n in sorted(names & function.__globals__.keys())]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable has no value yet
                referred.append(cell.cell_contents)
        defaults = self.of((function.__defaults__, function.__kwdefaults__))
        return [_syntax(function), defaults, [self.of(value, names) for value in referred]]

    def _class(self, cls: type) -> Any:
        module = inspect.getmodule(cls)  # a file that runpy ran has no module afterwards
        is_imported = module is not None and cls.__module__ != "__main__"
        if is_imported and not self._is_users(getattr(module, "__file__", None), cls):
            return cls.__qualname__
        # Flax and dataclasses add private attributes and methods, which differ between versions.
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith("_") or self._is_method(member)
        }
        if dataclasses.is_dataclass(cls):
            members = {name: x for name, x in members.items() if name not in ("parent", "name")}
        return [self.of(cls.__bases__), self.of(members)]

    def _is_method(self, member: Any) -> bool:
        function = inspect.unwrap(member) if callable(member) else None
        if not isinstance(function, FunctionType):
            return False
        file = function.__code__.co_filename
        return file != "<string>" and self._is_users(file, function)

    def _object(self, value: Any) -> Any:
        for wrapped in ("__wrapped__", "fget"):  # as under jit, a cache or a property
            if inner := getattr(value, wrapped, None):
                return self.of(inner)
        if inspect.ismethod(value):
            return self.of((value.__func__, value.__self__))
        if hasattr(value, "tobytes") and hasattr(value, "shape"):
            return [list(value.shape), hashlib.sha256(value.tobytes()).hexdigest()]
        if inspect.isroutine(value):
            return getattr(value, "__name__", "")
        kind, text = self._class(type(value)), repr(value)
        if isinstance(kind, list):  # a class of the user's
            return [kind, self.of(getattr(value, "__dict__", None))]
        return kind if " at 0x" in text else text


def _top_package(module: str | None) -> str:
    return str(module).partition(".")[0]


def _names(code: CodeType) -> Iterator[str]:
    """The global names and attributes that the code mentions, also in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _syntax(function: FunctionType) -> Any:
    """The function's syntax tree, or its bytecode if it was typed at a prompt."""
    try:
        source = textwrap.dedent(inspect.getsource(function.__code__))
    except OSError:
        return _bytecode(function.__code__)
    try:
        return _tree(ast.parse(source))
    except SyntaxError:  # a lambda in the middle of a longer statement
        return source


def _bytecode(code: CodeType) -> list[Any]:
    constants = [_bytecode(x) if isinstance(x, CodeType) else repr(x) for x in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _tree(node: Any) -> Any:
    """As `ast.dump`, without docstrings, or the empty fields that later Pythons add."""
    if isinstance(node, list):
        return [_tree(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _tree(x) for name, x in ast.iter_fields(node) if x is not None and x != []}
    return [type(node).__name__, fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
