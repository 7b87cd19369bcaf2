"""Lets threads share a `prange` that accumulates: each chunk of its steps has totals of its own.

The chunks depend on the count alone, so the bits do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...ir.expr import Size, Symbol, index, loop_counter, symbol
from ...ir.scalar import REDUCTIONS
from ...ir.sizes import floordiv, le, maximum, minimum
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Buffer, Load, Node
from ..kernel_ir.plan import (
    Accumulator,
    Check,
    Conditional,
    Independent,
    InOrder,
    Launch,
    Let,
    Plan,
    Read,
    Repeat,
    Rotation,
    Step,
    flattened,
    with_scratch,
)
from .proving import Site, with_inner_loops, with_loops

#: The fewest steps in a chunk: if they are a little scalar work, and if they add whole arrays.
_LIGHT_STEPS, _ARRAY_STEPS = 1024, 4
#: Each chunk holds a copy of every array that it adds to.
_ARRAY_CHUNKS = 16


def chunk_accumulations(plan: Plan, chunks: int) -> Plan:
    def outermost(loop: Repeat, site: Site) -> list[Step]:
        if isinstance(loop.order, Independent):
            return [loop]
        if loop.order.accumulators:
            return _chunked(loop, loop.order.accumulators, chunks)
        return [with_inner_loops(loop, site, outermost)]

    return with_loops(plan, outermost)


def _chunked(loop: Repeat, totals: tuple[Accumulator, ...], most: int) -> list[Step]:
    counter, (start, stop) = loop.counter, loop.span
    steps, fewest = maximum(stop - start, 0), _LIGHT_STEPS if _is_light(loop) else 1
    if any(x.buffer.shape for x in totals):
        most, fewest = _ARRAY_CHUNKS, _ARRAY_STEPS
    length, count = symbol(f"{counter}.length", 1), symbol(f"{counter}.chunks", 0, most)
    chunk = loop_counter(f"{counter}.chunk", count)

    carried = [*(x.buffer for x in totals), *(x for move in loop.states for x in move)]
    own = {x: k.dense_buffer(f"{x.name}.own", "temporary", x.dtype, x.shape) for x in carried}
    rows = {
        x: k.dense_buffer(f"{x.name}.chunks", "temporary", x.dtype, (count, *x.shape))
        for x, _, _ in totals
    }
    first = start + chunk * length
    inner = replace(
        _renamed(loop, own),
        part=(first, first + minimum(length, stop - first)),
        order=InOrder("it is one chunk of a prange"),
    )
    body: list[Step] = [*(_cleared(own[x.buffer], x.fn) for x in totals), inner]
    body += (_saved(own[x], rows[x], chunk) for x in rows)
    shared = (*rows.values(), *(x for x in loop.shared if x not in own))
    outer = Repeat(
        with_scratch([*own.values()], body), chunk, shared, (), Independent(), loop.location
    )
    outer = replace(outer, obstacle=loop.obstacle)
    joins = [step for x in totals for step in _joined(x, rows[x.buffer], count)]
    return [
        Let(length, maximum(floordiv(steps - 1, most) + 1, fewest)),
        Let(count, floordiv(steps - 1, length) + 1),
        *with_scratch([*rows.values()], [outer, *joins]),
    ]


def _is_light(loop: Repeat) -> bool:
    kernels = (x.kernel for x in flattened(loop.body) if isinstance(x, Launch))
    return loop.is_innermost and not any(any(x.variables()) for x in kernels)


def _axes(buffer: Buffer) -> tuple[Symbol, ...]:
    return tuple(index(f"i.{n}", size) for n, size in enumerate(buffer.shape))


def _element(buffer: Buffer, *at: Size) -> Node:
    return k.load(buffer, k.offset(at, buffer.strides), {})


def _stored(buffer: Buffer, at: tuple[Size, ...], axes: tuple[Symbol, ...], value: Node) -> Launch:
    return Launch(Kernel(axes, (Store(buffer, k.offset(at, buffer.strides), value),)))


def _cleared(total: Buffer, fn: str) -> Launch:
    axes, identity = _axes(total), REDUCTIONS[fn].identity(total.dtype)
    return _stored(total, axes, axes, k.const(total.dtype, identity))


def _saved(total: Buffer, rows: Buffer, chunk: Size) -> Launch:
    axes = _axes(total)
    return _stored(rows, (chunk, *axes), axes, _element(total, *axes))


def _joined(total: Accumulator, rows: Buffer, count: Size) -> list[Step]:
    buffer, fn, is_checked = total
    if not is_checked:
        axes, chunk = _axes(buffer), index("chunk", count)
        rest = k.reduce(fn, [chunk], _element(rows, chunk, *axes))
        return [
            _stored(
                buffer, axes, axes, k.apply(REDUCTIONS[fn].combine, _element(buffer, *axes), rest)
            )
        ]
    chunk, term = (
        loop_counter(f"{rows.name}.chunk", count),
        replace(buffer, name="term", kind="temporary"),
    )
    a, b = (symbol(f"{rows.name}.{x}", -(2**63), 2**63 - 1) for x in "ab")
    body: list[Step] = [
        _stored(term, (), (), _element(rows, chunk)),
        Read(a, buffer),
        Read(b, term),
        Check(le(a + b, 2**63 - 1), "OverflowError", "a Python integer does not fit in 64 bits"),
        _stored(buffer, (), (), k.index_value(a + b, {})),
    ]
    return [
        Repeat(
            with_scratch([term], body), chunk, (buffer, rows), (), InOrder("it adds up the chunks")
        )
    ]


def _renamed(loop: Repeat, names: Mapping[Buffer, Buffer]) -> Repeat:
    pairs = (x for old, new in names.items() for x in zip(old.strides, new.strides, strict=True))
    strides = {x: y for x, y in pairs if isinstance(x, Symbol) and x != y}

    def new(x: Buffer) -> Buffer:
        return names.get(x, x)

    def load(x: Node) -> Node:
        if not isinstance(x, Load):
            return x
        return k.load(new(x.buffer), x.index, dict(zip(x.lookups, x.operands, strict=True)))

    def renamed(step: Step) -> Step:
        step = step.with_blocks(lambda block: list(map(renamed, block)))
        match step:
            case Launch(kernel):
                kernel = kernel.rewritten(k.rewriting(load)).substituted(strides)
                stores = (x._replace(buffer=new(x.buffer)) for x in kernel.stores)
                return Launch(replace(kernel, stores=(*stores,)))
            case Read():
                return replace(step, buffer=new(step.buffer))
            case Conditional():
                return replace(step, shared=(*map(new, step.shared),))
            case Repeat():
                rotations = (
                    Rotation(tuple((new(x), new(y)) for x, y in moves), period)
                    for moves, period in step.rotations
                )
                return replace(step, shared=(*map(new, step.shared),), rotations=(*rotations,))
        return step

    result = renamed(loop)
    assert isinstance(result, Repeat)
    return result
