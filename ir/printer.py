"""Tensor IR as text, in MLIR's generic syntax."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np

from . import blobs, dense, dtypes
from .definition import RETURN, YIELD, Trait
from .errors import CHECK_ERRORS, Location
from .expr import Expr
from .graph import Func, Operation, Region, Value, nested
from .ops import OPS
from .types import TensorType

#: The latest version of the text form. Every later release reads all earlier ones.
VERSION = max(op.since for op in OPS.values())


def version_of(func: Func) -> int:
    """The earliest version that has all its ops, so that as many releases as possible read it."""
    least = 3 if func.written or func.returns_none else 1
    return max([least, *(_since(op) for op in nested(func.operations))])


def _since(op: Operation) -> int:
    is_newer = op.has(Trait.EFFECT) and all(op["error"] != x.__name__ for x in CHECK_ERRORS)
    return 3 if is_newer else op.definition.since


def print_ir(funcs: Iterable[Func], *, locations: bool = True, names_blobs: bool = False) -> str:
    """If it `names_blobs`, the text lacks their elements."""
    texts, names = [], set()
    for func in funcs:
        # MLIR allows each `sym_name` only once.
        key = "overload_of" if func.name in names else "sym_name"
        texts.append(_Printer(func, locations, names_blobs).text(key))
        names.add(func.name)
    return "".join(texts)


class _Printer:
    def __init__(self, func: Func, locations: bool, names_blobs: bool) -> None:
        self.func, self.locations, self.names_blobs = func, locations, names_blobs
        self.numbers = count()
        self.names: dict[Value, str] = {
            x: f"%{name if name.isascii() and name.isidentifier() else next(self.numbers)}"
            for name, x in func.arguments.items()
        }

    def text(self, name_key: str) -> str:
        func, version = self.func, version_of(self.func)
        attributes = {"arg_names": tuple(func.arguments), name_key: func.name, "version": version}
        if func.returns_none or (func.returns_tuple and len(func.returned) == 1):
            attributes["returns_tuple"] = func.returns_tuple
        if func.written:
            attributes["writes"] = func.written
        end = Operation(RETURN, func.results, {}, func.location)
        region = self._region(func.arguments.values(), [*func.operations, end], "")
        return (
            f'"opkiln.func"() ({region}){_attributes(attributes)} : () -> ()'
            f"{self._location(func.location)}\n"
        )

    def _region(self, arguments: Iterable[Value], operations: list[Operation], indent: str) -> str:
        listed = ", ".join(f"{self._name(x)}: {_type(x.type)}" for x in arguments)
        lines = "".join(f"{indent}  {self._operation(op, indent + '  ')}\n" for op in operations)
        return f"{{\n{indent}^bb0({listed}):\n{lines}{indent}}}"

    def _inner(self, op: Operation, region: Region, indent: str) -> str:
        end = Operation(YIELD, region.results, {}, op.location)
        return self._region(region.arguments, [*region.operations, end], indent)

    def _operation(self, op: Operation, indent: str) -> str:
        results, operands = (", ".join(map(self._name, xs)) for xs in (op.results, op.operands))
        takes, gives = (", ".join(_type(x.type) for x in xs) for xs in (op.operands, op.results))
        regions = op.regions
        if self.names_blobs and op.has(Trait.CONSTANT) and blobs.is_blob(op["value"]):
            details = f" {{value = {dense.reference(op['value'])}}}"
        else:
            details = _attributes({k: x for k, x in op.attributes.items() if k not in regions})
        if regions:
            # As MLIR's properties, the attributes come before the regions, which use them.
            blocks = ", ".join(self._inner(op, region, indent) for region in regions.values())
            details = f" <{details.lstrip()}> ({blocks})" if details else f" ({blocks})"
        return (
            (f"{results} = " if results else "")
            + f'"opkiln.{op.name}"({operands}){details} : ({takes}) -> '
            + (gives if len(op.results) == 1 else f"({gives})")
            + self._location(op.location)
        )

    def _name(self, x: Value) -> str:
        if x not in self.names:
            self.names[x] = f"%{next(self.numbers)}"
        return self.names[x]

    def _location(self, at: Location | None) -> str:
        return f" loc({_string(at.file)}:{at.line}:{at.column})" if at and self.locations else ""


def _type(type: TensorType) -> str:
    return f"!opkiln.{'scalar' if type.scalar else 'tensor'}<{type}>"


def _attributes(attributes: Any) -> str:
    pairs = ", ".join(f"{key} = {_attribute(value)}" for key, value in sorted(attributes.items()))
    return f" {{{pairs}}}" if pairs else ""


def _attribute(value: Any, in_list: bool = False) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return str(value) if in_list else f"{value} : i64"
    if isinstance(value, int | Expr):
        return f"#opkiln.size<{value}>"
    if isinstance(value, tuple):
        return f"[{', '.join(_attribute(item, in_list=True) for item in value)}]"
    if isinstance(value, np.dtype):
        return f"#opkiln.dtype<{dtypes.name(value)}>"
    return _string(value) if isinstance(value, str) else dense.text(value)


def _string(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    escaped = (chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in data)
    return f'"{"".join(escaped)}"'
