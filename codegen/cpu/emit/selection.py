"""The two halves of `nonzero` and of mask selection: count in each task, then fill in order."""

from __future__ import annotations

from ....ir.sizes import stride_of
from ...kernel_ir.kernel import Selection
from ...kernel_ir.nodes import Index, Node
from ...llvm import I32, I64, U8, Value
from ...scalar.integers import Integers
from ..planning.schedule import FILL_LANES
from .emitter import Emitter

#: Both halves cut their rows into the same units, whatever their vector widths.
SELECTION_UNIT = 64
#: For each mask of 8 lanes, the numbers of its set lanes, padded with zeros.
_SET_LANES = b"".join(
    bytes(lane for lane in range(FILL_LANES) if mask >> lane & 1).ljust(FILL_LANES, b"\0")
    for mask in range(1 << FILL_LANES)
)


def _selected(e: Emitter, selection: Selection) -> tuple[Value, Value]:
    """The selected lanes of this step as bits, and how many they are."""
    (mask,) = e.evaluate([selection.predicate])
    bits = (mask & e.lanes.mask(e.b) if e.lanes else mask).lane_bits().to(I64)
    return bits, e.b.intrinsic("ctpop", bits)


class Tally:
    def __init__(self, e: Emitter, selection: Selection) -> None:
        self.e, self.selection, self.total = e, selection, e.b.variable(0)

    def step(self) -> None:
        self.total.value += _selected(self.e, self.selection)[1]


class Filler:
    """Writes positions `begin` to `end`, and no others even if the input has changed meanwhile."""

    def __init__(self, e: Emitter, selection: Selection, begin: Value, end: Value) -> None:
        self.e, self.selection, self.next, self.end = e, selection, e.b.variable(begin), end

    def step(self) -> None:
        e, b, at = self.e, self.e.b, self.next.value
        position, stores = self.selection.position, e.schedule.kernel.stores
        bits, count = _selected(e, self.selection)
        order = (b.address(b.module.constant(_SET_LANES), U8) + bits * FILL_LANES).load(FILL_LANES)
        pointers = [e.pointers[store.buffer] for store in stores]
        packed = [self._packed(s.value, p, order) for s, p in zip(stores, pointers, strict=True)]

        def write(at: Value, values: list[Value]) -> None:
            offset = Integers(b, e.symbols | {position: at})
            for store, pointer, value in zip(stores, pointers, values, strict=True):
                (pointer + offset(store.offset)).store(value)

        dense = all(stride_of(store.offset, position) == 1 for store in stores)
        with b.if_((at + FILL_LANES > self.end) | (not dense), rare=dense):
            kept = b.min(count, self.end - at)
            with b.loop(kept) as lane:
                write(at + lane, [value.lane(lane) for value in packed])
            self.next.value = at + kept
        with b.else_():
            write(at, packed)  # The lanes beyond `count` are overwritten by the next steps.
            self.next.value = at + count

    def _packed(self, node: Node, target: Value, order: Value) -> Value:
        """The value of `node` with its selected lanes first."""
        e, b = self.e, self.e.b
        if not e.lanes or e.width(node) == 1:
            return e.value(node).to(target.pointee).splat(FILL_LANES)
        if isinstance(node, Index) and node.index is e.lanes.axis:
            return e.symbols[e.lanes.axis] + order.to(I64)
        value = e.value(node).to(target.pointee)
        if value.type.bits == 32 and e.level.vector_bits >= 256:
            words = I32.vector(FILL_LANES)
            moved = b.extern(
                "llvm.x86.avx2.permd", words, [words] * 2, value.bitcast(words), order.to(I32)
            )
            return moved.bitcast(value.type)
        moved = value
        for lane in range(FILL_LANES):
            moved = moved.with_lane(lane, value.lane(order.lane(lane)))
        return moved
