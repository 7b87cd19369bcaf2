"""Kernel nodes as LLVM instructions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ....ir.expr import Call, Size, Symbol, bounds, polynomial, symbols_of, terms
from ....ir.sizes import stride_of
from ... import abi
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import lane_stride
from ...kernel_ir.hoisting import Hoister
from ...kernel_ir.kernel import Store
from ...kernel_ir.nodes import Apply, Buffer, Const, Indexed, Load, Loop, Node, Reduce, limit
from ...kernel_ir.pieces import Piece, piece_of
from ...llvm import PTR, Function, Value
from ...scalar.integers import Integers, divisions
from ...scalar.ops import CONVERSIONS
from .. import interleaving, memory, tuning
from ..memory import Lanes
from ..planning import cost
from ..planning.schedule import Schedule
from ..planning.vectors import Widths
from .reductions import emit_reductions
from .scalar import lower_scalar
from .searches import emit_searches


class Emitter(Hoister[Value, Lanes]):
    def __init__(
        self,
        b: Function,
        schedule: Schedule,
        pointers: dict[Buffer, Value],
        symbols: dict[Symbol, Value],
        countdown: abi.Countdown | None = None,
        alias_tags: Mapping[Buffer, str] | None = None,
    ) -> None:
        """Within a host, it gets that function's `countdown` and `alias_tags`."""
        super().__init__(schedule.kernel, symbols)
        self.b, self.level, self.schedule, self.pointers = b, schedule.level, schedule, pointers
        self.countdown, self._alias_tags = countdown or abi.Countdown(b), alias_tags or {}
        #: For `memory.store_streaming`, in a kernel that may be big enough for that.
        self.stream_mask: Value | None = None
        self._row_written = self._row_readable = False
        #: For a load's index and the loop around it: the terms that the loop changes, and the rest.
        self._split: dict[tuple[Size, Symbol], tuple[Size, Value]] = {}
        self._quotients: dict[Call, Value] = {}

    # Hoisting

    @contextmanager
    def scope(self, lanes: Lanes | None) -> Iterator[None]:
        outside = self._split, self._quotients
        self._split, self._quotients = dict(self._split), dict(self._quotients)
        with super().scope(lanes):
            yield
        self._split, self._quotients = outside

    @contextmanager
    def at(self, axis: Symbol, position: Value, lanes: Lanes | None = None) -> Iterator[None]:
        with super().at(axis, position, lanes):
            self._quotients = {x: y for x, y in self._quotients.items() if axis not in x.symbols}
            yield

    def hoist(self, roots: Iterable[Node], loops: Iterable[Symbol]) -> None:
        """Parts of addresses too, which LLVM leaves in the loop when registers are scarce."""
        roots, (axis, *inner) = list(roots), loops
        self._hoist_divisions(roots, [axis, *inner])
        super().hoist(roots, [axis, *inner])
        self._split = {key: parts for key, parts in self._split.items() if key[1] is not axis}
        if inner:
            return
        nodes = k.outside_reductions(roots)
        indices = [node.index for node in nodes if isinstance(node, Load) and not node.lookups]
        indices += [store.offset for store in self.kernel.stores]
        for index in indices:
            if axis in (used := symbols_of(index)) and used - {axis} <= self.symbols.keys():
                # The constant stays too, as a displacement, so that neighbours share a register.
                moving = {m: c for m, c in terms(index).items() if not m or axis in symbols_of(*m)}
                rest = polynomial(moving)
                self._split[index, axis] = rest, self.size(index - rest)

    def _hoist_divisions(self, roots: Sequence[Node], loops: Sequence[Symbol]) -> None:
        """LLVM's code generator moves none out of a loop."""
        nodes = list(k.walk(roots))
        sizes = [x.index for x in nodes if isinstance(x, Indexed)]
        sizes += (limit(axis) for x in k.reductions(nodes) for axis in x.axes)
        sizes += (store.offset for store in self.kernel.stores)
        known = self.symbols.keys() - {*loops, *([self.lanes.axis] if self.lanes else [])}
        size = self._integers(self.symbols)
        self._quotients |= {x: size(x) for x in divisions(sizes, known)}

    # Vector loops

    def sweep(self, axis: Symbol, begin: Value, end: Value, widths: Widths) -> Iterator[None]:
        """A vector loop. Yields once for each copy of its body: from the widest to the tail."""
        size, whole, left = limit(axis), begin, bounds(limit(axis))[1]
        for width in filter(None, (widths.wide, widths.main)):
            start, whole = whole, self.b.max(self.b.min(end, self.size(size) & -width), begin)
            if left >= width:
                left = left % width if isinstance(size, int) else width - 1
                with self.b.loop(whole, start=start, step=width) as i:
                    with self.at(axis, i, Lanes(axis, width)):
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

    # Values

    def begin_row(self) -> None:
        """A vector loop around rows emits their passes once for each of its widths."""
        self._row_written = self._row_readable = False

    def reduce(self, nodes: list[Reduce]) -> None:
        across = self.schedule.reduction_axes[nodes[0]] if self.width(nodes[0]) == 1 else None
        if across and limit(across) != 0 and all(node.is_search for node in nodes):
            emit_searches(self, nodes, across)
        else:
            emit_reductions(self, nodes)
        self._row_readable |= self._row_written and self.kernel.axes[-1] not in self.symbols

    def reduce_within(self, roots: Sequence[Node]) -> None:
        """First, load together the fields that `roots` will need."""
        if (lanes := self.lanes) is not None:
            nodes = k.walk(
                roots, lambda x: x not in self.values and not isinstance(x, Reduce | Loop)
            )
            loads = (x for x in nodes if isinstance(x, Load) and x not in self.values)
            for run in cost.load_runs(loads, lanes.axis):
                if lanes.width >= interleaving.piece_lanes(run[0].dtype.itemsize):
                    firsts = self._addresses(run[0].buffer, run[0].index, lanes)
                    fields = interleaving.load_fields(firsts, len(run))
                    for x, field in zip(run, fields, strict=True):
                        self.values[x] = field.to(abi.register_type(x.dtype))
        super().reduce_within(roots)

    def size(self, x: Size) -> Value:
        return self._integers(self.symbols)(x)

    def _integers(self, symbols: Mapping[Symbol, Value]) -> Integers:
        return Integers(self.b, symbols, self._quotients)

    def value(self, node: Node) -> Value:
        if node not in self.values:
            row = self.schedule.row_buffer
            if row and node is row.node and self._row_readable:
                self.values[node] = self._compute(k.load(row.store.buffer, row.store.offset, {}))
            else:
                for later in self.schedule.prefetches.get(node, ()):
                    # A load waits for memory, and L2 can have more misses in flight than L1.
                    self._prefetch(later, level=2 if isinstance(node, Load) else 1)
                self.values[node] = self._compute(node).splat(self.width(node))
                if row and node is row.node:
                    self.store(row.store._replace(value=node))
                    self._row_written = True
        return self.values[node]

    def factors(self, node: Node) -> list[Value] | None:
        """The operands of a sum's term, if that is a product which nothing else needs rounded."""
        if k.is_real_product(node) and self._users[node] == 1 and node not in self.values:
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
        if convert := CONVERSIONS.get(node.fn):
            return convert(self.value(node.operands[0]), abi.register_type(node.dtype))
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
        return self._integers(symbols)(index)

    def _offsets(self, index: Size, symbols: dict[Symbol, Value], lanes: Lanes) -> list[Value]:
        """One scalar for each lane, as x86 can neither multiply nor divide vectors of i64."""
        numbers = lanes.numbers(self.b)
        scalars = {symbol: value for symbol, value in symbols.items() if value.type.lanes == 1}
        stride = stride_of(index, lanes.axis) if len(scalars) == len(symbols) else None
        if stride is not None:
            first, step = (self._integers(symbols)(x) for x in (index, stride))
            return [first + numbers.lane(n) * step for n in range(lanes.width)]
        offsets = self._across_lanes(index, symbols).splat(lanes.width)
        return [offsets.lane(n) for n in range(lanes.width)]

    def _addresses(self, buffer: Buffer, index: Size, lanes: Lanes) -> list[Value]:
        return [self.pointers[buffer] + x for x in self._offsets(index, self.symbols, lanes)]

    def _offset(self, index: Size, symbols: dict[Symbol, Value]) -> Value:
        innermost = next(reversed(self.symbols), None)
        if innermost is None or (parts := self._split.get((index, innermost))) is None:
            return self._integers(symbols)(index)
        return parts[1] + self._integers(symbols)(parts[0])

    def _load(self, node: Load) -> Value:
        base, symbols, lanes = self.pointers[node.buffer], self._bound(node), self.lanes
        if not lanes or self.width(node) == 1:
            element = base + self._offset(node.index, symbols)
            return element.load(tag=self._alias_tags.get(node.buffer))
        stride = lane_stride(node, lanes.axis)
        if stride == 1:
            return memory.load_dense(base + self._offset(node.index, symbols), lanes)
        if isinstance(stride, int) and memory.can_shuffle(stride) and lanes.live is None:
            first = base + self._offset(node.index, symbols)
            return memory.load_shuffled(first, stride, lanes.width)
        if stride == -1 and memory.has_masks(base):
            return memory.load_reversed_tail(base + self._offset(node.index, symbols), lanes)
        if (
            stride is None
            and lanes.live is None
            and (piece := piece_of(node, lanes.axis, lanes.width))
        ):
            return self._load_piece(node, piece, lanes)
        return memory.gather(base, self._offsets(node.index, symbols, lanes))

    def _load_piece(self, node: Load, piece: Piece, lanes: Lanes) -> Value:
        """One division serves all the lanes, unless a remainder wraps among them."""
        b, base, size = self.b, self.pointers[node.buffer], self._integers(self.symbols)
        first, vector = base + size(node.index), b.array(base.pointee, lanes.width)
        value = b.variable(b.poison(base.pointee.vector(lanes.width)))
        with b.if_(size(piece.holds).ne(0)):
            if piece.stride == 0:
                value.value = first.load().splat(lanes.width)
            elif isinstance(piece.stride, int) and memory.can_shuffle(piece.stride):
                value.value = memory.load_shuffled(first, piece.stride, lanes.width)
            else:
                value.value = memory.gather(
                    first, [size(piece.stride * n) for n in range(lanes.width)]
                )
        with b.else_():
            with b.loop(lanes.width) as n:
                symbols = self.symbols | {lanes.axis: self.symbols[lanes.axis] + n}
                vector[n] = base[self._integers(symbols)(node.index)]
            value.value = vector.load(lanes.width)
        return value.value

    def _prefetch(self, node: Load, level: int) -> None:
        if not (lanes := self.lanes) or lane_stride(node, lanes.axis) != 1:
            return
        if not node.variables <= self.symbols.keys():
            return
        first = self.pointers[node.buffer] + self._offset(node.index, self._bound(node))
        for lane in range(
            0, lanes.width, max(self.level.caches.line_bytes // first.pointee.size, 1)
        ):
            memory.prefetch(first + lane, level)
        if node.lookups:  # A row need not start a line, and nothing else will fetch its end.
            memory.prefetch(first + (lanes.width - 1), level)

    @contextmanager
    def streaming(self) -> Iterator[None]:
        b = self.b
        if not b.module.system.processor.nontemporal_fence or self.schedule.streams == 0:
            yield
            return
        streams = tuning.streams(self.size(self.schedule.streams), self.level.caches)
        is_asked = abi.is_uncached(abi.CONTEXT.at(b.arguments[0].pointing_to(PTR)[0]))
        self.stream_mask = b.select(streams | is_asked, memory.STREAM_ALIGNMENT - 1, -1)
        yield
        self.stream_mask = None
        with b.if_(streams):
            memory.finish_streams(b)

    def store_all(self) -> None:
        self.evaluate(self.kernel.roots)
        lanes, left = self.lanes, dict.fromkeys(self.kernel.stores)
        for run in cost.store_runs(left, lanes.axis) if lanes else ():
            assert lanes
            if self._store_fields(run, lanes):
                left = {store: None for store in left if store not in run}
        for store in left:
            self.store(store)

    def _store_fields(self, run: list[Store], lanes: Lanes) -> bool:
        buffer, offset, _ = run[0]
        base = self.pointers[buffer]
        fields = [self.value(x.value).to(base.pointee).splat(lanes.width) for x in run]
        if (
            stride_of(offset, lanes.axis) == len(run) <= memory.MAX_SHUFFLED_STRIDE
            and lanes.live is None
        ):
            self._store_whole(
                base + self._offset(offset, self.symbols), interleaving.interleaved(fields)
            )
        elif 1 < interleaving.piece_lanes(buffer.dtype.itemsize) <= min(len(run), lanes.width):
            interleaving.store_fields(self._addresses(buffer, offset, lanes), fields)
        else:
            return False
        return True

    def store(self, store: Store, value: Value | None = None) -> None:
        base, lanes = self.pointers[store.buffer], self.lanes
        value = (self.value(store.value) if value is None else value).to(base.pointee)
        if not lanes:
            (base + self.size(store.offset)).store(value, self._alias_tags.get(store.buffer))
        elif stride_of(store.offset, lanes.axis) != 1:
            memory.scatter(base, self._offsets(store.offset, self.symbols, lanes), value)
        elif lanes.live is None:
            first = base + self._offset(store.offset, self.symbols)
            self._store_whole(first, value.splat(lanes.width))
        elif self.stream_mask is None:
            memory.store_row_tail(base + self.size(store.offset), value.splat(lanes.width), lanes)
        else:
            first = base + self.size(store.offset)
            memory.stream_tail(first, value.splat(lanes.width), lanes, self.stream_mask)

    def _store_whole(self, first: Value, value: Value) -> None:
        if self.stream_mask is None or value.type.size * value.type.lanes < memory.STREAM_ALIGNMENT:
            first.store(value)
        else:
            memory.store_streaming(first, value, self.stream_mask)
