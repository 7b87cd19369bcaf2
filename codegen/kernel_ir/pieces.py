"""Indices that divide, as those of reshapes, rolls and repeats do, are affine piece by piece."""

from __future__ import annotations

from typing import NamedTuple

from ...ir.expr import Call, Size, Symbol, bounds, product, symbols_of, terms, total
from ...ir.sizes import all_of, le, lt, mod
from .nodes import Load


class Piece(NamedTuple):
    #: From one element to the next.
    stride: Size
    #: The condition that the steps stay within the piece.
    holds: Size


def piece_of(load: Load, axis: Symbol, lanes: int) -> Piece | None:
    return None if load.lookups else _piece(load.index, axis, lanes - 1)


def _piece(index: Size, axis: Symbol, steps: int) -> Piece | None:
    """How `index` goes on for `steps` more along `axis`, until some remainder in it wraps."""
    strides, conditions = list[Size](), list[Size]()
    for monomial, factor in terms(index).items():
        moving = [atom for atom in monomial if axis in atom.symbols]
        if not moving:
            continue
        if len(moving) > 1 or not (piece := _of_atom(moving[0], axis, steps)):
            return None
        strides.append(factor * piece.stride * product(x for x in monomial if x not in moving))
        conditions.append(piece.holds)
    return Piece(total(strides), all_of(*conditions))


def _of_atom(atom: Size, axis: Symbol, steps: int) -> Piece | None:
    if not isinstance(atom, Call):
        return Piece(1, 1)
    if atom.function not in ("floordiv", "mod"):
        return None
    dividend, divisor = atom.arguments
    inner = _piece(dividend, axis, steps)
    if not inner or axis in symbols_of(divisor) or bounds(divisor)[0] < 0:
        return None
    last = mod(dividend, divisor) + inner.stride * steps
    holds = 1 if inner.stride == 0 else all_of(le(0, last), lt(last, divisor))
    return Piece(inner.stride if atom.function == "mod" else 0, all_of(inner.holds, holds))
