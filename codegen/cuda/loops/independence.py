"""Proves that the steps of a plain `range` are independent, so that threads can share them.

They are if they carry nothing, and each keeps to a slab of its own in every array that is written:
an element, a row, or in an argument a cut across any one axis.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ....ir.expr import LoopCounter, Size, Symbol, bounds, product, terms, total
from ....ir.facts import Facts
from ....ir.sizes import le, stride_of
from ...kernel_ir.nodes import Buffer
from ...kernel_ir.plan import (
    Branch,
    Check,
    Independent,
    Launch,
    Plan,
    Repeat,
    RoutineCall,
    Step,
)
from ...nests.proving import Site, with_inner_loops, with_loops, within
from .effects import allocated, changed_vectors, written
from .extents import Extents


class _Access(NamedTuple):
    #: None if it may be anywhere.
    offset: Size | None
    facts: Facts


def prove_independence(plan: Plan) -> Plan:
    def marked(loop: Repeat, site: Site) -> list[Step]:
        if not loop.is_threaded and _is_independent(loop, site.facts):
            loop = replace(loop, order=Independent())
        return [with_inner_loops(loop, site, marked)]

    return with_loops(plan, marked)


def _is_independent(loop: Repeat, facts: Facts) -> bool:
    if not isinstance(loop.control, LoopCounter) or loop.states or changed_vectors(loop):
        return False
    accesses = defaultdict[Buffer, list[_Access]](list)
    for buffer, access in _accesses(loop.body, within(loop, facts)):
        accesses[buffer.memory].append(access)
    extents = Extents(loop)
    return all(
        x.shape and any(_are_private(cut, loop.counter, extents) for cut in _cuts(x, accesses[x]))
        for x in written(loop.body).difference(allocated(loop.body))
    )


def _accesses(steps: list[Step], facts: Facts) -> Iterator[tuple[Buffer, _Access]]:
    """Of two versions of a loop, a thread runs only the general one."""
    for step in steps:
        match step:
            case Check(condition):
                facts = facts.assuming(condition)
            case Launch(kernel):
                yield from ((x.buffer, _Access(x.index, facts)) for x in kernel.loads())
                yield from ((x.buffer, _Access(x.offset, facts)) for x in kernel.stores)
            case RoutineCall():
                yield from ((x, _Access(None, facts)) for x in step.buffers())
            case Repeat(body):
                yield from ((x, _Access(None, facts)) for move in step.states for x in move)
                yield from _accesses(body, within(step, facts))
            case Branch(otherwise=otherwise, may_overflow=True):
                yield from _accesses(otherwise, facts)
            case _:
                yield from (x for block in step.blocks() for x in _accesses(block, facts))


def _cuts(buffer: Buffer, accesses: list[_Access]) -> Iterator[list[_Access]]:
    """An argument's strides are symbols, so its offsets give away the index along each axis."""
    if buffer.kind != "argument":
        yield accesses
        return
    for stride in buffer.strides:
        assert isinstance(stride, Symbol)
        yield [_Access(None if x is None else stride_of(x, stride), facts) for x, facts in accesses]


def _are_private(accesses: list[_Access], counter: LoopCounter, extents: Extents) -> bool:
    """Whether they all lie in one window, which moves by its own width at each step."""
    if not accesses or (first := accesses[0].offset) is None:
        return False
    if (stride := stride_of(first, counter)) is None or stride == 0 or extents.varies(stride):
        return False
    width = stride if bounds(stride)[0] >= 0 else -stride
    fixed = total(
        n * product(x) for x, n in terms(first).items() if not any(map(extents.varies, x))
    )
    rows = _quotient(fixed, width)
    return any(
        all(_is_inside(x, stride * counter + skipped * width, width) for x in accesses)
        for skipped in (rows, rows - 1)
    )


def _is_inside(access: _Access, start: Size, width: Size) -> bool:
    offset, facts = access
    return offset is not None and all(
        facts.simplified(le(0, x)) == 1 for x in (offset - start, start + width - 1 - offset)
    )


def _quotient(x: Size, divisor: Size) -> Size:
    """A guess, from the divisor's leading term."""
    leading, factor = max(terms(divisor).items(), key=lambda term: len(term[0]))
    return total(
        n // factor * product((Counter(atoms) - Counter(leading)).elements())
        for atoms, n in terms(x).items()
        if Counter(leading) <= Counter(atoms)
    )
