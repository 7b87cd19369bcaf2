"""Chooses how each scatter deals with indices that repeat."""

from __future__ import annotations

from dataclasses import replace

from ....ir.dtypes import BOOL, F32, F64, I64
from ....ir.expr import Size, index, product, total
from ....ir.shapes import dense_strides
from ....ir.sizes import lt
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Scatter, Store
from ...kernel_ir.nodes import Const, Index, Node, dense_buffer, limit, offset
from ...kernel_ir.plan import Launch, Plan, Step, branch, with_scratch
from .. import scatters
from ..launches import GridLaunch
from ..sorting import sort_rows
from .rewriting import with_unscheduled

#: One thread goes through this many indices sooner than several launches sort them.
_FEW_INDICES = 64
#: An atomic addition of f32 flushes subnormals to 0. Beside a term this big, that changes no sum.
_LEAST_ATOMIC_TERM = 2.0**-64


def plan_scatters(plan: Plan) -> Plan:
    return with_unscheduled(plan, _planned)


def _planned(kernel: Kernel) -> list[Step]:
    if not isinstance(scatter := kernel.kind, Scatter):
        return [Launch(kernel)]
    term = scatters.term_of(kernel, scatter)
    if term and _has_free_order(term):
        return [GridLaunch.of(kernel, scatters.atomic_scatter, scatter, term)]
    count = product(map(limit, kernel.axes[scatter.first : scatter.end]))
    if (are_many := lt(_FEW_INDICES, count)) == 0:
        return [Launch(kernel)]
    return branch(are_many, _by_sorting(kernel, scatter, term), [Launch(kernel)])


def _has_free_order(term: Node) -> bool:
    """Whether every order of atomic additions gives the same bits: integers, or equal floats."""
    if term.dtype in (F32, F64):
        return isinstance(term, Const) and abs(term.value) >= _LEAST_ATOMIC_TERM
    return term.dtype.kind in "iu" and term.dtype.itemsize >= 4


def _by_sorting(kernel: Kernel, scatter: Scatter, term: Node | None) -> list[Step]:
    """A stable sort brings equal indices together in their order, so all others go in parallel."""
    axes = kernel.axes[scatter.first : scatter.end]
    count = product(shape := (*map(limit, axes),))
    names = "unsorted", "keys", "order", "places"
    buffers = [dense_buffer(name, "temporary", I64, (count,)) for name in names]
    unsorted, keys, order, places = buffers
    here, (key, passes) = offset(axes, dense_strides(shape)), _key(scatter.place)
    rank, found = index("rank", count), index("found", count)
    in_order = k.load(unsorted, found, {found: k.load(order, rank, {})})
    steps: list[Step] = [
        Launch(Kernel(axes, (Store(unsorted, here, scatter.place), Store(keys, here, key)))),
        *sort_rows(keys, order, passes),
        Launch(Kernel((rank,), (Store(places, rank, in_order),))),
    ]
    terms = None
    if term and term.dtype != BOOL and scatter.end == len(kernel.axes):
        # Few threads may have all the adding to do, so all of them first fetch the terms.
        terms = dense_buffer("terms", "temporary", term.dtype, (*map(limit, kernel.axes),))
        fetching = GridLaunch.of(kernel, scatters.sorted_terms, scatter, term, order, terms)
        stores = (Store(terms, offset(kernel.axes, terms.strides), term),)
        steps.append(replace(fetching, kernel=Kernel(kernel.axes, stores)))
        buffers.append(terms)
    by_place = scatters.Sorted(order, places)
    steps.append(GridLaunch.of(kernel, scatters.sorted_scatter, scatter, by_place, terms))
    return with_scratch(buffers, steps)


def _key(place: Node) -> tuple[Node, Size | None]:
    """A number that is equal where `place` is, and if that is known, the bytes that it needs."""
    if not isinstance(place, Index) or k.loop_variables(place.index) != set(place.lookups):
        return place, None
    shape = (*map(limit, place.lookups),)
    lookups = dict(zip(place.lookups, place.operands, strict=True))
    key = k.index_value(offset(place.lookups, dense_strides(shape)), lookups)
    return key, 1 + total(lt(1 << 8 * n, product(shape)) for n in range(1, I64.itemsize))
