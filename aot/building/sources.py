"""Finds the ops in what a user names: a Python file, a module, or IR text."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ...ir.graph import Func
from ...ir.parser import parse_ir


class Source(NamedTuple):
    name: str
    funcs: list[Func]
    docs: dict[str, str]


def read_source(source: str) -> Source:
    path = Path(source)
    if path.suffix.lower() == ".mlir":
        return Source(path.stem, read_ir(path), {})
    with _imported(source) as module:
        found = ops_in(module.__name__, vars(module))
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


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Only for a while, or a user's `signal.py` would stand in for Python's in the compiler."""
    before = list(sys.path)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def _imported(source: str) -> Iterator[ModuleType]:
    path = Path(source)
    is_file = path.suffix.lower() == ".py" or path.is_file()
    with importing_from(path.resolve().parent if is_file else Path.cwd()):
        with _imported_file(path) if is_file else nullcontext(_import_module(source)) as module:
            yield module


@contextmanager
def _imported_file(path: Path) -> Iterator[ModuleType]:
    """Run the text as `python FILE` does, never cached bytecode, but not as `__main__`."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    if path.suffix.lower() != ".py":
        raise ValueError(f"{path}: a source is a .py file, a .mlir file or the name of a module")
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
    if all(part.isidentifier() for part in name.split(".")):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # The module is there, and what it imports is not.
    raise FileNotFoundError(f"{name}: no such file or module")
