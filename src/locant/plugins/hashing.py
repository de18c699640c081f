"""Hashes of source code that change with what it does, and not with its comments or layout."""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import inspect
import linecache
import logging
import os
import re
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeGuard

from locant.system.files import file_hash, json_hash

_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}
_CONSTANTS = bool | int | float | complex | str | bytes | range | None
_CONTAINERS = tuple | list | set | frozenset | dict
# The attributes that Flax, dataclasses and enums add to a class, which differ between versions.
_ADDED = re.compile(r"_.*_|_abc_impl|_state|_parent_ref|_compact_name_scope_methods")
_WRAPPED = ("__wrapped__", "fget", "func", "fwd", "bwd", "jvp")
# A function that writes to a file, such as a log, does not depend on its content.
_WRITERS = {"write_text", "write_bytes", "save", "savez", "savetxt"}
_WRITE_MODES = {"a", "ab", "a+", "w", "wb"}


@functools.cache
def source_hash() -> str:
    """A hash of locant's own source."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return json_hash([file_hash(path) for path in files if "shipped" not in path.parts])


def is_installed(file: str | None) -> bool:
    """Whether a module's file belongs to Python or to an installed package."""
    return file is None or not _LIBRARIES.isdisjoint(Path(file).parents)


class CodeHash:
    """Hashes a function or class with the user's functions, constants and files that it refers to.

    Each value is described as JSON that is the same in every process and version of Python.
    Comments, docstrings and layout do not count. A library's function counts by its name.
    """

    def __init__(self, definition: Any, options: Any = None) -> None:
        # A plug-in that is installed as a package is still the user's code.
        self._package = _top_package(getattr(definition, "__module__", ""))
        self._seen: dict[int, Any] = {}  # holds each value, so that its id is not used again
        self.files: set[Path] = set()  # the data files that the code names
        self._globals: list[tuple[dict[str, Any], str, Any]] = []  # namespace, name and value
        self._state: set[str] = set()  # the globals that the code assigns itself
        self.sha256 = json_hash(self.of((definition, options)))

    def is_current(self) -> bool:
        """False once a global has another value, as after `plugin.ALPHA = 2` in a script."""
        return all(
            namespace.get(name) is value or name in self._state
            for namespace, name, value in self._globals
        )

    def _values(self, namespace: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
        values = {name: namespace[name] for name in sorted(names & namespace.keys())}
        self._globals += [(namespace, name, value) for name, value in values.items()]
        return values

    def of(self, value: Any, attributes: frozenset[str] = frozenset()) -> Any:
        """`attributes` are the names that the referring code may look up in a module."""
        if isinstance(value, _CONSTANTS):
            return repr(value)
        if isinstance(value, tuple | frozenset | set):
            items = [self.of(item) for item in value]
            return items if isinstance(value, tuple) else sorted(items, key=json_hash)
        if isinstance(value, ModuleType):
            return self._module(value, attributes)
        if id(value) in self._seen:
            return f"repeated {list(self._seen).index(id(value))}"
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
        values = self._values(vars(module), attributes)
        return [self.of(value, attributes - {name}) for name, value in values.items()]

    def _function(self, function: FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        syntax = _syntax(code)
        names = frozenset(_names(code))
        # A library's object may hide its settings, so the lines that build it count too.
        opaque = {name for name in names & namespace.keys() if self._is_opaque(namespace[name])}
        nodes = [syntax, *_statements_about(opaque, code.co_filename)]
        parts = [part for node in nodes for part in ast.walk(node)]
        names |= {part.id for node in nodes[1:] for part in ast.walk(node) if _is_name(part)}
        names -= {"__file__", "__name__"}  # which differ in a copy
        self._state.update(*(part.names for part in parts if isinstance(part, ast.Global)))
        referred = [*self._values(namespace, names).values(), *self._imported(parts)]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable has no value yet
                referred.append(cell.cell_contents)
        referred += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        texts = [x.value for x in parts if isinstance(x, ast.Constant) and isinstance(x.value, str)]
        if names & {"environ", "getenv"}:
            referred += [os.environ.get(text) for text in texts if text.isidentifier()]
        folder = Path(code.co_filename).parent
        writes = names & _WRITERS or ("open" in names and _WRITE_MODES.intersection(texts))
        files = set() if writes else _named_files([*texts, *referred], folder)
        self.files |= files
        values = [self.of(_relative(value, code.co_filename), names) for value in referred]
        return [_tree(nodes), values, sorted(set(map(file_hash, files)))]

    def _is_opaque(self, value: Any) -> bool:
        if isinstance(value, FunctionType):
            return not self._is_users(value.__code__.co_filename, value)
        return not isinstance(value, _CONSTANTS | _CONTAINERS | PurePath | ModuleType | type)

    def _imported(self, nodes: list[ast.AST]) -> Iterator[ModuleType]:
        """The user's modules that a function imports only when it is called."""
        names = [x.module for x in nodes if isinstance(x, ast.ImportFrom) and not x.level]
        names += [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
        for name in map(str, names):
            spec = importlib.util.find_spec(_top_package(name))
            if (
                spec
                and spec.has_location
                and spec.name != "locant"
                and not is_installed(spec.origin)
            ):
                yield importlib.import_module(name)

    def _class(self, cls: type) -> Any:
        module = inspect.getmodule(cls)  # a file that runpy ran has no module afterwards
        is_imported = module is not None and cls.__module__ != "__main__"
        if is_imported and not self._is_users(getattr(module, "__file__", None), cls):
            return cls.__qualname__
        members = {
            name: member
            for name, member in vars(cls).items()
            if not _ADDED.fullmatch(name) or self._is_method(member)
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
        if inspect.ismethod(value):
            return self.of((value.__func__, value.__self__))
        if isinstance(value, logging.Logger):
            return "logger"
        # As under jit, a cache, a property or a custom derivative.
        wrapped = [getattr(value, name, None) for name in _WRAPPED]
        if inner := tuple(filter(inspect.isroutine, wrapped)):
            return self.of(inner)
        if hasattr(value, "tobytes") and hasattr(value, "shape"):
            return [list(value.shape), hashlib.sha256(value.tobytes()).hexdigest()]
        if inspect.isroutine(value):
            return getattr(value, "__name__", "")
        kind, text = self._class(type(value)), repr(value)
        if isinstance(kind, list):  # a class of the user's
            slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
            return [kind, self.of((getattr(value, "__dict__", None), *slots))]
        # Of a library's object, the attributes that hold its arguments. Others may be caches.
        constructor = getattr(type(value).__init__, "__code__", None)
        arguments = constructor.co_varnames[: constructor.co_argcount] if constructor else ()
        settings = [getattr(value, "__dict__", {}).get(name) for name in arguments]
        plain = tuple(x for x in settings if isinstance(x, _CONSTANTS))
        return [kind, self.of(plain)] if " at 0x" in text else text


def _top_package(module: str | None) -> str:
    return str(module).partition(".")[0]


def _names(code: CodeType) -> Iterator[str]:
    """The global names and attributes that the code mentions, also in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_name(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name)


def _statements_about(names: set[str], file: str) -> Iterator[ast.stmt]:
    """The assignments at the top level of a file that give these names their values."""
    for node in ast.parse("".join(linecache.getlines(file))).body if names else ():
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(_is_name(x) and x.id in names for each in targets for x in ast.walk(each)):
                yield node


def _named_files(values: list[Any], folder: Path) -> set[Path]:
    """The data files that these values name: alone, or within `folder` or another of the values."""
    paths = {Path(x) for x in values if isinstance(x, str | PurePath) and len(str(x)) < 1000}
    roots = {Path(), folder, *filter(os.path.isdir, paths)}
    folders = roots | set(filter(os.path.isdir, (root / x for root in roots for x in paths)))
    files = (each / path for each in folders for path in paths if path.suffix not in ("", ".py"))
    return {file.resolve() for file in filter(os.path.isfile, files)}


def _relative(value: Any, file: str) -> Any:
    """A path that follows from `__file__`, in a form that is the same in a copy of that file."""
    folder, text = Path(file).parent, "".join(linecache.getlines(file))
    is_derived = isinstance(value, str | PurePath) and "__file__" in text and str(value) not in text
    if is_derived and folder.is_absolute() and Path(value).is_relative_to(folder.parent):
        return os.path.relpath(value, folder)
    return value


def _syntax(code: CodeType) -> ast.AST:
    """A function's syntax tree, or a stand-in where its source cannot be parsed."""
    try:
        source = textwrap.dedent(inspect.getsource(code))
        return ast.parse(source)
    except OSError:  # it was typed at a prompt
        return ast.List([ast.Constant(repr(_bytecode(code)))])
    except SyntaxError:  # a lambda in the middle of a longer statement
        return ast.List([ast.Constant(source)])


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
