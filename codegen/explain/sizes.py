"""The sizes of one imagined call, on contiguous arguments. They settle every choice of a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ...ir.expr import MAX_SIZE, LoopCounter, Size, Symbol, product, symbols_of
from ...ir.shapes import dense_strides
from ...ir.sizes import floordiv, substitute
from ...ir.types import UNSIZED
from ..kernel_ir.plan import (
    Branch,
    Conditional,
    Length,
    Let,
    Plan,
    Read,
    Repeat,
    Step,
    Stride,
    Work,
    Wrap,
    flattened,
)

#: Sizes that are not given are the power of two that brings the biggest argument up to this.
_ELEMENTS = 1 << 20
#: And this is an integer that is not the length of an axis, such as the steps of a loop.
_NUMBER = 100

#: The host's loops around a step, the outermost first.
Loops = tuple[Repeat, ...]


class Sizes:
    def __init__(self, plan: Plan, given: Mapping[str, int]) -> None:
        self._given = given
        #: The symbols that follow from the others.
        self._defined = {
            stride: dense
            for x in plan.arguments
            for stride, dense in zip(x.strides, dense_strides(x.shape), strict=True)
            if isinstance(stride, Symbol) and stride.text not in given
        }
        for step in plan.steps:
            if isinstance(step, Stride):
                elements = dense_strides(step.argument.shape)[step.axis]
                self._defined[step.symbol] = elements * step.argument.dtype.itemsize
        inner = (x for step in plan.steps for block in step.blocks() for x in flattened(block))
        #: Those that a loop or a branch takes from data.
        self._read = {x.symbol for x in inner if isinstance(x, Read | Length | Wrap)}
        self._default = self._choose_default([product(x.shape) for x in plan.arguments])
        #: Each size that has been asked for, beginning with those of the signature.
        self.used: dict[str, int] = {}
        for size in (size for x in plan.arguments for size in x.shape):
            self(size)
        for step in plan.steps:
            if isinstance(step, Let):
                self._defined[step.symbol] = self(step.value)

    def __call__(self, size: Size) -> int:
        size = substitute(size, self._defined)
        while counters := [x for x in symbols_of(size) if isinstance(x, LoopCounter)]:
            middle: dict[Symbol, Size] = {x: floordiv(x.count, 2) for x in counters}
            size = substitute(substitute(size, middle), self._defined)
        values = self._values(size, self._default)
        self.used |= {
            x.text: n for x, n in values.items() if x not in self._read and x is not UNSIZED
        }
        return _evaluated(size, values)

    def side_of(self, branch: Branch) -> list[Step]:
        """A guard on sizes that come from data is taken to hold."""
        is_guard = branch.may_overflow and not symbols_of(branch.condition).isdisjoint(self._read)
        return branch.then if is_guard or self(branch.condition) else branch.otherwise

    def work_in(self, steps: Iterable[Step], loops: Loops = ()) -> Iterator[tuple[Work, Loops]]:
        """What runs at these sizes, in order, but for the steps on a loop's borders."""
        for step in steps:
            if isinstance(step, Let):
                self._defined[step.symbol] = self(step.value)
            elif isinstance(step, Branch):
                yield from self.work_in(self.side_of(step), loops)
            elif isinstance(step, Conditional):
                yield from self.work_in([*step.then, *step.otherwise], loops)
            elif isinstance(step, Repeat):
                yield from self.work_in([] if step.is_fallback else step.body, (*loops, step))
            elif isinstance(step, Work):
                yield step, loops

    def _values(self, size: Size, default: int) -> dict[Symbol, int]:
        return {
            x: self._given.get(
                x.text, max(x.lo, min(default if x.hi == MAX_SIZE else _NUMBER, x.hi))
            )
            for x in sorted(symbols_of(size), key=str)
        }

    def _choose_default(self, counts: list[Size]) -> int:
        free = [n for n in counts if any(s.text not in self._given for s in symbols_of(n))]
        default = 2 if free else 1024
        while free and default < _ELEMENTS:
            if any(_evaluated(n, self._values(n, 2 * default)) > _ELEMENTS for n in free):
                break
            default *= 2
        return default


def _evaluated(size: Size, values: Mapping[Symbol, int]) -> int:
    value = substitute(size, values)
    assert isinstance(value, int)
    return value
