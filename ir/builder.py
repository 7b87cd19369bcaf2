"""Builds a function one operation at a time, applying each op's type rule as it goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from . import dtypes, shapes
from .errors import Location
from .expr import MAX_SIZE, Size, Symbol, symbol, symbols_of
from .graph import Func, Operation, Value
from .ops import OPS
from .types import TensorType


class Builder:
    """What comes out is well typed, and checks every condition that it could not prove."""

    def __init__(
        self, name: str, arguments: Mapping[str, TensorType], location: Location | None = None
    ) -> None:
        self.func = Func(name, {n: Value(type) for n, type in arguments.items()}, location=location)
        #: Asked for the source location of each new operation.
        self.locate: Callable[[], Location | None] = lambda: None
        sizes = (size for type in arguments.values() for size in type.shape)
        self._symbols = {s.text: s for s in symbols_of(*sizes)}
        self._checked: set[Size] = set()
        self._fresh = count()

    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        """Append an operation, and return its results."""
        # The bounds of a normalised slice hold by construction, but are beyond the prover.
        # They would clutter the IR, so the host plan checks them instead.
        require = shapes.require_now if name in ("slice", "insert") else self.require
        types = OPS[name].rule(require, *(x.type for x in operands), **attributes)
        if name == "check":
            return ()
        if name in ("expand", "reshape") and isinstance(types, TensorType):
            attributes["shape"] = types.shape
        if "symbol" in attributes:
            self._symbols[attributes["symbol"].text] = attributes["symbol"]
        operation = Operation(name, operands, attributes, self.locate())
        self.func.operations.append(operation)
        return operation.give([types] if isinstance(types, TensorType) else types).results

    def value(self, name: str, /, *operands: Value, **attributes: Any) -> Value:
        """Append an operation that has one result."""
        (result,) = self.create(name, *operands, **attributes)
        return result

    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        shapes.require_now(condition, error, text, *sizes)
        if not isinstance(condition, int) and condition not in self._checked:
            self._checked.add(condition)
            check = {"condition": condition, "error": error.__name__, "message": text}
            self.func.operations.append(
                Operation("check", (), check | {"sizes": sizes}, self.locate())
            )

    def new_symbol(self, op: str, operand: TensorType, hint: str = "") -> Symbol:
        """An unused symbol for a `nonzero` or a `read` of `operand`."""
        name = hint if hint.isascii() else ""
        while not name or name in self._symbols:
            name = f"{'count' if op == 'nonzero' else 'value'}{next(self._fresh)}"
        return defined_symbol(op, operand, name)

    def finish(self, results: Sequence[Value], returns_tuple: bool) -> Func:
        self.func.results = tuple(results)
        self.func.returns_tuple = returns_tuple or len(results) != 1
        return self.func


def defined_symbol(op: str, operand: TensorType, name: str) -> Symbol:
    """The symbol that a `nonzero` or a `read` defines, with the range that it can have."""
    lo, hi = (0, MAX_SIZE) if op == "nonzero" else dtypes.integer_range(operand.dtype)
    return symbol(name, lo, hi)
