"""Regions that can be added to after they end, as a branch's results depend on the other branch."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ...ir.builder import Builder
from ...ir.dtypes import DType
from ...ir.expr import Size, Symbol
from ...ir.graph import Region, Value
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
    #: Whether it is part of one of Python's statements, and not the body of a loop function.
    is_statement: bool = False


class RegionBuilder(Builder):
    @property
    def operation_count(self) -> int:
        return self._made

    def forget_operations(self, count: int) -> None:
        """Those since the first `count` are in a discarded region, and use none of the limit."""
        self._made = count

    def is_in_scope(self, used: Iterable[Value | Symbol]) -> bool:
        return self._ended.isdisjoint(used)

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
