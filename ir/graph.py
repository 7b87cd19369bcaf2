"""The data structures of the tensor IR: pure SSA, in straight blocks that loops nest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .errors import Location
from .expr import Expr, Size, Symbol
from .types import TensorType


@dataclass(eq=False)
class Value:
    type: TensorType
    #: The operation that gives this value, or None for an argument.
    producer: Operation | None = field(default=None, repr=False)


@dataclass(eq=False)
class Operation:
    """`ops.OPS[name]` says what the operands and attributes mean."""

    name: str
    operands: tuple[Value, ...]
    attributes: Mapping[str, Any]
    location: Location | None = None
    results: tuple[Value, ...] = ()

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def body(self) -> Region | None:
        """The body, if this is a loop."""
        body = self.attributes.get("body")
        return body if isinstance(body, Region) else None

    @property
    def symbol(self) -> Symbol | None:
        """The size that it names: for all that follows, or for its body."""
        named = self.attributes.get({"for": "counter", "let": "name"}.get(self.name, "symbol"))
        return named if isinstance(named, Symbol) else None

    def inputs(self) -> list[Value]:
        """The operands, and the values from outside that the body uses."""
        return [*self.operands, *(self.body.captures() if self.body else ())]

    def give(self, types: Sequence[TensorType]) -> Operation:
        self.results = tuple(Value(type, self) for type in types)
        return self

    def sizes(self) -> Iterator[Size]:
        """Every symbolic size among the attributes."""
        for attribute in self.attributes.values():
            for item in attribute if isinstance(attribute, tuple) else [attribute]:
                if isinstance(item, Expr):
                    yield item


@dataclass(eq=False)
class Region:
    """The body of a loop. It may use any value or size that comes before the loop."""

    arguments: tuple[Value, ...]
    operations: list[Operation] = field(default_factory=list)
    results: tuple[Value, ...] = ()

    def captures(self) -> list[Value]:
        own = {*self.arguments, *(x for op in self.operations for x in op.results)}
        used = [*(x for op in self.operations for x in op.inputs()), *self.results]
        return [x for x in dict.fromkeys(used) if x not in own]

    def symbols(self) -> set[Symbol]:
        """The sizes that are named inside it."""
        return {op.symbol for op in nested(self.operations) if op.symbol is not None}


def nested(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Each operation, followed by those in its body."""
    for op in operations:
        yield op
        if op.body:
            yield from nested(op.body.operations)


@dataclass(eq=False)
class Func:
    """One overload of an op. Overloads share a name, and the first that matches is called."""

    name: str
    arguments: dict[str, Value]
    operations: list[Operation] = field(default_factory=list)
    results: tuple[Value, ...] = ()
    #: Whether the caller gets a tuple, which it always does unless there is exactly one result.
    returns_tuple: bool = False
    location: Location | None = None
