"""Builds a function one operation at a time, applying each op's type rule as it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from . import shapes
from .definition import Trait
from .errors import Location
from .expr import Call, Expr, Size, Symbol, symbols_of, within_limits
from .graph import Func, Operation, Region, Value
from .limits import MAX_NESTING, MAX_RESULTS, check_constant_bytes, check_operations
from .ops import OPS
from .types import TensorType

#: In characters.
_LONG_SIZE = 300


class Builder:
    """What comes out is well typed, and checks every condition that it could not prove."""

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, TensorType],
        location: Location | None = None,
        *,
        abbreviates: bool = True,
    ) -> None:
        """If it `abbreviates`, a long size of a slice or an iota gets a name, by a `let`."""
        self.func = Func(name, {n: Value(type) for n, type in arguments.items()}, location=location)
        #: The block that is being built: the function's, or the body of a loop.
        self.operations = self.func.operations
        #: Asked for the source location of each new operation.
        self.locate: Callable[[], Location | None] = lambda: None
        sizes = (size for type in arguments.values() for size in type.shape)
        #: The sizes that are named outside all loops.
        self._outermost = set(symbols_of(*sizes))
        self._names = {s.text for s in self._outermost}
        self._abbreviates, self._abbreviations = abbreviates, dict[Size, Symbol]()
        #: For each open block, the conditions that it has checked, and their parts.
        self._checked: list[set[Size]] = [set()]
        #: The values and sizes of finished bodies.
        self._ended: set[Value | Symbol] = set()
        #: For each open block, its vectors of size ? that nothing has used yet.
        self._unused: list[set[Value]] = [set()]
        self._fresh, self._made, self._constant_bytes = count(), 0, 0
        #: The arrays of its constants, by their `id`. Several may share one.
        self._arrays: dict[int, Any] = {}

    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        """Append an operation, and return its results."""
        op = Operation(OPS[name], operands, attributes)
        if self._abbreviates and _may_compound(op):
            attributes["size"] = self._abbreviated(attributes["size"])
        if op.has(Trait.OUTERMOST) and self.operations is not self.func.operations:
            raise ValueError(f"{name} cannot stand inside a loop")
        if unsized := [x for x in operands if x.type.is_unsized]:
            self._use_up(unsized, op.has(Trait.LOOP) or op.definition is OPS["measure"])
        require = shapes.require_now if op.has(Trait.HOST_CHECKED) else self.require
        types = op.definition.type_rule(require, *(x.type for x in operands), **attributes)
        if op.definition is OPS["check"]:  # Its rule has required the condition, if that is new.
            return ()
        if op.has(Trait.INSPECTS_ARGUMENT) and operands[0] not in self.func.arguments.values():
            raise ValueError(
                f"{name} needs an argument of the function, as only those have strides"
            )
        if "shape" in attributes and isinstance(types, TensorType):
            attributes["shape"] = types.shape  # As the rule has simplified it.
        op.location = self.locate()
        self._append(op.give([types] if isinstance(types, TensorType) else types))
        self._unused[-1].update(x for x in op.results if x.type.is_unsized)
        return op.results

    def _use_up(self, unsized: Iterable[Value], is_allowed: bool = True) -> None:
        """With one user, such a vector can always grow in place."""
        for x in unsized:
            if not is_allowed:
                raise TypeError(f"only measure, a loop or yield can take {x.type}")
            if x not in self._unused[-1]:
                raise TypeError(f"a value of type {x.type} can be used once, in its own block")
            self._unused[-1].remove(x)

    def _abbreviated(self, size: Size) -> Size:
        """A size of several symbols may have no short form, and could double at each step."""
        if len(str(size)) <= _LONG_SIZE or not symbols_of(size) <= self._outermost:
            return size
        if size not in self._abbreviations:
            name = self._abbreviations[size] = self.new_symbol("let", value=size)
            # Any open loop is appended only when it ends, so this comes before it.
            inside, self.operations = self.operations, self.func.operations
            try:
                self.create("let", name=name, value=size)
            finally:
                self.operations = inside
        return self._abbreviations[size]

    def value(self, name: str, /, *operands: Value, **attributes: Any) -> Value:
        """Append an operation that has one result."""
        (result,) = self.create(name, *operands, **attributes)
        return result

    def measured(self, x: Value) -> Value:
        """With a name for its length, if it has size ?."""
        if not x.type.is_unsized:
            return x
        return self.value("measure", x, symbol=self.new_symbol("measure"))

    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        shapes.require_now(condition, error, text, *sizes)
        if not isinstance(condition, int) and not self.knows(condition):
            check = {"condition": condition, "error": error.__name__, "message": text}
            self._append(Operation(OPS["check"], (), check | {"sizes": sizes}, self.locate()))
            self._checked[-1].add(condition)
            if isinstance(condition, Call) and condition.function == "min":
                self._checked[-1].update(condition.arguments)

    def knows(self, condition: Size) -> bool:
        """Whether `condition` has been proved or checked by now."""
        return condition == 1 or any(condition in checked for checked in self._checked)

    @contextmanager
    def region(self, types: Iterable[TensorType]) -> Iterator[Region]:
        """The caller sets its results, and then creates the op that holds it."""
        if len(self._checked) > MAX_NESTING:
            raise ValueError(f"loops nest more than {MAX_NESTING} deep")
        body = Region(tuple(Value(type._replace(scalar=False)) for type in types))
        outside, self.operations = self.operations, body.operations
        self._checked.append(set())
        self._unused.append({x for x in body.arguments if x.type.is_unsized})
        try:
            yield body
            self.check_in_scope(body.results)
            self._use_up(x for x in body.results if x.type.is_unsized)
        finally:
            self.operations = outside
            self._checked.pop()
            self._unused.pop()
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
        if op.has(Trait.CONSTANT) and id(op["value"]) not in self._arrays:
            self._arrays[id(op["value"])] = op["value"]
            self._constant_bytes += op["value"].nbytes
            check_constant_bytes(self._constant_bytes)
        for size in (*op.sizes(), *(size for x in op.results for size in x.type.shape)):
            within_limits(size)
        self.check_in_scope([*op.operands, *symbols_of(*op.sizes())])
        if op.symbol is not None:
            self._names.add(op.symbol.text)
            if op.definition.regions:
                self._ended.add(op.symbol)
            elif self.operations is self.func.operations:
                self._outermost.add(op.symbol)
        self.operations.append(op)

    def new_name(self, stem: str, hint: str = "") -> str:
        """A name that no other size has or will be given: `hint`, or else `stem` and a number."""
        name = hint if hint.isascii() else ""
        while not name or name in self._names:
            name = f"{stem}{next(self._fresh)}"
        self._names.add(name)
        return name

    def draft(self) -> Builder:
        """For operations that will be copied here. They may use the values of finished bodies."""
        draft = Builder(self.func.name, {}, abbreviates=False)
        draft._names, draft._fresh = self._names, self._fresh
        return draft

    def new_symbol(
        self, op: str, operand: TensorType | None = None, hint: str = "", **attributes: Any
    ) -> Symbol:
        """An unused symbol for an `op` that names a size."""
        new_size, operands = OPS[op].new_size, [] if operand is None else [operand]
        assert new_size, f"{op} names no size"
        return new_size.make(self.new_name(new_size.stem, hint), *operands, **attributes)

    def finish(
        self, results: Sequence[Value], returns_tuple: bool, written: Sequence[str] = ()
    ) -> Func:
        """`results` end with a value for each argument in `written`.

        With no others, and no `returns_tuple`, the caller gets None.
        """
        self.check_in_scope(results)
        self._use_up((x for x in results if x.type.is_unsized), is_allowed=False)
        func = self.func
        if len({*written} & func.arguments.keys()) < len(written) or len(written) > len(results):
            raise ValueError(f"{list(written)} must be different arguments, each with a result")
        func.results, func.written = tuple(results), tuple(written)
        for name, x in zip(written, results[len(func.returned) :], strict=True):
            if (type := func.arguments[name].type).scalar or x.type._replace(scalar=False) != type:
                raise TypeError(f"cannot write {x.type} to the argument {name}, which is {type}")
        func.returns_tuple = returns_tuple or len(func.returned) > 1
        return func


def _may_compound(op: Operation) -> bool:
    """Whether it has a `size` that may hold those of earlier steps. A first slice's does not."""
    if not {"size", "axis"} <= op.attributes.keys():
        return "size" in op.attributes
    lengths = op.operands[0].type.shape[op["axis"] :][:1]
    return any(isinstance(length, Expr) and length.depth for length in lengths)
