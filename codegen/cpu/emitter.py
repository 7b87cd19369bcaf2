"""Kernel nodes as LLVM instructions, each placed in the outermost loop that can hold it.

At most one loop around any point is a vector loop. A node that depends on its axis is a vector, and
any other is a scalar.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ...ir.expr import Size, Symbol
from ...ir.sizes import stride_of
from .. import abi
from .. import kernel as k
from ..integers import Integers
from ..kernel import Apply, Buffer, Const, Indexed, Load, Node, Reduce, Store, limit
from ..llvm import Function, Value
from . import memory
from .cost import lane_stride
from .levels import LEVELS
from .memory import Lanes
from .reductions import emit_reductions
from .scalar import lower_scalar
from .schedule import Schedule, Widths


class Emitter:
    def __init__(
        self,
        b: Function,
        schedule: Schedule,
        pointers: dict[Buffer, Value],
        symbols: dict[Symbol, Value],
    ) -> None:
        self.b, self.level, self.schedule = b, LEVELS[b.cpu], schedule
        self.pointers = pointers
        #: The vector axis has the value of lane 0.
        self.symbols = symbols
        self.values: dict[Node, Value] = {}
        self.lanes: Lanes | None = None
        roots = schedule.kernel.roots
        self._users = Counter([*roots, *(x for node in k.walk(roots) for x in node.operands)])
        self._row_written = self._row_readable = False

    # Scopes

    @contextmanager
    def scope(self, lanes: Lanes | None) -> Iterator[None]:
        """A region whose values are not there after it."""
        outside = self.symbols, self.values, self.lanes
        self.symbols, self.values, self.lanes = dict(self.symbols), dict(self.values), lanes
        yield
        self.symbols, self.values, self.lanes = outside

    @contextmanager
    def at(self, axis: Symbol, position: Value, lanes: Lanes | None = None) -> Iterator[None]:
        """The body of a loop over `axis`, which with `lanes` is a vector loop."""
        with self.scope(lanes or self.lanes):
            self.symbols.pop(axis, None)
            self.symbols[axis] = position
            self.values = {n: v for n, v in self.values.items() if axis not in n.variables}
            yield

    def sweep(self, axis: Symbol, begin: Value, end: Value, widths: Widths) -> Iterator[None]:
        """A vector loop. Yields once for each copy of its body: the main one, then the tail."""
        whole = self.b.min(end, self.size(limit(axis)) & -widths.main)
        if not isinstance(size := limit(axis), int) or size >= widths.main:
            with self.b.loop(whole, start=begin, step=widths.main) as i:
                with self.at(axis, i, Lanes(axis, widths.main)):
                    yield
        if count := self.tail_lanes(axis, widths):
            with self.b.loop(end, start=whole, step=count) as i:
                with self.at(axis, i, self.tail(axis, i, widths)):
                    yield

    @staticmethod
    def tail_lanes(axis: Symbol, widths: Widths) -> int:
        """The lanes of the tail loop, or 0 if there is no need for one."""
        if not isinstance(size := limit(axis), int):
            return widths.tail
        left = size % widths.main
        return left and max(widths.tail, 1 << (left - 1).bit_length())

    def tail(self, axis: Symbol, position: Value, widths: Widths) -> Lanes:
        count = self.tail_lanes(axis, widths)
        if isinstance(size := limit(axis), int):
            return Lanes(axis, count, size % widths.main % count or None)
        return Lanes(axis, count, self.b.min(self.size(size) - position, count))

    # Placement

    def hoist(self, roots: Iterable[Node], loops: Iterable[Symbol]) -> None:
        """Evaluate, here, whatever in `roots` the coming `loops` do not change."""
        self.evaluate(list(self._invariants(roots, frozenset(loops), set())))

    def _invariants(
        self, roots: Iterable[Node], loops: frozenset[Symbol], entered: set[object]
    ) -> Iterator[Node]:
        def varies(node: Node) -> bool:
            return not loops.isdisjoint(node.variables)

        for node in k.walk(roots, lambda node: varies(node) and not isinstance(node, Reduce)):
            if not varies(node):
                yield node
            elif isinstance(node, Reduce) and not self.may_be_empty(node):
                inner = loops | set(node.axes)
                if (node, inner) not in entered:
                    entered.add((node, inner))
                    yield from self._invariants([node.body], inner, entered)

    def may_be_empty(self, node: Reduce) -> bool:
        return k.may_be_empty(node.axes, self.schedule.kernel.axes)

    def evaluate(self, roots: Sequence[Node]) -> list[Value]:
        self.reduce_within(roots)
        return [self.value(root) for root in roots]

    def reduce_within(self, roots: Sequence[Node]) -> None:
        """Evaluate the reductions that `roots` need. Those over the same axes share their loops."""

        def is_open(node: Node) -> bool:
            return node not in self.values and not isinstance(node, Reduce)

        while pending := [r for r in k.reductions(k.walk(roots, is_open)) if r not in self.values]:
            nested = {r: set(k.walk([r.body])) for r in pending}
            first, *others = (r for r in pending if nested[r].isdisjoint(pending))
            alike = [
                r for r in others if (r.axes, self.width(r)) == (first.axes, self.width(first))
            ]
            emit_reductions(self, [first, *alike])
            self._row_readable |= self._row_written and self._is_between_rows()

    def _is_between_rows(self) -> bool:
        return self.schedule.kernel.axes[-1] not in self.symbols

    def width(self, node: Node) -> int:
        return self.lanes.width if self.lanes and self.lanes.axis in node.variables else 1

    # Values

    def size(self, x: Size) -> Value:
        return Integers(self.b, self.symbols)(x)

    def value(self, node: Node) -> Value:
        if node not in self.values:
            row = self.schedule.row_buffer
            if row and node is row.node and self._row_readable:
                self.values[node] = self._compute(k.load(row.store.buffer, row.store.offset, {}))
            else:
                self.values[node] = self._compute(node).splat(self.width(node))
                if row and node is row.node:
                    self.store(row.store._replace(value=node))
                    self._row_written = True
        return self.values[node]

    def factors(self, node: Node) -> list[Value] | None:
        """The operands of a product that may be fused into the one addition that uses it.

        One with other users must round, or `y - max(y)` could be positive for `y = a * b`.
        """
        is_product = isinstance(node, Apply) and node.fn == "multiply" and node.dtype.kind == "f"
        if is_product and self._users[node] == 1 and node not in self.values:
            return [self.value(x) for x in node.operands]
        return None

    def _compute(self, node: Node) -> Value:
        if isinstance(node, Const):
            return self.b.const(abi.register_type(node.dtype), node.value)
        if isinstance(node, Load):
            return self._load(node).to(abi.register_type(node.dtype))
        if isinstance(node, Indexed):
            return self._indices(node)
        assert isinstance(node, Apply), "reductions are evaluated first"
        if node.fn == "cast":
            return self.value(node.operands[0]).to(abi.register_type(node.dtype))
        if node.fn in ("add", "subtract"):
            x, y = node.operands
            sign = (lambda v: v) if node.fn == "add" else Value.__neg__
            if pair := self.factors(y):
                return self.b.muladd(sign(pair[0]), pair[1], self.value(x))
            if pair := self.factors(x):
                return self.b.muladd(pair[0], pair[1], sign(self.value(y)))
        return lower_scalar(self.b, node.fn, *map(self.value, node.operands))

    # Memory

    def _bound(self, node: Indexed) -> dict[Symbol, Value]:
        """The symbols in scope, and the node's lookups brought within their axes."""
        b, symbols = self.b, dict(self.symbols)
        for symbol, operand in zip(node.lookups, node.operands, strict=True):
            size, raw = self.size(limit(symbol)), self.value(operand)
            symbols[symbol] = b.min(b.max(b.select(raw < 0, raw + size, raw), 0), size - 1)
        return symbols

    def _indices(self, node: Indexed) -> Value:
        return self._across_lanes(node.index, self._bound(node))

    def _across_lanes(self, index: Size, symbols: dict[Symbol, Value]) -> Value:
        if self.lanes and self.lanes.axis in k.loop_variables(index):
            axis = self.lanes.axis
            symbols = symbols | {axis: symbols[axis] + self.lanes.numbers(self.b)}
        return Integers(self.b, symbols)(index)

    def _offsets(self, index: Size, symbols: dict[Symbol, Value], lanes: Lanes) -> list[Value]:
        """One scalar for each lane, as x86 can neither multiply nor divide vectors of i64."""
        b, numbers = self.b, lanes.numbers(self.b)
        scalars = {symbol: value for symbol, value in symbols.items() if value.type.lanes == 1}
        stride = stride_of(index, lanes.axis) if len(scalars) == len(symbols) else None
        if stride is not None:
            first, step = (Integers(b, symbols)(x) for x in (index, stride))
            return [first + numbers.lane(n) * step for n in range(lanes.width)]
        offsets = self._across_lanes(index, symbols).splat(lanes.width)
        return [offsets.lane(n) for n in range(lanes.width)]

    def _load(self, node: Load) -> Value:
        base, symbols, lanes = self.pointers[node.buffer], self._bound(node), self.lanes
        if not lanes or self.width(node) == 1:
            return base[Integers(self.b, symbols)(node.index)]
        stride = lane_stride(node, lanes.axis)
        if stride == 1:
            return memory.load_dense(base + Integers(self.b, symbols)(node.index), lanes)
        if isinstance(stride, int) and memory.can_shuffle(stride) and lanes.live is None:
            first = base + Integers(self.b, symbols)(node.index)
            return memory.load_shuffled(first, stride, lanes.width)
        return memory.gather(base, self._offsets(node.index, symbols, lanes))

    def store(self, store: Store) -> None:
        base, lanes = self.pointers[store.buffer], self.lanes
        value = self.value(store.value).to(base.pointee)
        if not lanes:
            base[self.size(store.offset)] = value
        elif stride_of(store.offset, lanes.axis) == 1:
            memory.store_dense(base + self.size(store.offset), value.splat(lanes.width), lanes)
        else:
            memory.scatter(base, self._offsets(store.offset, self.symbols, lanes), value)
