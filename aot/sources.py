"""Finds the ops in what a user names: a Python file, a module, or IR text."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ..ir.graph import Func
from ..ir.parser import parse_ir


class Source(NamedTuple):
    name: str
    funcs: list[Func]
    docs: dict[str, str]


def read_source(source: str) -> Source:
    path = Path(source)
    if path.suffix == ".mlir":
        return Source(path.stem, read_ir(path), {})
    module = (
        _import_file(path) if path.suffix == ".py" or path.is_file() else _import_module(source)
    )
    found = ops_in(module.__name__, vars(module))
    if not found.funcs:
        raise ValueError(f"{source} defines no ops; decorate a top-level function with @pt.op")
    return found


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


def _import_file(path: Path) -> ModuleType:
    """Run the file as `python FILE` would find its imports, but not as `__main__`."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if spec is None or spec.loader is None:
        raise ValueError(f"{path}: a source is a .py file, a .mlir file or the name of a module")
    sys.path.insert(0, str(path.resolve().parent))
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    try:
        found = all(part.isidentifier() for part in name.split(".")) and importlib.util.find_spec(
            name
        )
    except ModuleNotFoundError:
        found = None
    if not found:
        raise FileNotFoundError(f"{name}: no such file or module")
    return importlib.import_module(name)
