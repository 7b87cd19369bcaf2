"""Brings a product's operands to its microkernel: the right as panels, the left as addresses."""

from __future__ import annotations

from functools import partial

from ....ir.expr import symbol
from ...llvm import I64, VOID, Function, Value
from .. import memory
from ..planning.arithmetic import QUAD, Arithmetic
from ..planning.blocks import Rows
from .transposing import transpose

_COLUMN = symbol("panel.column")


def address_rows(b: Function, op: Rows, *arguments: Value) -> None:
    table, _, source, stride, step, spare, spare_stride, rows, depth = arguments
    if op.spare is not op.source:
        is_copied = step.ne(1)
        if op.arithmetic.is_quads:  # The last step would read past the end of a row.
            is_copied |= (depth % QUAD).ne(0)
        with b.if_(is_copied):
            _copied(spare, spare_stride, source, stride, step, rows, depth)
        source, stride = (
            b.select(is_copied, spare, source),
            b.select(is_copied, spare_stride, stride),
        )
    with b.loop(rows) as row:
        table[row] = (source + row * stride).to(I64)


def pack(b: Function, arithmetic: Arithmetic, *arguments: Value) -> None:
    name = f"pack.{arithmetic._replace(left=arithmetic.right, steps=())}"
    b.helper(name, VOID, partial(_pack, arithmetic), *arguments)


def _pack(arithmetic: Arithmetic, b: Function, *arguments: Value) -> None:
    panels, panel_stride, source, stride, step, depth, columns = arguments
    lanes = arithmetic.lanes
    whole, row_bytes = columns // lanes, lanes * source.pointee.size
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
            b.libc("memset", panels + whole * panel_stride, 0, depth * row_bytes)
        with b.loop(columns, step=lanes) as j:
            target = panels + j // lanes * panel_stride, b.const(I64, lanes)
            width = b.min(columns - j, lanes)
            _copied(*target, source + j * step, stride, step, depth, width)
    if source.pointee.kind == "complex":
        with b.loop((columns + lanes - 1) // lanes) as p:
            _add_turned_rows(
                (panels + p * panel_stride).pointing_to(source.pointee.part), depth, 2 * lanes
            )
    if arithmetic.is_quads:
        with b.loop((columns + lanes - 1) // lanes) as p:
            _interleave_rows(panels + p * panel_stride, depth, lanes)


def _interleave_rows(panel: Value, depth: Value, lanes: int) -> None:
    b = panel.b
    with b.loop((depth + QUAD - 1) & -QUAD, start=depth) as row:
        (panel + row * lanes).store(b.const(panel.pointee.vector(lanes), 0))
    with b.loop(depth, step=QUAD) as row:
        first = panel + row * lanes
        order = [n * lanes + column for column in range(lanes) for n in range(QUAD)]
        first.store(first.load(QUAD * lanes).shuffle(order))


def _add_turned_rows(panel: Value, depth: Value, lanes: int) -> None:
    """Follow each row of complex numbers with i times itself. It goes backward, to be in place."""
    b = panel.b
    with b.loop(depth) as n:
        first = (depth - 1 - n) * lanes
        row = (panel + first).load(lanes)
        turned = row.shuffle([i - 1 if i % 2 else lanes + i + 1 for i in range(lanes)], -row)
        (panel + first * 2).store(row)
        (panel + first * 2 + lanes).store(turned)


def _copied(*arguments: Value) -> None:
    element = arguments[0].pointee
    arguments[0].b.helper(f"copy.{element.kind}{element.bits}", VOID, _copy, *arguments)


def _copy(b: Function, *arguments: Value) -> None:
    """Into dense rows."""
    target, target_stride, source, stride, step, rows, columns = arguments
    with b.if_(stride.eq(1)):
        transpose(b, target, target_stride, source, step, columns, rows)
    with b.else_(), b.loop(rows) as i:
        with b.if_(step.eq(1)):
            b.libc(
                "memcpy",
                target + i * target_stride,
                source + i * stride,
                columns * source.pointee.size,
            )
        with b.else_(), b.loop(columns) as j:
            target[i * target_stride + j] = source[i * stride + j * step]
