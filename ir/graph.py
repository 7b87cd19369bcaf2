"""The data structures of the tensor IR: pure SSA, in straight blocks that regions nest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from .definition import OpDefinition, Trait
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
    definition: OpDefinition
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
    def name(self) -> str:
        return self.definition.name

    def has(self, trait: Trait) -> bool:
        """Whether it has `trait`, or any of several."""
        return bool(self.definition.traits.value & trait.value)

    @property
    def regions(self) -> dict[str, Region]:
        """By the attributes that hold them."""
        return {key: self.attributes[key] for key in self.definition.regions}

    @property
    def symbol(self) -> Symbol | None:
        """The size that it names: for its regions, or for all that follows."""
        return self.attributes.get(key) if (key := self.definition.symbol) else None

    def inputs(self) -> list[Value]:
        """The operands, and the values from outside that its regions use."""
        return [*self.operands, *(x for region in self.regions.values() for x in region.captures())]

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
    """A block within an op, such as a loop's body. It may use all that comes before the op."""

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
    """Each operation, followed by those in its regions."""
    for op in operations:
        yield op
        for key in op.definition.regions:
            yield from nested(op[key].operations)


class Emitter(Protocol):
    """What an op's record may ask of a `Builder`."""

    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]: ...

    def value(self, name: str, /, *operands: Value, **attributes: Any) -> Value: ...

    def region(self, types: Iterable[TensorType]) -> AbstractContextManager[Region]: ...

    def new_name(self, stem: str, hint: str = "") -> str: ...


class Gradient(NamedTuple):
    """The two passes of a function that is trained with. Neither writes to an argument."""

    #: Gives all the function's `results`, and then what else the backward pass needs.
    forward: Func
    #: Takes what is `kept`, the `cotangents` and, if those are several, whether each is used.
    #: Gives the gradients of the `arguments`.
    backward: Func
    #: Places among the forward pass's arguments, followed by its results.
    kept: tuple[int, ...]
    #: Places among the function's results, and among its arguments.
    cotangents: tuple[int, ...]
    arguments: tuple[int, ...]
    #: Makes the backward pass of a higher order. It takes what the one below does, and cotangents
    #: for that one's results. It gives the same gradients, and those of that one's cotangents.
    of_order: Callable[[int], Func]


@dataclass(eq=False)
class Func:
    """One overload of an op. Overloads share a name, and the first that matches is called."""

    name: str
    arguments: dict[str, Value]
    operations: list[Operation] = field(default_factory=list)
    #: What it returns, and then the last value of each argument that it writes.
    results: tuple[Value, ...] = ()
    #: Whether the caller gets a tuple, which it does unless it gets one result, or None.
    returns_tuple: bool = False
    location: Location | None = None
    #: The names of the arguments that it writes.
    written: tuple[str, ...] = ()
    #: How Python calls it, as keys of its entry in a manifest. The text form leaves this out.
    interface: Mapping[str, Any] = field(default_factory=dict)
    #: The text form leaves this out too.
    gradient: Gradient | None = None

    @property
    def returned(self) -> tuple[Value, ...]:
        return self.results[: len(self.results) - len(self.written)]

    @property
    def returns_none(self) -> bool:
        return not self.returned and not self.returns_tuple


def with_passes(funcs: Iterable[Func]) -> list[Func]:
    """Each function, followed by any passes of its gradient, as `name.forward` and so on."""
    found: list[Func] = []
    for func in funcs:
        parts = func.gradient._asdict().items() if func.gradient else ()
        found.append(func)
        found += (replace(x, name=f"{func.name}.{key}") for key, x in parts if isinstance(x, Func))
    return found
