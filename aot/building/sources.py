"""Finds the ops in what a user names: a Python file, a module, IR text or an ONNX model."""

from __future__ import annotations

import ast
import importlib
import inspect
import os
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ...ir.graph import Func
from ...ir.parser import parse_ir
from . import progress
from .import_plan import parsed
from .importing import importing_from, importing_only


class Source(NamedTuple):
    name: str
    funcs: list[Func]
    docs: dict[str, str]


def is_model(source: str) -> bool:
    return Path(source).suffix.lower() == ".onnx"


def read_model(source: str, sizes: Mapping[str, int]) -> Source:
    """As a module that calls `pt.from_onnx` would, since the front end lies above this package."""
    front_end = importlib.import_module("...pytensor", __package__)
    with progress.shown(name := Path(source).stem, "(importing)"):
        op = front_end.from_onnx(source, sizes=sizes)
        return ops_in(name, {op.__name__: op})


def read_source(source: str) -> Source:
    path = Path(source)
    if path.suffix.lower() == ".mlir":
        return Source(path.stem, read_ir(path), {})
    with _imported(source) as module:
        found = ops_in(path.stem if _is_file(path) else module.__name__, vars(module))
    if not found.funcs:
        raise ValueError(f"{source} defines no ops; decorate a top-level function with @pt.op")
    return found


def read_op(text: str) -> list[Func]:
    """The overloads that `SOURCE:OP` names. No other op is traced, so a broken one does no harm."""
    source, _, name = text.rpartition(":")
    if not (source and name):
        raise ValueError(f"expected SOURCE:OP, such as kernels.py:softmax, got {text!r}")
    if Path(source).suffix.lower() == ".mlir":
        funcs = read_ir(Path(source))
        names, funcs = [func.name for func in funcs], [func for func in funcs if func.name == name]
    else:
        with _imported(source) as module:
            name = unicodedata.normalize("NFKC", name)  # As Python does to an identifier.
            names = [key for key, x in vars(module).items() if hasattr(type(x), "__opkiln_ir__")]
            funcs = ops_in(source, {name: vars(module).get(name)}).funcs
    if not funcs:
        listed = ", ".join(dict.fromkeys(names)) or "none"
        raise ValueError(f"{source} has no op {name!r}; it has {listed}")
    return funcs


def read_ir(path: Path) -> list[Func]:
    data = path.read_bytes()
    try:
        return parse_ir(data.decode(), str(path))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        column = error.start - data.rfind(b"\n", 0, error.start)
        raise ValueError(f"{path}:{line}:{column}: the file is not UTF-8 text") from None


def ops_in(name: str, namespace: Mapping[str, object]) -> Source:
    """An op is anything whose type has `__opkiln_ir__(name)`, which gives its overloads."""
    source = Source(name, [], {})
    for attribute, value in list(namespace.items()):
        if overloads := getattr(type(value), "__opkiln_ir__", None):
            source.funcs.extend(overloads(value, attribute))
            if value.__doc__:
                source.docs[attribute] = inspect.cleandoc(value.__doc__)
    return source


def _is_file(path: Path) -> bool:
    return path.suffix.lower() == ".py" or path.is_file()


@contextmanager
def _imported(source: str) -> Iterator[ModuleType]:
    if not _is_file(path := Path(source)):
        with importing_from(Path.cwd()), importing_only(_root_of(source), [source]):
            yield _import_module(source)
    elif not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    elif path.suffix.lower() != ".py":
        raise ValueError(f"{path}: a source is a .py, .mlir or .onnx file, or the name of a module")
    elif top := _package_around(path):
        with _imported_in_package(path, top) as module:
            yield module
    else:
        with importing_from(path.resolve().parent), _imported_file(path) as module:
            yield module


def _root_of(module: str) -> Path:
    """The folder that holds the top-level package of a module."""
    if not all(part.isidentifier() for part in module.split(".")):
        raise FileNotFoundError(f"{module}: no such file or module")
    top = module.partition(".")[0]
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    folders = [Path(x) for x in (spec and spec.submodule_search_locations) or ()]
    return next((folder.parent for folder in folders if folder.name == top), Path.cwd())


def _package_around(path: Path) -> Path | None:
    """The folder of the file's top-level package, if its imports would fail outside that."""
    nodes, folders = list(ast.walk(parsed(path))), Path(os.path.abspath(path)).parents
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    level = max((node.level for node in froms), default=0)
    depth = min(level, len(folders) - 1)
    while depth < len(folders) - 1 and (folders[depth] / "__init__.py").is_file():
        depth += 1
    if not depth:
        return None
    names = [x.name for node in nodes if isinstance(node, ast.Import) for x in node.names]
    names += [node.module or "" for node in froms]
    top = folders[depth - 1]
    is_named = any(name.partition(".")[0] == top.name for name in names)
    is_found = is_named and (top.name in sys.modules or find_spec(top.name))
    return top if level or (is_named and not is_found) else None


@contextmanager
def _imported_in_package(path: Path, top: Path) -> Iterator[ModuleType]:
    file = Path(os.path.abspath(path))
    parts = [*file.parent.relative_to(top.parent).parts, *[file.stem] * (file.stem != "__init__")]
    if dotted := [part for part in parts if "." in part]:
        raise ValueError(f"{path} imports from its package, but {dotted[0]!r} cannot name a module")
    if top.name in sys.modules:
        raise ValueError(
            f"{path} imports from its package, but another module has the name {top.name!r}"
        )
    name = ".".join(parts)
    try:
        with importing_from(top.parent), importing_only(top.parent, [name]):
            sys.path.append(str(file.parent))  # As for any file, its neighbours can be imported.
            yield importlib.import_module(name)
    finally:
        for loaded in [x for x in sys.modules if x.partition(".")[0] == top.name]:
            del sys.modules[loaded]


@contextmanager
def _imported_file(path: Path) -> Iterator[ModuleType]:
    """Run the text as `python FILE` does, never cached bytecode, but not as `__main__`."""
    module = ModuleType(path.stem)
    module.__file__ = os.path.abspath(path)
    added = sys.modules.setdefault(path.stem, module) is module
    try:
        exec(compile(path.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
        yield module
    finally:
        if added:
            sys.modules.pop(path.stem, None)


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and what it imports is not.
    raise FileNotFoundError(f"{name}: no such file or module")
