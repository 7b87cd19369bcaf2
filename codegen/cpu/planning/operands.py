"""Where the operands of a product lie, if its routines can read them in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ....ir.expr import Size, Symbol, product, symbols_of
from ....ir.sizes import mod, stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir.nodes import Apply, Const, Index, Load, Node, limit
from .arithmetic import QUAD, Arithmetic
from .blocks import Matrix


class Strided(NamedTuple):
    matrix: Matrix
    #: The distance between neighbours in a row.
    step: Size


class Scattered(NamedTuple):
    """Each row is a dense run of elements for each point of `taps`, or zeros unless `inside`."""

    load: Load
    inside: Size
    taps: tuple[Symbol, ...]
    run: Size


def as_strided(x: Node, rows: Sequence[Symbol], columns: Sequence[Symbol]) -> Strided | None:
    """Only if its rows or its columns are likely to be dense."""
    if not isinstance(x, Load) or x.lookups:
        return None
    stride, step = _stride(x.index, rows), _stride(x.index, columns)
    if stride is None or step is None:
        return None
    is_likely = 1 in (stride, step) or (isinstance(stride, Symbol) and isinstance(step, Symbol))
    return Strided(Matrix(x.buffer, x.index, stride), step) if is_likely else None


def as_scattered(x: Node, depth: tuple[Symbol, ...], arithmetic: Arithmetic) -> Scattered | None:
    inside: Size = 1
    match x:
        case Apply(
            fn="where",
            operands=(
                Apply(fn="cast", operands=(Index(lookups=()) as test,)),
                load,
                Const() as fill,
            ),
        ) if fill is k.const(x.dtype, 0):
            x, inside = load, test.index
    if not isinstance(x, Load) or x.lookups:
        return None
    # With several axes to sum, even runs of one element are better than a copy of the windows.
    for count in range(len(depth) + (len(depth) > 1)):
        along = depth[count:]
        if not along or (_stride(x.index, along) == 1 and symbols_of(inside).isdisjoint(along)):
            run = product(map(limit, along))
            is_whole = not arithmetic.is_quads or mod(run, QUAD) == 0
            return Scattered(x, inside, depth[:count], run) if is_whole else None
    return None


def _stride(index: Size, axes: Sequence[Symbol]) -> Size | None:
    """That of the last, if `index` walks them all as one axis."""
    last = stride_of(index, axes[-1])
    if last is None or k.loop_variables(last):
        return None
    expected = (last * product(map(limit, axes[n + 1 :])) for n in range(len(axes)))
    return (
        last if all(stride_of(index, a) == x for a, x in zip(axes, expected, strict=True)) else None
    )
