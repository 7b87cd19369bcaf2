"""Decides which loops go in bands, and how wide those are.

Bands pay where each step walks down a column, as they then read whole rows; and where each runs a
recurrence along a row, as the lanes then hide its latency.

A check under a varying branch may fail where no step would have reached it. So if there is one, no
check raises: it only marks the band, whose steps then run again one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ....ir.dtypes import BOOL
from ....ir.expr import Size, bounds, index, loop_counter, symbol
from ....ir.sizes import all_of, ceildiv, le, maximum, minimum, select, stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Loop, Node
from ...kernel_ir.plan import (
    Branch,
    Conditional,
    Independent,
    InOrder,
    Launch,
    Let,
    Plan,
    Repeat,
    Step,
    branch,
    flattened,
    with_scratch,
)
from ..effects import Obstacle
from ..proving import Site, with_inner_loops, with_loops
from . import rows
from .tidying import with_memory
from .uniformity import Uniformity
from .widening import Band

#: The fewest columns that are worth lanes, and the most in a band, whose states should stay cached.
_NARROWEST, _WIDEST = 8, 1024
#: A band's columns are a multiple of this, so that only the last has a masked tail.
_UNIT = 32
_ROWS_IN_BAND = 16
#: The bands that threads should have to share. Memory is fastest in long runs, so they are few.
_BANDS = 8


class _Layout(NamedTuple):
    #: The condition that bands pay, and their width if they do.
    pays: Size
    width: Size
    #: The temporaries that get lanes even if they are uniform.
    varying: Collection[Buffer] = ()
    finish: Callable[[list[Step]], list[Step]] = list


def vectorise_outer_loops(plan: Plan) -> Plan:
    return with_loops(plan, _outermost_possible)


def _outermost_possible(loop: Repeat, site: Site) -> list[Step]:
    layout = _layout(loop, site) if isinstance(loop.order, Independent) else None
    if layout and layout.pays != 0:
        with suppress(Obstacle):
            return _in_bands(loop, site, layout)
    return [with_inner_loops(loop, site, _outermost_possible)]


def _layout(loop: Repeat, site: Site) -> _Layout | None:
    """If the loop around it has steps enough for the threads, it need not be cut for them."""
    count = maximum(loop.span[1] - loop.span[0], 0)
    outer = [x.span[1] for x in site.around[-1:] if isinstance(x.order, Independent)]
    is_shared = le(_BANDS, outer[0]) if outer else 0
    if _goes_down_columns(loop):
        width = select(is_shared, count, _UNIT * ceildiv(count, _UNIT * _BANDS))
        return _Layout(le(_NARROWEST, count), minimum(width, _WIDEST))
    if rows.goes_along_rows(loop):
        are_many = le(_ROWS_IN_BAND * select(is_shared, 1, _BANDS), count)
        pays = all_of(are_many, rows.are_long(loop))
        return _Layout(pays, _ROWS_IN_BAND, rows.scalars_of(loop), rows.with_recurrences)
    return None


def _goes_down_columns(loop: Repeat) -> bool:
    """Whether a step has loops of its own, and the next one touches the neighbouring elements."""
    kernels = [x.kernel for x in flattened(loop.body) if isinstance(x, Launch)]
    strides = {stride_of(offset, loop.counter) for x in kernels for _, offset in x.places()}
    has_loops = not loop.is_innermost or any(any(x.variables()) for x in kernels)
    return has_loops and strides - {0} == {1}


def _in_bands(loop: Repeat, site: Site, layout: _Layout) -> list[Step]:
    """Where they do not pay, each has one step."""
    counter, (start, stop) = loop.counter, loop.span
    most = max(bounds(layout.width)[1], 1)
    width, lanes = (symbol(f"{counter}.{x}", 1, most) for x in ("width", "lanes"))
    number = loop_counter(f"{counter}.band", ceildiv(maximum(stop - start, 0), width))
    first = start + number * width
    part = replace(loop, part=(first, first + lanes), order=InOrder("it is one band of a prange"))
    band = Band(
        part, site, index(f"{counter}.lane", lanes), width, Uniformity(part, layout.varying)
    )
    body = [Let(lanes, minimum(width, stop - first)), *_steps(band, layout)]
    bands = Repeat(body, number, loop.shared, (), Independent(), loop.location)
    return [Let(width, select(layout.pays, layout.width, 1)), bands]


def _steps(band: Band, layout: _Layout) -> list[Step]:
    loop, body, failed = band.loop, layout.finish(band.body()), band.wide(band.failed.buffer)
    if not band.speculates:
        return branch(layout.pays, with_memory(body, loop.shared, None), [loop])
    _check_restartable(loop)
    again = k.dense_buffer("again", "temporary", BOOL, ())
    clear, mark = (
        band.widened(_storing(band.failed.buffer, k.const(BOOL, x))) for x in (False, True)
    )
    test = Launch(_storing(again, k.reduce("max", [band.lane], k.load(failed, band.lane, {}))))
    give_up = Launch(_storing(again, k.const(BOOL, True)))
    fast = with_memory([clear, Branch(1, body, []), test], (again, *loop.shared), mark)
    slow = Conditional(again, [loop], [], loop.shared)
    return with_scratch([again], [*branch(layout.pays, fast, [give_up]), slow])


def _storing(flag: Buffer, value: Node) -> Kernel:
    return Kernel((), (Store(flag, 0, value),))


def _check_restartable(loop: Repeat) -> None:
    steps = list(flattened(loop.body))
    kernels = [x.kernel for x in steps if isinstance(x, Launch)]
    written = {x.buffer for x in loop.writes()}
    if any(x.buffer in written for kernel in kernels for x in kernel.loads()):
        raise Obstacle("a check in it depends on what it writes")
    if any(isinstance(x, Repeat) and isinstance(x.control, Buffer) for x in steps) or any(
        isinstance(x, Loop) and x.stops for kernel in kernels for x in k.walk(kernel.roots)
    ):
        raise Obstacle("a while loop in it might not end after a failed check")
