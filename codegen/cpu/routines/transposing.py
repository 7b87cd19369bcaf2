"""Transposes a tile that the cache holds. A module has one copy for each level and dtype."""

from __future__ import annotations

from ...llvm import VOID, Function, Value
from ..interleaving import load_fields, piece_lanes
from ..levels import LEVELS


def transpose(b: Function, *arguments: Value) -> None:
    """Takes a pointer and a stride for the target and the source, and then the source's sizes."""
    element = arguments[0].pointee
    b.helper(f"transpose.{element.kind}{element.bits}", VOID, _transpose, *arguments)


def _transpose(b: Function, *arguments: Value) -> None:
    """Most goes through registers, and what is left at the edges element by element."""
    target, target_stride, source, stride, rows, columns = arguments
    side = piece_lanes(source.pointee.size)
    height = max(min(LEVELS[b.cpu].vector_bits // 8 // source.pointee.size, 8), side)
    whole_rows, whole_columns = rows & -height if side > 1 else rows.like(0), columns & -side
    if side > 1:
        with b.loop(whole_rows, step=height) as i:
            firsts = [source + (i + n) * stride for n in range(height)]
            with b.loop(whole_columns, step=side) as j:
                for n, column in enumerate(load_fields([first + j for first in firsts], side)):
                    (target + (j + n) * target_stride + i).store(column)
    with b.loop(rows) as i:
        with b.loop(columns, start=b.select(i < whole_rows, whole_columns, 0)) as j:
            target[j * target_stride + i] = source[i * stride + j]
