"""Finds the integers that only count, as `hits += 1` does, so that they need no overflow check.

One starts within 2**61 of zero, and each op moves it by at most 256. To pass 2**62 would take 2**53
ops in a row, which is decades of the plain function.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum

from .definition import Trait
from .dtypes import I64
from .expr import LoopCounter, Size, Symbol, bounds, symbol, symbols_of
from .graph import Func, Operation, Value, nested
from .sizes import substitute

_FIRST, _STEP, _LAST = 2**61, 2**8, 2**62


class _Range(IntEnum):
    ANY = 0
    #: Within `_LAST` of zero.
    COUNTS = 1
    #: And not negative.
    COUNTS_UP = 2


def counter_margins(func: Func) -> Iterator[Size]:
    """Sizes that are never negative, which bound each symbol that reads such an integer."""
    analysis = _Analysis(func)
    for name, x in analysis.reads.items():
        if (found := analysis.ranges[x]) is not _Range.ANY:
            yield _LAST - name
            yield name if found is _Range.COUNTS_UP else name + _LAST


class _Analysis:
    """It starts from the best case for each value that an op gives, and ends at a fixed point."""

    def __init__(self, func: Func) -> None:
        operations = list(nested(func.operations))
        wide = (op for op in operations if op.name == "read" and op.operands[0].type.dtype == I64)
        self.reads: dict[Symbol, Value] = {op["symbol"]: op.operands[0] for op in wide}
        sources = {x: found for op in operations for x, found in _sources(op)}
        self.ranges = defaultdict(lambda: _Range.ANY, dict.fromkeys(sources, _Range.COUNTS_UP))
        before = None
        while self.reads and before != self.ranges:
            before = dict(self.ranges)
            self.ranges |= ((x, min(map(self._range, found))) for x, found in sources.items())

    def _range(self, x: Value | Size) -> _Range:
        if isinstance(x, Value):
            return self.ranges[x]
        known = {s: self.ranges[self.reads[s]] for s in symbols_of(x) if s in self.reads}
        known |= {s: _Range.COUNTS_UP for s in symbols_of(x) if isinstance(s, LoopCounter)}
        for name, found in known.items():
            low, high = bounds(x - name)
            if -_STEP <= low <= high <= _STEP:
                return found if low >= 0 else min(found, _Range.COUNTS)
        narrow = {
            s: symbol(str(s), 0 if found is _Range.COUNTS_UP else -_LAST, _LAST)
            for s, found in known.items()
            if found is not _Range.ANY and s in self.reads
        }
        low, high = bounds(substitute(x, narrow))
        if max(-low, high) > _FIRST:
            return _Range.ANY
        return _Range.COUNTS_UP if low >= 0 else _Range.COUNTS


def _sources(op: Operation) -> Iterator[tuple[Value, list[Value | Size]]]:
    """Each value that is always one of a few others, with those."""
    if op.has(Trait.LOOP):
        body, skipped = op["body"], op.has(Trait.MASKED)
        for state, first, new in zip(body.arguments, op.operands, body.results, strict=False):
            yield state, [first, new]
        yield from ((x, [s]) for x, s in zip(op.results, body.arguments[skipped:], strict=False))
    elif op.has(Trait.BRANCHES):
        for x, *sides in zip(op.results, op["then"].results, op["otherwise"].results, strict=True):
            yield x, [*sides]
    elif op.name == "size":
        yield op.result, [op["value"]]
    elif op.has(Trait.CONSTANT) and op.result.type.dtype == I64 and not op.result.type.shape:
        yield op.result, [int(op["value"])]
    elif op.name == "map" and op["fn"] == "where":
        yield op.result, [*op.operands[1:]]
