"""Checks a function by building it again, so that it meets the builder's very rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import slices
from .builder import Builder
from .errors import blaming
from .expr import Expr, Symbol, bounds, symbols_of
from .graph import Func, Operation, Region, Value
from .sizes import eq
from .types import TensorType

_KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "int": ("an integer", (int,)),
    "size": ("a size", (int, Expr)),
    "symbol": ("a new symbol", (Symbol,)),
    "str": ("a string", (str,)),
    "dtype": ("a dtype", (np.dtype,)),
    "tensor": ("a dense tensor", (np.ndarray,)),
    "region": ("a region", (Region,)),
}


def verify(func: Func) -> Func:
    """A copy of `func` with its slices normalised and its unproved conditions checked.

    Raises an error that starts with the location of the operation at fault.
    """
    types = {name: x.type for name, x in func.arguments.items()}
    builder = Builder(func.name, types, func.location, abbreviates=False)
    rebuilt = dict(zip(func.arguments.values(), builder.func.arguments.values(), strict=True))
    defined = set(symbols_of(*(size for x in rebuilt for size in x.type.shape)))

    def block(operations: list[Operation]) -> None:
        for op in operations:
            with blaming(op.location or func.name):
                _check_definitions(op, rebuilt, defined)
            attributes = {**op.attributes, **{k: region(old) for k, old in op.regions.items()}}
            builder.locate = lambda at=op.location: at  # type: ignore[misc]
            with blaming(op.location or func.name):
                results = _rebuild(builder, op, [rebuilt[x] for x in op.operands], attributes)
            rebuilt.update(zip(op.results, results, strict=True))

    def region(old: Region) -> Region:
        with builder.region(x.type for x in old.arguments) as new:
            rebuilt.update(zip(old.arguments, new.arguments, strict=True))
            block(old.operations)
            new.results = tuple(rebuilt[x] for x in old.results)
        return new

    block(func.operations)
    with blaming(func.location or func.name):
        return builder.finish([rebuilt[x] for x in func.results], func.returns_tuple, func.written)


def _check_definitions(op: Operation, values: Mapping[Value, Value], defined: set[Symbol]) -> None:
    if any(x not in values for x in op.operands):
        raise ValueError(f"an operand of {op.name} is used before it is defined")
    if op.symbol is not None:
        defined.add(op.symbol)
    if unknown := symbols_of(*op.sizes()) - defined:
        raise ValueError(f"the size {min(map(str, unknown))} is used before it is defined")


def _rebuild(
    builder: Builder, op: Operation, operands: list[Value], attributes: Mapping[str, Any]
) -> tuple[Value, ...]:
    op.definition.check_operand_count(len(operands))
    attributes = _normal_slice(op) if op.name == "slice" else attributes
    _check_attributes(op.name, attributes, op.definition.attributes)
    results = builder.create(op.name, *operands, **attributes)
    given, declared = ([x.type for x in values] for values in (results, op.results))
    if len(given) != len(declared) or not all(map(_agree, given, declared)):
        got, said = (", ".join(map(str, types)) or "nothing" for types in (given, declared))
        raise TypeError(f"{op.name} gives {got}, but its type says {said}")
    return results


def _agree(x: TensorType, y: TensorType) -> bool:
    """The text may come from a release that simplified sizes less."""
    alike = (x.dtype, x.rank, x.scalar) == (y.dtype, y.rank, y.scalar)
    return alike and all(eq(m, n) == 1 for m, n in zip(x.shape, y.shape, strict=True))


def _normal_slice(op: Operation) -> Mapping[str, Any]:
    """A slice with no `size` is in Python's form: `start` and `stop` are optional, and clamp."""
    if "size" in op.attributes:
        return {"start": 0, "step": 1, **op.attributes}
    kinds = {"axis": "int", "start": "size", "stop": "size", "step": "int"}
    _check_attributes("slice", {"start": 0, "stop": 0, "step": 1, **op.attributes}, kinds)
    shape, axis, get = op.operands[0].type.shape, op["axis"], op.attributes.get
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"slice: {op.operands[0].type} has no axis {axis}")
    span = slices.normalise(shape[axis], get("start"), get("stop"), get("step", 1))
    return {"axis": axis % len(shape), **span._asdict()}


def _check_attributes(name: str, attributes: Mapping[str, Any], kinds: Mapping[str, str]) -> None:
    for key in attributes:
        if key not in kinds:
            raise TypeError(f"{name} has no attribute {key!r}; it has {', '.join(kinds) or 'none'}")
    for key, kind in kinds.items():
        if key not in attributes:
            raise TypeError(f"{name} needs the attribute {key!r}")
        value, listed = attributes[key], kind.endswith("s")
        noun, types = _KINDS[kind.removesuffix("s")]
        items = value if isinstance(value, tuple) else [value]
        fits = all(isinstance(x, types) and not isinstance(x, bool) for x in items)
        if listed != isinstance(value, tuple) or not fits:
            noun = f"a list, each item {noun}" if listed else noun
            raise TypeError(f"the attribute {key!r} of {name} must be {noun}, got {value!r}")
        if key == "condition" and not 0 <= bounds(value)[0] <= bounds(value)[1] <= 1:
            raise ValueError(f"a condition must be 0 or 1, as lt(n, 3) is; got {value}")
