"""Regions that can be added to after they end, as a branch's results depend on the other branch."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.builder import Builder
from ...ir.dtypes import DType
from ...ir.errors import Location
from ...ir.expr import Size, Symbol
from ...ir.graph import Region, Value
from ...ir.shapes import Shape
from ...ir.types import TensorType
from .aliases import Scope


@dataclass(eq=False, repr=False)
class Block:
    """A region, and all that the trace knows inside it."""

    region: Region
    scope: Scope
    checked: set[Size]
    #: Each `read` and `cast` is made once, so that `x[key] += 1` finds one view both times.
    sizes: ChainMap[Value, Size]
    casts: ChainMap[tuple[Value, DType], Value]

    @property
    def is_statement(self) -> bool:
        return self.scope.is_statement

    def defines(self, x: Value) -> bool:
        operations = reversed(self.region.operations)
        return x in self.region.arguments or any(op is x.producer for op in operations)


class Handler(NamedTuple):
    """An open statement that the plain function's exceptions would reach. An op's pass it by."""

    statement: str
    #: What it is sure to catch. With None, only running it could tell.
    catches: tuple[type[BaseException], ...] | None


class RegionBuilder(Builder):
    def __init__(self, name: str, arguments: Mapping[str, TensorType], at: Location | None) -> None:
        super().__init__(name, arguments, at)
        self.handlers: list[Handler] = []
        self._users_words = {*self._names, *arguments, "min", "max"}

    def spelled(self, size: Size) -> str:
        """For a message. It is "?" unless it can be said in the words of the op's signature."""
        words = re.findall(r"[^\W\d]\w*", text := str(size))
        return text if self._users_words.issuperset(words) else "?"

    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        if condition == 0:
            first, *rest = text.split("{}")
            raise error(first + "".join(map(str.__add__, map(self.spelled, sizes), rest)))
        for statement, catches in reversed(self.handlers):
            if catches is None:
                text += f" (raised at run time, so {statement} does not see it)"
            elif issubclass(error, catches):
                start = f"{statement} cannot catch an op's run-time {error.__name__}"
                error, text = TypeError, f"{start}: {text}"
                break
        super().require(condition, error, text, *sizes)

    @property
    def operation_count(self) -> int:
        return self._made

    def forget_operations(self, count: int) -> None:
        """Those since the first `count` are in a discarded region, and use none of the limit."""
        self._made = count

    def reshaped(self, x: Value, shape: Shape) -> Value:
        return x if x.type.shape == shape else self.value("reshape", x, shape=shape)

    def is_in_scope(self, used: Iterable[Value | Symbol]) -> bool:
        return self._ended.isdisjoint(used)

    @contextmanager
    def before_open_regions(self, block: Block | None) -> Iterator[None]:
        """Appends to an outer block, or to the function. A region is appended only as it ends."""
        inside = self.operations
        self.operations = block.region.operations if block else self.func.operations
        try:
            yield
        finally:
            self.operations = inside

    @contextmanager
    def appending_to(self, block: Block) -> Iterator[None]:
        region = block.region
        self._ended.difference_update(region.arguments, *(op.results for op in region.operations))
        self._ended.difference_update(op.symbol for op in region.operations if not op.regions)
        with self.region(()) as view:
            view.arguments = region.arguments
            self.operations = view.operations = region.operations
            self._checked[-1] = block.checked
            if not region.operations:
                self._unused[-1].update(x for x in region.arguments if x.type.is_unsized)
            yield
