"""The data structures of the tensor IR: pure SSA, one straight block for each function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .errors import Location
from .expr import Expr, Size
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
class Func:
    """One overload of an op. Overloads share a name, and the first that matches is called."""

    name: str
    arguments: dict[str, Value]
    operations: list[Operation] = field(default_factory=list)
    results: tuple[Value, ...] = ()
    #: Whether the caller gets a tuple, which it always does unless there is exactly one result.
    returns_tuple: bool = False
    location: Location | None = None
