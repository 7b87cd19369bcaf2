"""Maps a function over two batch axes, as a NumPy gufunc does.

The function of one row, the core, becomes the body of two independent loops. The checks and sizes
that are the same for every row come before them, so they run once, even if there are no rows.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from .builder import Builder
from .copying import Copier
from .dataflow import Name, dependents, gives, uses
from .definition import Trait
from .dtypes import working
from .expr import LoopCounter, loop_counter, symbol, symbols_of
from .graph import Func, Operation, Region, Value, nested
from .terms import Term
from .types import TensorType


def batched(func: Func, names: Collection[str], columns: bool, sums: int = 0) -> Func:
    """`func` for each row of the arguments in `names`. The others are shared by all rows.

    Those arguments and every result have the shape `[B0, B1, *core]`, or `[B0, *core, B1]` for
    `columns`. But the last `sums` results are added up over all the rows.
    """
    for name in func.written:
        if name not in names:
            raise TypeError(
                f"{func.name} writes to {name}, which every row of the batch shares; "
                "give it batch axes too, with ... in the signature"
            )
    varying = dependents(func.operations, (func.arguments[name] for name in names))
    for n, x in enumerate(func.returned):
        if not varying.isdisjoint(symbols_of(*x.type.shape)):
            which = f"result {n}" if func.returns_tuple else "the result"
            raise TypeError(
                f"the size of {which} of {func.name} depends on the values in a row, so the rows "
                "cannot be stacked; take it from a shape, or from an argument with no batch axes"
            )
    new = _Batcher(func, names, columns).run(_hoisted(func.operations, varying), sums)
    return replace(func, arguments=new.arguments, operations=new.operations, results=new.results)


def _hoisted(operations: Sequence[Operation], varying: set[object]) -> set[Operation]:
    """What checks or names a size for all rows alike, and what that needs."""
    hoisted, needed = set[Operation](), set[Name]()
    for op in reversed(operations):
        names_size = op.symbol is not None and not op.regions
        may_raise = any(x.has(Trait.EFFECT) for x in nested([op]))
        if op not in varying and (names_size or may_raise or not needed.isdisjoint(gives(op))):
            hoisted.add(op)
            needed.update(uses(op))
    return hoisted


class _Batcher(Copier):
    def __init__(self, core: Func, names: Collection[str], columns: bool) -> None:
        self.core, self.names, self.columns = core, names, columns
        sizes = symbols_of(*(n for x in core.arguments.values() for n in x.type.shape))
        named = (op.symbol for op in nested(core.operations) if op.symbol is not None)
        self.taken = {*core.arguments, *(x.text for x in (*sizes, *named))}
        self.outer, self.inner = (
            loop_counter(self._unused(f"row{n}"), symbol(self._unused(f"batch{n}"))) for n in (0, 1)
        )
        types = {
            name: self._stacked(x.type) if name in names else x.type
            for name, x in core.arguments.items()
        }
        builder = Builder(core.name, types, core.location, abbreviates=False)
        super().__init__(builder, skipped=Trait.INSPECTS_ARGUMENT)
        self.arguments = self.builder.func.arguments
        self.new = dict(zip(core.arguments.values(), self.arguments.values(), strict=True))

    def _unused(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _around(self, outer: Any, core: Iterable[Any], inner: Any) -> tuple[Any, ...]:
        """Something for each axis of a batched tensor."""
        return (outer, *core, inner) if self.columns else (outer, inner, *core)

    def _stacked(self, row: TensorType) -> TensorType:
        return TensorType(row.dtype, self._around(self.outer.count, row.shape, self.inner.count))

    def run(self, hoisted: set[Operation], sums: int) -> Func:
        core, b = self.core, self.builder
        for op in nested(core.operations):
            if op.has(Trait.INSPECTS_ARGUMENT):
                self._inspect(op)
        self.copy(op for op in core.operations if op in hoisted)
        rest = [op for op in core.operations if op not in hoisted]
        given = {x for op in hoisted for x in op.results if x.type.is_unsized}
        lists = [x for op in rest for x in op.operands if x in given]
        measured = {x: self._measured(self.new[x]) for x in lists}

        written, count = [self.arguments[name] for name in core.written], len(core.returned) - sums
        summed = [x.type for x in core.returned[count:]]
        first = [
            *written,
            *(Term.zeros(b, working(x.dtype), self.rename(x.shape)).value for x in summed),
        ]
        with b.region(x.type for x in first) as outer:
            with b.region(x.type for x in first) as inner:
                self.new |= {x: b.value("unsize", y) for x, y in measured.items()}
                inner.results = self._step(rest, inner.arguments, count)
            axes = [x.type.rank if self.columns else 0 for x in core.returned[:count]]
            outer.results = self._loop(self.inner, outer.arguments, inner, axes)
        last = self._loop(self.outer, first, outer, [0] * count)
        pairs = zip(last[len(written) :], summed, strict=False)
        totals = [Term(b, x).cast(type.dtype).value for x, type in pairs]
        results = [*last[len(first) :], *totals, *last[: len(written)]]
        return b.finish(results, core.returns_tuple, core.written)

    def _inspect(self, op: Operation) -> None:
        name = next(name for name, x in self.core.arguments.items() if x is op.operands[0])
        axis = op["axis"] + (name in self.names) * (1 if self.columns else 2)
        self.builder.locate = lambda: op.location
        self.builder.create(op.name, self.arguments[name], **{**op.attributes, "axis": axis})

    def _measured(self, x: Value) -> Value:
        """A vector of size ? cannot enter a loop's body from outside."""
        return self.builder.value("measure", x, symbol=symbol(self._unused("length")))

    def _loop(
        self, counter: LoopCounter, states: Sequence[Value], body: Region, axes: Sequence[int]
    ) -> tuple[Value, ...]:
        self.builder.locate = lambda: self.core.location
        loop = {"count": counter.count, "counter": counter, "axes": tuple(axes)}
        return self.builder.create("range", *states, body=body, independent=1, **loop)

    def _step(
        self, operations: list[Operation], states: Sequence[Value], count: int
    ) -> tuple[Value, ...]:
        """Runs the core on one row. Gives the written arguments, the sums and `count` results."""
        core, b = self.core, self.builder
        whole = self.arguments | dict(zip(core.written, states, strict=False))
        b.locate = lambda: core.location
        self.new |= {x: self._row(whole[n]) for n, x in core.arguments.items() if n in self.names}
        self.copy(operations)
        b.locate = lambda: core.location
        results, returned = [self.new[x] for x in core.results], len(core.returned)
        terms = zip(states[len(core.written) :], results[count:returned], strict=True)
        sums = [(Term(b, x) + Term(b, y).cast(x.type.dtype)).value for x, y in terms]
        return (*map(self._with_row, states, results[returned:]), *sums, *results[:count])

    def _row(self, x: Value) -> Value:
        shape = x.type.shape
        for axis, row in (0, self.outer), (x.type.rank - 1 if self.columns else 1, self.inner):
            x = self.builder.value("slice", x, axis=axis, start=row, step=1, size=1)
        return self.builder.value("reshape", x, shape=shape[1:-1] if self.columns else shape[2:])

    def _with_row(self, x: Value, row: Value) -> Value:
        piece = self.builder.value("reshape", row, shape=self._around(1, row.type.shape, 1))
        starts = self._around(self.outer, [0] * row.type.rank, self.inner)
        return self.builder.value("insert", x, piece, starts=starts, steps=(1,) * x.type.rank)
