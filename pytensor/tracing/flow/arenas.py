"""A traced list holds copies of arrays, so a write to one or to its source is refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....ir.expr import Size, product
from ....ir.shapes import Shape
from ....ir.sizes import lt, maximum
from ....ir.slices import span
from ....ir.types import UNSIZED
from ...core import operands
from ...core.array import Array
from ...core.predication import require_all
from ...functions import manipulation, rearranging
from .forms import Group, Items, Weak
from .session import trace

_LISTED = "an op cannot write to an array that is in a list that changes at run time; use a copy"


def type_of(x: Any) -> Items:
    shape = tuple(n if isinstance(n, int) else UNSIZED for n in x.shape)
    return Items(Group(tuple, [Weak(int) for _ in range(1 + x.ndim)]), x.dtype, shape)


def frozen(x: Any) -> Array:
    """From now on, a write to its memory is refused."""
    now = trace()
    alias = now.alias(tensor := now.adopt(operands.tensor(x)))
    family = alias.memory.family
    for memory in alias.memory, family, *now.aliases.doubts.peers.get(family, ()):
        memory.refusal = memory.refusal or _LISTED
    if alias.captured:
        now.pinned.append(alias.captured)
    return tensor


def item(arena: Array, known: Shape, start: Any, *sizes: Any) -> Array:
    shape = _shape(known, [operands.as_size(x) for x in sizes])
    elements = trace().slice(arena, 0, span(operands.as_size(start), 1, product(shape)))
    return frozen(manipulation.reshape(elements, shape).copy())


def stacked(arena: Array, known: Shape, starts: Array, *sizes: Array) -> Array:
    shape = _common_shape(known, starts, sizes)
    places = starts[:, None] + trace().iota(product(shape))
    return manipulation.reshape(trace().gather(arena, [places], 0), (starts._shape[0], *shape))


def concatenated(arena: Array, known: Shape, starts: Array, rows: Array, *sizes: Array) -> Array:
    """Along the first axis."""
    shape = _common_shape(known[1:], starts, sizes)
    width, total = operands.as_number(product(shape)), maximum(trace().read(rows.sum()), 0)
    shifts = rearranging.repeat(starts - (rows.cumsum() - rows) * width, rows)
    firsts = manipulation.reshape(shifts, (total,)) + trace().iota(total) * width
    places = firsts[:, None] + trace().iota(product(shape))
    return manipulation.reshape(trace().gather(arena, [places], 0), (total, *shape))


def _common_shape(known: Shape, starts: Array, sizes: Sequence[Array]) -> Shape:
    text = "need at least one array in the list, as an op's result has a fixed number of axes"
    trace().require(lt(0, starts._shape[0]), ValueError, text)
    for size, column in zip(known, sizes, strict=True):
        if size is UNSIZED:
            require_all(column == column[0], "the arrays in the list differ in shape")
    return _shape(known, [trace().read(column[0]) for column in sizes])


def _shape(known: Shape, sizes: Sequence[Size]) -> Shape:
    return tuple(maximum(n, 0) if m is UNSIZED else m for m, n in zip(known, sizes, strict=True))
