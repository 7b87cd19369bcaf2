"""The plainer shapes that a kernel can take on the GPU.

Each template writes the kernel, and gives its number of blocks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ...ir.expr import Size, Symbol, product
from ...ir.scalar import REDUCTIONS
from ...ir.sizes import ceildiv, maximum
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import longest, point_count, row_depth
from ..kernel_ir.kernel import Scan
from ..kernel_ir.nodes import Loop, limit
from . import geometry
from .emitter import Emitter, ThreadGroup
from .geometry import BLOCK
from .recurrences import emit_loop
from .reductions import shared_axis
from .writer import literal


def points(e: Emitter) -> Size:
    """A thread for each vector of results."""
    axes, loops = e.kernel.axes, k.reductions(k.walk(e.kernel.roots))
    # Where threads loop, vectors that widen none of their loads would only make them fewer.
    has_vectors = axes and (not loops or geometry.adjacent_loads(loops, axes[-1]))
    width = geometry.store_width(e.kernel, axes[-1]) if has_vectors else 1
    with thread_at_point(e, axes, width) as blocks:
        e.store_all()
    return blocks


def recurrence(e: Emitter, loop: Loop) -> Size:
    """A thread for each point."""
    with thread_at_point(e, e.kernel.axes, 1) as blocks:
        emit_loop(e, loop, at_steps := e.kernel.stores_at_steps())
        finals = [store for store in e.kernel.stores if store not in at_steps]
        e.evaluate([store.value for store in finals])
        for store in finals:
            e.store(store)
    return blocks


@contextmanager
def thread_at_point(e: Emitter, axes: Sequence[Symbol], width: int) -> Iterator[Size]:
    count = point_count(axes, width)
    point = e.w.let("point", f"block() * {BLOCK} + thread()")
    with e.w.suite(f"if {point} < {e.parameter(count, 'points')}"), e.at_point(point, axes, width):
        yield ceildiv(count, BLOCK)


def rows(e: Emitter) -> Size:
    """A group of threads for each row. They share its reductions, and then its results."""
    kernel, depth = e.kernel, row_depth(e.kernel)
    outer, inner = kernel.axes[:depth], kernel.axes[depth:]
    passes = [shared_axis(r) for r in k.reductions(k.outside_reductions(kernel.roots))]
    passes += [(axis, geometry.store_width(kernel, axis)) for axis in inner[-1:]]
    with _group_at_row(e, outer, passes) as (group, active, blocks), ExitStack() as nest:
        for n, axis in enumerate(inner):
            e.hoist(kernel.roots, inner[n:])
            if axis is not inner[-1]:
                nest.enter_context(
                    e.at(axis, nest.enter_context(e.w.loop("i", e.index(limit(axis)))))
                )
        if inner:
            axis, width = passes[-1]
            start, step = (f"{name} * {width}" for name in (group.member, group.width))
            with e.alone(), e.w.suite(f"if {active}"):
                with (
                    e.w.loop("i", e.index(limit(axis)), start, step) as i,
                    e.vector_at(axis, i, width),
                ):
                    e.store_all()
        else:
            e.reduce_within(kernel.roots)
            with e.w.suite(f"if {active} and {group.member} == 0"):
                e.store_all()
    return blocks


@contextmanager
def _group_at_row(
    e: Emitter, axes: Sequence[Symbol], passes: Sequence[tuple[Symbol, int]]
) -> Iterator[tuple[ThreadGroup, str, Size]]:
    """Groups past the last row repeat it, to stay in step with their block, but are not active."""
    vectors = maximum(*(ceildiv(longest(limit(axis)), width) for axis, width in passes))
    count = product(map(limit, axes))
    threads = geometry.group_width(vectors, count)
    width, last = e.parameter(threads, "width"), e.parameter(count - 1, "last")
    row = e.w.let(
        "row",
        f"block() * {e.parameter(ceildiv(BLOCK, threads), 'rows')} + quotient(thread(), {width})",
    )
    active = e.w.let("active", f"{row} <= {last}")
    e.group = ThreadGroup(width, e.w.let("member", f"thread() & ({width} - 1)"))
    with e.at_point(e.w.let("row", f"minimum({row}, {last})"), axes):
        yield e.group, active, ceildiv(count * threads, BLOCK)


def column_scan(e: Emitter, scan: Scan) -> Size:
    """Each thread walks down a vector of columns."""
    (store,), others = e.kernel.stores, [axis for axis in e.kernel.axes if axis is not scan.axis]
    width = geometry.store_width(e.kernel, others[-1])
    with thread_at_point(e, others, width) as blocks:
        initial = e.value(scan.initial)
        spread = width > 1 and e.width(scan.initial) == 1
        running = e.w.let("running", f"repeat({initial}, {width})" if spread else initial)
        with e.w.loop("k", e.index(limit(scan.axis))) as i, e.at(scan.axis, i):
            x = e.value(store.value)
            new = f"{REDUCTIONS[scan.fn].combine}({running}, {x})"
            new = f"where({i} == 0, {x}, {new})" if scan.copies_first else new
            e.w.line(f"{running} = {new}")
            e.store(store, running)
    return blocks


def row_scan(e: Emitter, scan: Scan) -> Size:
    """A group scans a vector for each of its threads at a time, and carries the total on."""
    (store,), axis, reduction = e.kernel.stores, scan.axis, REDUCTIONS[scan.fn]
    width, combine, dtype = (
        geometry.store_width(e.kernel, axis),
        reduction.combine,
        store.value.dtype,
    )
    with _group_at_row(e, e.kernel.axes[:-1], [(axis, width)]) as (group, active, blocks):
        carried, size = (
            e.w.let("carried", e.value(scan.initial)),
            e.w.let("size", e.index(limit(axis))),
        )
        stop = e.parameter(longest(limit(axis)))
        with e.w.loop("start", stop, step=f"{group.width} * {width}") as start:
            mine = e.w.let("k", f"{start} + {group.member} * {width}")
            wanted = e.w.let("wanted", f"{active} and {mine} < {size}")
            with e.vector_at(axis, e.w.let("k", f"{mine} if {wanted} else 0"), width):
                live = f"bitwise_and({wanted}, live({e.lanes.name}))" if e.lanes else wanted
                identity = literal(dtype, reduction.identity(dtype))
                x = e.w.let("x", f"where({live}, {e.value(store.value)}, {identity})")
                own, total = e.w.name("own"), e.w.name("total")
                if scan.is_ordered:
                    arguments = f"{carried}, {x}, {size} - {start}, {group.width}, {start} == 0"
                    e.w.line(f"{own}, {total} = running_products({arguments})")
                else:
                    e.w.line(f"{own}, {total} = scan_{combine}({x}, {group.width})")
                    own = f"{combine}({carried}, {combine}({own}, {x}))"
                    total = f"{combine}({carried}, {total})"
                with e.w.suite(f"if {wanted}"):
                    e.store(store, own)
                e.w.line(f"{carried} = {total}")
    return blocks
