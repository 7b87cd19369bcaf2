"""Builds a function one operation at a time, applying each op's type rule as it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from . import dtypes, shapes
from .errors import Location
from .expr import MAX_SIZE, Call, Size, Symbol, symbol, symbols_of, within_limits
from .graph import Func, Operation, Region, Value
from .limits import MAX_NESTING, MAX_RESULTS, check_constant_bytes, check_operations
from .ops import OPS
from .types import TensorType


class Builder:
    """What comes out is well typed, and checks every condition that it could not prove."""

    def __init__(
        self, name: str, arguments: Mapping[str, TensorType], location: Location | None = None
    ) -> None:
        self.func = Func(name, {n: Value(type) for n, type in arguments.items()}, location=location)
        #: The block that is being built: the function's, or the body of a loop.
        self.operations = self.func.operations
        #: Asked for the source location of each new operation.
        self.locate: Callable[[], Location | None] = lambda: None
        sizes = (size for type in arguments.values() for size in type.shape)
        self._names = {s.text for s in symbols_of(*sizes)}
        #: For each open block, the conditions that it has checked, and their parts.
        self._checked: list[set[Size]] = [set()]
        #: The values and sizes of finished bodies.
        self._ended: set[Value | Symbol] = set()
        self._fresh, self._made, self._constant_bytes = count(), 0, 0

    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        """Append an operation, and return its results."""
        # The bounds of a normalised slice hold by construction, but are beyond the prover.
        # They would clutter the IR, so the host plan checks them instead.
        require = shapes.require_now if name in ("slice", "insert") else self.require
        types = OPS[name].rule(require, *(x.type for x in operands), **attributes)
        if name == "check":
            return ()
        if name == "stride" and operands[0] not in self.func.arguments.values():
            raise ValueError("stride needs an argument of the function, as only those have strides")
        if name in ("expand", "reshape") and isinstance(types, TensorType):
            attributes["shape"] = types.shape
        operation = Operation(name, operands, attributes, self.locate())
        self._append(operation.give([types] if isinstance(types, TensorType) else types))
        return operation.results

    def value(self, name: str, /, *operands: Value, **attributes: Any) -> Value:
        """Append an operation that has one result."""
        (result,) = self.create(name, *operands, **attributes)
        return result

    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        shapes.require_now(condition, error, text, *sizes)
        if not isinstance(condition, int) and not self.knows(condition):
            check = {"condition": condition, "error": error.__name__, "message": text}
            self._append(Operation("check", (), check | {"sizes": sizes}, self.locate()))
            self._checked[-1].add(condition)
            if isinstance(condition, Call) and condition.function == "min":
                self._checked[-1].update(condition.arguments)

    def knows(self, condition: Size) -> bool:
        """Whether `condition` has been proved or checked by now."""
        return condition == 1 or any(condition in checked for checked in self._checked)

    @contextmanager
    def region(self, types: Iterable[TensorType]) -> Iterator[Region]:
        """Build the body of a loop. The caller sets its results, and then creates the loop."""
        if len(self._checked) > MAX_NESTING:
            raise ValueError(f"loops nest more than {MAX_NESTING} deep")
        body = Region(tuple(Value(type._replace(scalar=False)) for type in types))
        outside, self.operations = self.operations, body.operations
        self._checked.append(set())
        try:
            yield body
            self.check_in_scope(body.results)
        finally:
            self.operations = outside
            self._checked.pop()
            self._ended.update(body.arguments, *(op.results for op in body.operations))
            self._ended |= body.symbols()

    def check_in_scope(self, used: Iterable[Value | Symbol]) -> None:
        if self._ended and not self._ended.isdisjoint(used):
            raise TypeError(
                "a value from the body of a loop is used after the loop; make it part of the state"
            )

    def _append(self, op: Operation) -> None:
        self._made += 1
        check_operations(self._made)
        if len(op.results) > MAX_RESULTS:
            raise ValueError(f"a loop has at most {MAX_RESULTS} results, got {len(op.results)}")
        if op.name == "constant":
            self._constant_bytes += op["value"].nbytes
            check_constant_bytes(self._constant_bytes)
        for size in (*op.sizes(), *(size for x in op.results for size in x.type.shape)):
            within_limits(size)
        self.check_in_scope([*op.operands, *symbols_of(*op.sizes())])
        if op.symbol is not None:
            self._names.add(op.symbol.text)
            self._ended.update([op.symbol] if op.body else [])
        self.operations.append(op)

    def new_name(self, stem: str, hint: str = "") -> str:
        """A name that no other size has or will be given: `hint`, or else `stem` and a number."""
        name = hint if hint.isascii() else ""
        while not name or name in self._names:
            name = f"{stem}{next(self._fresh)}"
        self._names.add(name)
        return name

    def new_symbol(self, op: str, operand: TensorType, hint: str = "") -> Symbol:
        """An unused symbol for a `nonzero`, a `read` or a `stride` of `operand`."""
        name = self.new_name({"nonzero": "count", "read": "value"}.get(op, op), hint)
        return defined_symbol(op, operand, name)

    def finish(self, results: Sequence[Value], returns_tuple: bool) -> Func:
        self.check_in_scope(results)
        self.func.results = tuple(results)
        self.func.returns_tuple = returns_tuple or len(results) != 1
        return self.func


def defined_symbol(op: str, operand: TensorType, name: str) -> Symbol:
    """The symbol that a `nonzero`, a `read` or a `stride` defines, with its range."""
    if op == "nonzero":
        return symbol(name, 0, MAX_SIZE)
    return symbol(name, *dtypes.integer_range(dtypes.I64 if op == "stride" else operand.dtype))
