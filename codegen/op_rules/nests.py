"""The kernels of the ops that have loops of their own."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.expr import MAX_SIZE, Symbol, index, symbol
from ...ir.graph import Operation
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Count, Fill, Kernel, Scan, Scatter, Store
from ..kernel_ir.nodes import Indices, axes_of, offset
from ..kernel_ir.plan import Launch, Step, Total
from .kinds import Element, Scope, Site


def same_point(op: Operation, at: Indices) -> list[Element]:
    return [(op.operands[0], at)]


def scan(op: Operation, site: Site, scope: Scope) -> Iterator[Step]:
    (target,), axis, dtype = site.targets, site.at[op["axis"]], op.result.type.dtype
    stores = (Store(target.buffer, target.offset(site.at), scope.node(op.operands[0], site.at)),)
    if not isinstance(axis, Symbol):  # It has one element.
        yield Launch(Kernel(site.axes, stores))
        return
    # Unlike 0.0, -0.0 leaves every first element as it is.
    zero = complex(-0.0, -0.0) if dtype.kind == "c" else -0.0
    initial = k.const(dtype, zero if op["fn"] == "sum" else 1)
    yield Launch(Kernel(site.axes, stores, Scan(op["fn"], axis, initial)))


def selection(op: Operation, site: Site, scope: Scope) -> Iterator[Step]:
    """Count, then fill: the buffers are allocated between the two."""
    position = index(f"position.{site.number}", op["symbol"])
    predicate = scope.node(op.operands[0], site.at)
    yield Launch(Kernel(site.axes, (), Count(predicate, position)))
    yield Total(op["symbol"], position)
    stores = (
        Store(target.buffer, position, k.index_value(i, {}))
        for target, i in zip(site.targets, site.at, strict=True)
    )
    yield Launch(Kernel(site.axes, tuple(stores), Fill(predicate, position)))


def scatter_needs(op: Operation, at: Indices) -> list[Element]:
    _, values, *indices = op.operands
    return [(values, at), *((x, at[op["axis"] :][: x.type.rank]) for x in indices)]


def scatter(op: Operation, site: Site, scope: Scope) -> Iterator[Step]:
    x, values, *indices = op.operands
    (target,), axis, at = site.targets, op["axis"], site.at
    end, indexed = axis + indices[0].type.rank, slice(axis, axis + len(indices))
    sized = zip(indices, x.type.shape[indexed], strict=True)
    lookups = tuple(scope.maps.lookup(i, at[axis:end], size) for i, size in sized)
    position = symbol(f"position.{site.number}", -MAX_SIZE, MAX_SIZE, limit=MAX_SIZE)
    here = position + target.offset((*at[:axis], *[0] * len(indices), *at[end:]))
    value = scope.node(values, at)
    if op["fn"] == "add":
        value = k.apply("add", k.load(target.buffer, here, {}), value)
    place = k.index_value(offset(lookups, target.strides[indexed]), scope.lookups(lookups))
    kind = Scatter(position, place, len(axes_of(at[:axis])), len(axes_of(at[:end])))
    yield Launch(Kernel(site.axes, (Store(target.buffer, here, value),), kind))
