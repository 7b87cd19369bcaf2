"""The templates for a scatter, whose indices may repeat."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ...ir.expr import Size, Symbol, index, product
from ...ir.sizes import ceildiv, minimum
from ..kernel_ir.kernel import Kernel, Scatter
from ..kernel_ir.nodes import Buffer, Node, limit
from .device_scatters import BINS
from .emitter import Emitter
from .geometry import BLOCK
from .templates import thread_at_point
from .tiles import shared

#: Each block adds all its bins to the target, so it should have many more points than that.
_MOST_BLOCKS, _POINTS_IN_THREAD = 1024, 4


class Sorted(NamedTuple):
    """The indices in the order of their places, and those places."""

    order: Buffer
    places: Buffer


def term_of(kernel: Kernel, scatter: Scatter) -> Node | None:
    """What it adds, or None if it sets."""
    value = kernel.stores[0].value
    return value.operands[1] if scatter.position in value.variables else None


def serial_scatter(e: Emitter, scatter: Scatter) -> Size:
    """A thread for each point of the other axes goes through the indices in order."""
    axes, (store,) = e.kernel.axes, e.kernel.stores
    others = axes[: scatter.first] + axes[scatter.end :]
    with thread_at_point(e, others, 1) as blocks, ExitStack() as nest:
        for axis in axes[scatter.first : scatter.end]:
            nest.enter_context(e.at(axis, nest.enter_context(e.w.loop("k", e.index(limit(axis))))))
        with e.at(scatter.position, e.value(scatter.place)):
            e.store(store)
    return blocks


def atomic_scatter(e: Emitter, scatter: Scatter, term: Node) -> Size:
    """Integers for the first elements of the target are first added up in each block."""
    w, (store,), points = e.w, e.kernel.stores, product(map(limit, e.kernel.axes))
    blocks = minimum(ceildiv(points, BLOCK * _POINTS_IN_THREAD), _MOST_BLOCKS)
    target = e.parameter(store.buffer)
    bins = shared(e, term.dtype, BINS) if term.dtype.kind != "f" else None
    if bins:
        w.line(f"clear_bins({bins})")
    start, step = f"block() * {BLOCK} + thread()", e.parameter(blocks * BLOCK, "threads")
    with w.loop("point", e.parameter(points, "points"), start, step) as point:
        with e.at_point(point, e.kernel.axes), e.at(scatter.position, e.value(scatter.place)):
            arguments = f"{target}, i64({e.index(store.offset)}), {e.evaluate([term])[0]}"
            w.line(f"add_to_bin({bins}, {arguments})" if bins else f"add_atomically({arguments})")
    if bins:
        w.line(f"flush_bins({bins}, {target})")
    return blocks


@contextmanager
def _thread_at_rank(e: Emitter, scatter: Scatter) -> Iterator[tuple[Symbol, Size]]:
    """One axis, in the order of the places, stands for the indexed ones."""
    axes = e.kernel.axes
    rank = index("rank", product(map(limit, axes[scatter.first : scatter.end])))
    with thread_at_point(e, (*axes[: scatter.first], rank, *axes[scatter.end :]), 1) as blocks:
        yield rank, blocks


@contextmanager
def _at_index(e: Emitter, scatter: Scatter, order: Buffer, n: str) -> Iterator[None]:
    point = e.w.let("point", f"{e.parameter(order)}[{n}]")
    with e.at_point(point, e.kernel.axes[scatter.first : scatter.end]):
        yield


def _place_of_term(e: Emitter, scatter: Scatter, rank: Symbol) -> str:
    place: Size = 0
    for axis in (*e.kernel.axes[: scatter.first], rank):
        place = place * limit(axis) + axis
    return e.index(place)


def sorted_terms(e: Emitter, scatter: Scatter, term: Node, order: Buffer, terms: Buffer) -> Size:
    """Stores what a scatter adds in the order of the places. No axis follows the indexed ones."""
    with _thread_at_rank(e, scatter) as (rank, blocks):
        place = e.w.let("place", _place_of_term(e, scatter, rank))
        with _at_index(e, scatter, order, e.symbols[rank]):
            e.w.line(f"{e.parameter(terms)}[{place}] = {e.evaluate([term])[0]}")
    return blocks


def sorted_scatter(e: Emitter, scatter: Scatter, by_place: Sorted, terms: Buffer | None) -> Size:
    """Of the threads whose indices are equal, one writes: the last to set, or the first to add."""
    w, (store,), places = e.w, e.kernel.stores, e.parameter(by_place.places)
    term = term_of(e.kernel, scatter)
    with _thread_at_rank(e, scatter) as (rank, blocks):
        n, count = e.symbols[rank], e.parameter(limit(rank))
        place = w.let("place", f"{places}[{n}]")
        edge, beside = (0, f"{n} - 1") if term else (f"{count} - 1", f"{n} + 1")
        is_writer = f"{n} == {edge} or {places}[{beside}] != {place}"
        with w.suite(f"if {is_writer}"), e.at(scatter.position, place):
            if not term:
                with _at_index(e, scatter, by_place.order, n):
                    e.store(store)
                return blocks
            total = w.let("total", e.value(store.value.operands[0]))
            end = w.let("end", f"end_of_run({places}, {n}, {count})")
            if terms:
                first = f"{e.parameter(terms)}, {_place_of_term(e, scatter, rank)}"
                w.line(f"{total} = add_in_order({total}, {first}, {end} - {n})")
            else:
                with w.loop("m", end, n) as m, _at_index(e, scatter, by_place.order, m):
                    w.line(f"{total} = add({total}, {e.evaluate([term])[0]})")
            e.store(store, total)
    return blocks
