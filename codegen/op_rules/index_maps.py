"""Index maps: given the element wanted from an op, which element of each operand it needs."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from ...ir import shapes
from ...ir.expr import Size, Symbol, index
from ...ir.graph import Operation, Value
from ...ir.shapes import Shape, dense_strides
from ...ir.sizes import floordiv, maximum, minimum, mod
from ...ir.slices import slides_of
from ..kernel_ir.nodes import Indices, axes_of, loop_variables, offset


class Access(NamedTuple):
    """What one element of an op's result reads."""

    operands: list[Indices]
    #: The axes that it reduces over.
    axes: tuple[Symbol, ...] = ()


class IndexMaps:
    """Hands out the loop variables and lookups of one function."""

    def __init__(self) -> None:
        self._variables: dict[tuple[Size, int], Symbol] = {}
        self._lookups: dict[tuple[Value, Indices, Size], Symbol] = {}
        #: For each lookup, the element of an index tensor that it stands for.
        self.looked_up: dict[Symbol, tuple[Value, Indices]] = {}

    def loops_over(self, shape: Shape, taken: Iterable[Symbol] = ()) -> Indices:
        """An index for each axis: the first free variable of its size, or 0 if its size is 1.

        Two passes over one row thus use the same variable, and share their subexpressions.
        """
        used, indices = set(taken), list[Size]()
        for size in shape:
            candidates = (self._variable(size, n) for n in count())
            indices.append(0 if size == 1 else next(v for v in candidates if v not in used))
            used |= loop_variables(indices[-1])
        return tuple(indices)

    def depends_on(self, indices: Indices) -> frozenset[Symbol]:
        """The loop variables behind `indices`, through any lookups."""
        found: set[Symbol] = set()
        for symbol in loop_variables(*indices):
            through = self.looked_up.get(symbol)
            found |= self.depends_on(through[1]) if through else {symbol}
        return frozenset(found)

    def _variable(self, size: Size, number: int) -> Symbol:
        return self._variables.setdefault((size, number), index(f"i.{len(self._variables)}", size))

    def lookup(self, tensor: Value, at: Indices, size: Size) -> Symbol:
        symbol = self._lookups.setdefault(
            (tensor, at, size), index(f"g.{len(self._lookups)}", size)
        )
        self.looked_up[symbol] = tensor, at
        return symbol


# Each gives, for the element `at` of an op's result, which element of each operand it needs.


def identity(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    return Access([at if x.type.shape else () for x in op.operands])


def sliced(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    axis = op["axis"]
    return Access([(*at[:axis], op["start"] + at[axis] * op["step"], *at[axis + 1 :])])


def permuted(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    return Access([tuple(at[op["axes"].index(axis)] for axis in range(len(at)))])


def expanded(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    source = op.operands[0].type.shape
    pairs = zip(source, at[len(at) - len(source) :], strict=True)
    return Access([tuple(0 if shapes.stretches(size) else i for size, i in pairs)])


def reshaped(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    """Axes that the reshape leaves alone keep their index. The others go through a flat offset."""
    shape, source = op["shape"], op.operands[0].type.shape
    new = [axis for axis, size in enumerate(shape) if size != 1]
    old = [axis for axis, size in enumerate(source) if size != 1]
    indices: list[Size] = [0] * len(source)
    for end in (0, -1):
        while new and old and shape[new[end]] == source[old[end]]:
            indices[old.pop(end)] = at[new.pop(end)]
    flat = offset(tuple(at[a] for a in new), dense_strides(tuple(shape[a] for a in new)))
    for axis in reversed(old[1:]):
        flat, indices[axis] = floordiv(flat, source[axis]), mod(flat, source[axis])
    if old:
        indices[old[0]] = flat
    return Access([tuple(indices)])


def gathered(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    source, *tensors = op.operands
    first, end = op["axis"], op["axis"] + tensors[0].type.rank
    picked = at[first:end]
    sized = zip(tensors, source.type.shape[first:], strict=False)
    lookups = [maps.lookup(tensor, picked, size) for tensor, size in sized]
    return Access([(*at[:first], *lookups, *at[end:]), *[picked] * len(tensors)])


def windowed(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    """A tap in the padding takes the nearest element, which the fill then replaces."""
    source = op.operands[0].type.shape
    indices = list(at[: len(source)])
    for slide, tap in zip(slides_of(op.attributes), at[len(source) :], strict=True):
        i = slide.position(at[slide.axis], tap)
        indices[slide.axis] = (
            maximum(minimum(i, source[slide.axis] - 1), 0) if slide.is_padded else i
        )
    return Access([tuple(indices), ()][: len(op.operands)])


def reduced(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    source = op.operands[0].type.shape
    inner = maps.loops_over(tuple(source[a] for a in op["axes"]), maps.depends_on(at))
    kept, dropped = iter(at), iter(inner)
    merged = (next(dropped if a in op["axes"] else kept) for a in range(len(source)))
    return Access([tuple(merged)], axes_of(inner))


def multiplied(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    (k,) = maps.loops_over(op.operands[0].type.shape[-1:], maps.depends_on(at))
    return Access([(*at[:-1], k), (*at[:-2], k, at[-1])], axes_of((k,)))


def contracted(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    summed = sorted(x for x in zip(op["left"], op.operands[0].type.shape, strict=True) if x[0] < 0)
    inner = maps.loops_over(tuple(size for _, size in summed), maps.depends_on(at))
    by_label = (*at, *inner)
    return Access(
        [tuple(by_label[n] for n in op[key]) for key in ("left", "right")], axes_of(inner)
    )
