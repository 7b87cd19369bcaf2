"""The tile operations of `Blocks`: GEMM's macrokernel and microkernel, and packing.

A module has one copy of each for each level and dtype. Each takes a pointer and a stride for each
matrix, then its sizes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir.expr import symbol
from ...llvm import I64, U8, VOID, Function, Type, Value
from .. import memory
from ..levels import LEVELS
from ..planning.blocks import PANEL_BYTES, Multiply, Pack
from .transposing import transpose

_UNROLL = 4
_COLUMN = symbol("panel.column")


def call(b: Function, op: Pack | Multiply, arguments: list[Value]) -> None:
    if isinstance(op, Multiply):
        out, (left, stride, step, *spare), (*panels, rows, depth, columns) = (
            arguments[:2],
            arguments[2:7],
            arguments[7:],
        )
        if op.step != 1:
            with b.if_(step.ne(1)):
                _shared(_copy, *spare, left, stride, step, rows, depth)
            left, stride = map(partial(b.select, step.eq(1)), (left, stride), spare)
        real = partial(_as_real, element=left.pointee)
        matrices = map(real, [*out, left, stride, *panels])
        _shared(_multiply, *matrices, rows, real(depth), real(columns))
    else:
        _shared(_pack, *arguments)


def _shared(routine: Callable[..., None], *arguments: Value) -> None:
    element = arguments[0].pointee
    name = f"{routine.__name__.strip('_')}.{element.kind}{element.bits}"
    arguments[0].b.helper(name, VOID, routine, *arguments)


def _as_real(x: Value, element: Type) -> Value:
    """A pointer to elements or a number of them, in terms of their parts if they are complex."""
    if element.kind != "complex":
        return x
    return x.pointing_to(element.part) if x.type.pointee else x * 2


# Multiplying


def _multiply(b: Function, *arguments: Value) -> None:
    """The macrokernel. It keeps a micro-panel in L1 for all the rows, and prefetches the next."""
    out, out_stride, left, left_stride, panels, panel_stride, rows, depth, columns = arguments
    level, lanes = LEVELS[b.cpu], PANEL_BYTES // out.pointee.size
    (tallest, widest), deepest = level.register_tile, level.tiles.depth
    count, tiles = (columns + lanes - 1) // lanes, (rows + tallest - 1) // tallest
    # Tiles of nearly one height, as a low one would wait for its own additions.
    least, taller = rows // tiles, rows % tiles
    pace = b.min((PANEL_BYTES + tiles - 1) // tiles, PANEL_BYTES // 2)
    with b.loop(b.max(depth, 1), step=deepest) as first:
        steps, panel = b.min(depth - first, deepest), b.variable(0)
        for width in sorted({widest, 1}, reverse=True):
            with b.loop(count - (width - 1), start=panel.value, step=width) as p:
                panel.value = p + width
                right = panels + p * panel_stride + first * lanes
                wraps = (panel.value >= count) & (first + deepest < depth)
                ahead = b.select(
                    wraps, panels + (first + deepest) * lanes, right + width * panel_stride
                ).pointing_to(U8)
                with b.loop(tiles) as n:
                    row = n * least + b.min(n, taller)
                    tile = _Microkernel(
                        (left + row * left_stride + first, left_stride),
                        (right, panel_stride),
                        (ahead + n * pace * steps, pace),
                    )
                    for height in range(tallest, 0, -1):
                        with b.if_((least + (n < taller).to(I64)).eq(height)):
                            is_hot = widest == 1 and height >= tallest - 1
                            sums = tile.product(height, width, steps, _UNROLL if is_hot else 1)
                            _accumulate(sums, out + row * out_stride + p * lanes, out_stride, first)


class _Microkernel:
    """Each of its arguments is a pointer and a stride."""

    def __init__(self, *operands: tuple[Value, Value]) -> None:
        self.left, self.right, self.ahead = operands

    def product(self, height: int, width: int, steps: Value, unroll: int) -> list[list[Value]]:
        """`height` rows of `width` panels, summed in registers."""
        b, element = steps.b, self.left[0].pointee
        lanes = PANEL_BYTES // element.size
        rows = [self.left[0] + self.left[1] * n for n in range(height)]
        panels = [self.right[0] + self.right[1] * n for n in range(width)]
        sums = [[b.variable(0, element.vector(lanes)) for _ in panels] for _ in rows]

        def step(i: Value, offset: int) -> None:
            ys = [(panel + i * lanes + offset * lanes).load(lanes) for panel in panels]
            for row, totals in zip(rows, sums, strict=True):
                x = (row + i)[offset]
                for y, total in zip(ys, totals, strict=True):
                    total.value = b.muladd(x, y, total.value)
            if offset % 2 == 0:
                memory.prefetch(self.ahead[0] + self.ahead[1] * (i + offset))

        whole = steps & -unroll
        with b.loop(whole, step=unroll) as i:
            for offset in range(unroll):
                step(i, offset)
        if unroll > 1:
            with b.loop(steps, start=whole) as i:
                step(i, 0)
        return [[total.value for total in totals] for totals in sums]


def _accumulate(sums: list[list[Value]], out: Value, stride: Value, first: Value) -> None:
    b, lanes = out.b, sums[0][0].type.lanes
    places = [
        (out + stride * row + lanes * n, total)
        for row, totals in enumerate(sums)
        for n, total in enumerate(totals)
    ]
    with b.if_(first.eq(0)):
        for place, total in places:
            place.store(total)
    with b.else_():
        for place, total in places:
            place.store(place.load(lanes) + total)


# Packing


def _pack(b: Function, *arguments: Value) -> None:
    panels, panel_stride, source, stride, step, depth, columns = arguments
    lanes = PANEL_BYTES // source.pointee.size
    whole = columns // lanes
    with b.if_(step.eq(1)):
        with b.loop(b.select(whole > 0, depth, 0)) as i:
            row, place = source + i * stride, panels + i * lanes
            with b.loop(whole) as p:
                memory.prefetch(row + p * lanes + 16 * stride)
                (place + p * panel_stride).store((row + p * lanes).load(lanes))
        tail = memory.Lanes(_COLUMN, lanes, columns - whole * lanes)
        with b.if_(whole * lanes < columns), b.loop(depth) as i:
            padded = memory.load_dense(source + whole * lanes + i * stride, tail)
            (panels + whole * panel_stride + i * lanes).store(padded)
    with b.else_():
        # The padding's products are never used, but a stray subnormal would slow the rest.
        with b.if_(whole * lanes < columns):
            b.libc("memset", panels + whole * panel_stride, 0, depth * PANEL_BYTES)
        with b.loop(columns, step=lanes) as j:
            target = panels + j // lanes * panel_stride, b.const(I64, lanes)
            width = b.min(columns - j, lanes)
            _shared(_copy, *target, source + j * step, stride, step, depth, width)
    if source.pointee.kind == "complex":
        with b.loop((columns + lanes - 1) // lanes) as p:
            _add_turned_rows((panels + p * panel_stride).pointing_to(source.pointee.part), depth)


def _add_turned_rows(panel: Value, depth: Value) -> None:
    """Follow each row of complex numbers with i times itself. It goes backward, to be in place."""
    b, lanes = panel.b, PANEL_BYTES // panel.pointee.size
    with b.loop(depth) as n:
        first = (depth - 1 - n) * lanes
        row = (panel + first).load(lanes)
        turned = row.shuffle([i - 1 if i % 2 else lanes + i + 1 for i in range(lanes)], -row)
        (panel + first * 2).store(row)
        (panel + first * 2 + lanes).store(turned)


def _copy(b: Function, *arguments: Value) -> None:
    """Into dense rows, from rows that are not."""
    target, target_stride, source, stride, step, rows, columns = arguments
    with b.if_(stride.eq(1)):
        transpose(b, target, target_stride, source, step, columns, rows)
    with b.else_(), b.loop(rows) as i, b.loop(columns) as j:
        target[i * target_stride + j] = source[i * stride + j * step]
