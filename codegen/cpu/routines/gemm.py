"""GEMM's macrokernel and microkernel. A module has one copy for each level and arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ....ir.dtypes import real_part
from ...llvm import I64, U8, VOID, Function, Value, Variable, pointer
from .. import cpuid, memory
from ..levels import LEVELS
from ..planning.arithmetic import Arithmetic
from .terms import FloatTerms, MixedSignTerms, QuadTerms, VnniTerms

_UNROLL = 4


class _Strided(NamedTuple):
    first: Value
    stride: Value

    def row(self, number: Value | int) -> Value:
        return self.first + self.stride * number


def multiply(b: Function, arithmetic: Arithmetic, *arguments: Value) -> None:
    """It takes the fields of a `Multiply`, with a pointer and a stride for each matrix."""
    if arithmetic.sums.kind == "c":
        out, stride, table, pitch, panels, length, rows, *sizes = arguments
        out, panels = (x.pointing_to(x.pointee.part) for x in (out, panels))
        arguments = out, stride * 2, table, pitch, panels, length * 2, rows, *(x * 2 for x in sizes)
        real = real_part(arithmetic.sums)
        arithmetic = Arithmetic(real, real, real)

    def call(vnni: str = "") -> None:
        routine = partial(_macrokernel, arithmetic, bool(vnni))
        b.helper(f"multiply.{arithmetic}{vnni}", VOID, routine, *arguments, features=vnni)

    if arithmetic.is_quads and (feature := LEVELS[b.cpu].vnni):
        with b.if_(cpuid.has_feature(b, feature)):
            call(f"+{feature}")
        with b.else_():
            call()
    else:
        call()


def _macrokernel(arithmetic: Arithmetic, has_vnni: bool, b: Function, *arguments: Value) -> None:
    """It takes some rows of a few panels through all the tiles, and prefetches the next."""
    out, table, panels = (_Strided(*arguments[n : n + 2]) for n in (0, 2, 4))
    (rows, run, depth, columns), level = arguments[6:10], LEVELS[b.cpu]
    terms: FloatTerms
    if not arithmetic.is_quads:
        terms = FloatTerms(arithmetic, arguments[10::2])
    elif has_vnni:
        terms = VnniTerms(arithmetic, level)
    elif arithmetic.has_headroom and level.pair_sums:
        terms = MixedSignTerms(arithmetic, level)
    else:
        terms = QuadTerms(arithmetic, level)
    (tallest, widest), deepest, lanes = level.register_tile, level.tiles.depth, terms.sums.lanes
    tallest, step_size = terms.tallest(tallest), lanes * terms.group
    run, depth = ((x + terms.group - 1) // terms.group for x in (b.max(run, 1), depth))
    count, tiles = (columns + lanes - 1) // lanes, (rows + tallest - 1) // tallest
    # Tiles of nearly one height, as a low one would wait for its own additions.
    least, taller = rows // tiles, rows % tiles
    with b.loop(b.max(depth, 1), step=deepest) as first:
        steps, panel = b.min(depth - first, deepest), b.variable(0)
        tap, within = table.row(first // run), first % run
        for width in (n for n in (4, 2, 1) if n <= widest):
            shares = b.max(tiles // width, 1)
            pace = (step_size * panels.first.pointee.size + shares - 1) // shares
            with b.loop(count - (width - 1), start=panel.value, step=width) as p:
                panel.value = p + width
                right = panels._replace(first=panels.row(p) + first * step_size)
                # The next panels, or these further down, or those of the next block.
                below = b.select(
                    first + deepest < depth,
                    panels.first + (first + deepest) * step_size,
                    panels.row(count),
                )
                ahead = b.select(panel.value < count, right.row(width), below)
                tile = _Microkernel(terms, right, p, width, steps)
                with b.loop(tiles) as n:
                    row = n * least + b.min(n, taller)
                    left = _Left(table._replace(first=tap + row), within, run)
                    share = (ahead + n % width * panels.stride).pointing_to(U8)
                    fetched = _Strided(share + n // width * pace * steps, pace)
                    for height in range(tallest, 0, -1):
                        with b.if_((least + (n < taller).to(I64)).eq(height)):
                            is_hot = widest == 1 and height >= tallest - 1
                            sums = tile.product(left, height, fetched, _UNROLL if is_hot else 1)
                            _accumulate(sums, out._replace(first=out.row(row) + p * lanes), first)


class _Left(NamedTuple):
    """A tile's rows start `within` steps after the addresses in the first row of `table`."""

    table: _Strided
    within: Value
    #: The steps after which they go on at the addresses in the next.
    run: Value


class _Microkernel:
    """For `steps` of the `width` panels at `right`, the first of which has the number `panel`."""

    def __init__(
        self, terms: FloatTerms, right: _Strided, panel: Value, width: int, steps: Value
    ) -> None:
        self.b, self.terms, self.steps = steps.b, terms, steps
        self._panels = [(right.row(n), panel + n) for n in range(width)]
        self._starts = [self.b.variable(0, terms.sums) for _ in self._panels]
        if terms.has_excess:
            with self.b.loop(steps) as i:
                for start, y in zip(self._starts, self._right(i), strict=True):
                    start.value = terms.add(start.value, terms.excess(self.b), y)

    def _right(self, i: Value) -> list[Value]:
        size = self.terms.sums.lanes * self.terms.group
        return [self.terms.right(first + i * size, number) for first, number in self._panels]

    def product(
        self, left: _Left, height: int, fetched: _Strided, unroll: int
    ) -> list[list[Value]]:
        """`height` rows, summed in registers."""
        b, terms = self.b, self.terms
        starts = [-x.value if terms.has_excess else x.value for x in self._starts]
        sums = [list(map(b.variable, starts)) for _ in range(height)]
        done, shift, addresses = (
            b.variable(0),
            b.variable(left.within),
            b.variable(left.table.first),
        )
        with b.while_(lambda: done.value < self.steps):
            # Each row's pointer is moved back, so that one counter serves the rows and the panels.
            begin, end = done.value, b.min(left.run - shift.value, self.steps)
            rows = [
                addresses.value[n].to(pointer(terms.element)) + shift.value * terms.group
                for n in range(height)
            ]
            whole = end - ((end - begin) & (unroll - 1))
            with b.loop(whole, start=begin, step=unroll) as i:
                for n in range(unroll):
                    self._step(sums, rows, i, n)
                    if n % 2 == 0:
                        memory.prefetch(fetched.row(i + n))
            if unroll > 1:
                with b.loop(end, start=whole) as i:
                    self._step(sums, rows, i, 0)
            done.value, shift.value = end, -end
            addresses.value += left.table.stride
        return [[total.value for total in totals] for totals in sums]

    def _step(
        self, sums: Sequence[Sequence[Variable]], rows: Sequence[Value], i: Value, offset: int
    ) -> None:
        terms, ys = self.terms, self._right(i + offset)
        for row, totals in zip(rows, sums, strict=True):
            x = terms.left(row + i * terms.group + offset * terms.group)
            for y, total in zip(ys, totals, strict=True):
                total.value = terms.add(total.value, x, y)


def _accumulate(sums: list[list[Value]], out: _Strided, first: Value) -> None:
    b, lanes = first.b, sums[0][0].type.lanes
    places = [
        (out.row(row) + lanes * n, total)
        for row, totals in enumerate(sums)
        for n, total in enumerate(totals)
    ]
    with b.if_(first.eq(0)):
        for place, total in places:
            place.store(total)
    with b.else_():
        for place, total in places:
            place.store(place.load(lanes) + total)
