"""Kernels as serial loops within one thread, whose scalars are in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias, assert_never

from ....ir.dtypes import BOOL
from ....ir.expr import Call, Size, Symbol, bounds
from ....ir.scalar import REDUCTIONS
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Count, Fill, Kernel, Parallel, Recurrence, Scan, Scatter, Store
from ...kernel_ir.nodes import Buffer, Load, Node, limit
from ..emitter import Emitter
from ..recurrences import emit_loop
from ..source import Source


class Register(NamedTuple):
    name: str


class Column(NamedTuple):
    """A thread's own memory. Its scratch interleaves with others', so that accesses coalesce."""

    pointer: str
    stride: str


#: Where a thread keeps a buffer. One with no home is in the memory that the host passes.
Home: TypeAlias = Register | Column


class SerialEmitter(Emitter):
    def __init__(
        self,
        kernel: Kernel,
        source: Source,
        symbols: Mapping[Symbol, str],
        homes: Mapping[Buffer, Home],
        poll: Callable[[], None],
    ) -> None:
        super().__init__(kernel, source)
        self.symbols |= symbols
        self._homes, self._poll = homes, poll

    def lap(self) -> None:
        self._poll()

    def call(self, call: Call, arguments: list[str]) -> str:
        """A check may divide by the zero that it is about to refuse."""
        if call.function in ("floordiv", "mod") and bounds(call.arguments[1])[0] == 0:
            arguments = [arguments[0], f"maximum({arguments[1]}, 1)"]
        return super().call(call, arguments)

    # Memory

    def load(self, node: Load) -> str:
        match self._homes.get(node.buffer.memory):
            case Register(name):
                return name
            case Column() as column:
                with self.looking_up(node):
                    element = self._element(column, node.index)
                return f"bool({element})" if node.dtype == BOOL else element
        return super().load(node)

    def store(self, store: Store, value: str | None = None, wanted: str | None = None) -> None:
        assert wanted is None
        value = value or self.value(store.value)
        match self._homes.get(store.buffer.memory):
            case Register(name):
                self.w.line(f"{name} = {value}")
            case Column() as column:
                value = f"u8({value})" if store.buffer.dtype == BOOL else value
                self.w.line(f"{self._element(column, store.offset)} = {value}")
            case None:
                super().store(store, value)

    def column(self, buffer: Buffer) -> Column:
        """For one with axes, whose offsets count in steps of the column's stride."""
        home = self._homes.get(buffer.memory)
        return home if isinstance(home, Column) else Column(self.parameter(buffer), "1")

    def _element(self, column: Column, offset: Size) -> str:
        return f"{column.pointer}[multiply({self.index(offset)}, {column.stride})]"

    # Kernels

    def emit(self) -> str | None:
        """For a `Count`, it gives the variable that holds the total."""
        kernel = self.kernel
        match kind := kernel.kind:
            case Parallel():
                with self.points(kernel.axes, kernel.roots):
                    self.store_all()
            case Recurrence(loop):
                at_steps = kernel.stores_at_steps()
                at_end = [x for x in kernel.stores if x not in at_steps]
                with self.points(kernel.axes):
                    emit_loop(self, loop, at_steps)
                    self._store_each(at_end)
            case Scatter(position, place):
                with self.points(kernel.axes), self.at(position, self.evaluate([place])[0]):
                    self.store_all()
            case Scan():
                self._scan(kind)
            case Count(predicate):
                count = self.w.let("count", "i64(0)")
                with self.points(kernel.axes, [predicate]):
                    self.w.line(f"{count} += i64({self.evaluate([predicate])[0]})")
                return count
            case Fill():
                self._fill(kind)
            case _:
                assert_never(kind)
        return None

    def _scan(self, scan: Scan) -> None:
        (store,), others = self.kernel.stores, [x for x in self.kernel.axes if x is not scan.axis]
        with self._unless_empty([scan.axis]), self.points(others):
            running = self.w.let("running", self.evaluate([scan.initial])[0])
            with self.w.loop("k", self.index(limit(scan.axis))) as i, self.at(scan.axis, i):
                (x,) = self.evaluate([store.value])
                new = f"{REDUCTIONS[scan.fn].combine}({running}, {x})"
                new = f"where({i} == 0, {x}, {new})" if scan.copies_first else new
                self.w.line(f"{running} = {new}")
                self.store(store, running)

    def _fill(self, fill: Fill) -> None:
        """Another thread may have changed the input since it was counted."""
        position, room = self.w.let("position", "i64(0)"), self.index(limit(fill.position))
        with self.points(self.kernel.axes, [fill.predicate]):
            (selected,) = self.evaluate([fill.predicate])
            with self.w.suite(f"if {selected} and {position} < {room}"):
                with self.at(fill.position, position):
                    self._store_each(self.kernel.stores)
                self.w.line(f"{position} += 1")

    def _store_each(self, stores: Sequence[Store]) -> None:
        self.evaluate([x.value for x in stores])
        for store in stores:
            self.store(store)

    @contextmanager
    def points(self, axes: Sequence[Symbol], hoisted: Sequence[Node] = ()) -> Iterator[None]:
        """In row-major order."""
        with self._unless_empty(axes), ExitStack() as nest:
            for depth, axis in enumerate(axes):
                self.hoist(hoisted, axes[depth:])
                position = nest.enter_context(self.w.loop("i", self.index(limit(axis))))
                nest.enter_context(self.at(axis, position))
            yield

    @contextmanager
    def _unless_empty(self, axes: Sequence[Symbol]) -> Iterator[None]:
        tests = [f"{self.index(limit(x))} > 0" for x in axes if k.may_be_empty([x], ())]
        with ExitStack() as nest:
            if tests:
                nest.enter_context(self.w.suite(f"if {' and '.join(tests)}"))
            yield
