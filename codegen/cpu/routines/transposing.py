"""Transposes between a tensor and a tile that the cache holds.

It loads pieces of 16 bytes and stores vectors. The tensor's rows go in order, a few at a time.
"""

from __future__ import annotations

from functools import partial

from ...llvm import VOID, Function, Value
from ..interleaving import joined, transposed
from ..levels import LEVELS

_PIECE_BYTES = 16
#: Rows a power of two apart share a set of L1, which has this many ways.
_WAYS = 8


def transpose(b: Function, *arguments: Value, from_tile: bool = False) -> None:
    """Takes a pointer and a stride for the target and the source, and then the source's sizes."""
    element = arguments[0].pointee
    name = f"transpose_{'from' if from_tile else 'to'}_tile.{element.kind}{element.bits}"
    b.helper(name, VOID, partial(_transpose, from_tile), *arguments)


def _transpose(from_tile: bool, b: Function, *arguments: Value) -> None:
    """At the edges, the last vectors overlap those before them."""
    target, target_stride, source, stride, rows, columns = arguments
    side = _PIECE_BYTES // source.pointee.size
    lanes = LEVELS[b.cpu].vector_bits // source.pointee.bits
    tallest = lanes if from_tile or side >= _WAYS else min(lanes, _WAYS)
    order = slice(None, None, -1 if from_tile else 1)
    for height in sorted({tallest, side}, reverse=True) if side > 1 else ():
        with b.if_((rows >= height) & (columns >= side)):
            (outer, outer_step), (inner, inner_step) = [(rows, height), (columns, side)][order]
            with b.loop(outer, step=outer_step) as m, b.loop(inner, step=inner_step) as n:
                i, j = [b.min(m, outer - outer_step), b.min(n, inner - inner_step)][order]
                corner = target + (j * target_stride + i)
                for each, column in enumerate(_columns(source + (i * stride + j), stride, height)):
                    (corner + target_stride * each).store(column)
            b.return_()
    with b.loop(rows) as i, b.loop(columns) as j:
        target[j * target_stride + i] = source[i * stride + j]


def _columns(corner: Value, stride: Value, height: int) -> list[Value]:
    side = _PIECE_BYTES // corner.pointee.size
    pieces = [(corner + stride * n).load(side) for n in range(height)]
    return transposed([joined(pieces[n::side]) for n in range(side)])
