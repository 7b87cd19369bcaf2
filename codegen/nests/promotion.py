"""Scalar promotion: an element that every step of a loop updates, as `y[row]`, lives in a register.

LLVM does not do this in a loop with checks, as it cannot load the element before them. So we load
it where the first step would have.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Size, symbols_of
from ...ir.sizes import eq, lt
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Buffer, Load, Node
from ..kernel_ir.plan import (
    Launch,
    Plan,
    Repeat,
    Step,
    branch,
    flattened,
    named_in,
    with_scratch,
)
from .effects import Place
from .proving import Site, with_innermost_loops

_MOST_ELEMENTS = 8


def promote_elements(plan: Plan) -> Plan:
    return with_innermost_loops(plan, _promoted)


def _promoted(loop: Repeat, site: Site) -> list[Step]:
    if loop.rotations or loop.is_threaded:
        return [loop]
    written = dict.fromkeys(x.buffer for x in loop.writes() if x.buffer.shape)
    places = [place for buffer in written for place in _fixed_places(buffer, loop)]
    if not 0 < len(places) <= _MOST_ELEMENTS:
        return [loop]
    homes = {
        x: Place(k.dense_buffer("element", "temporary", x.buffer.dtype, ()), 0) for x in places
    }
    body, (start, stop) = list[Step](), loop.span
    for step in loop.body:
        if first := [x for x in places if x in _accesses(step)]:
            body += branch(eq(loop.counter, start), [_copy({homes[x]: x for x in first})], [])
            places = [x for x in places if x not in first]
        body.append(_renamed(step, homes))
    scratch = [x.buffer for x in homes.values()]
    after = branch(lt(start, stop), [_copy(homes)], [])
    return with_scratch(
        scratch, [replace(loop, body=body, shared=(*loop.shared, *scratch)), *after]
    )


def _fixed_places(buffer: Buffer, loop: Repeat) -> list[Place]:
    """All that the loop touches of it, if they are a few elements that each step surely reaches."""
    steps = list(flattened(loop.body))
    users = [x for x in steps if not x.blocks() and buffer in x.buffers()]
    if buffer.storage or not all(isinstance(x, Launch) and x.kernel.is_parallel for x in users):
        return []
    places = list(dict.fromkeys(x for step in users for x in _accesses(step) if x.buffer is buffer))
    offsets: list[Size] = [x.offset for x in places]
    varying = {loop.counter, *named_in(loop.body)}
    if k.loop_variables(*offsets) or not varying.isdisjoint(symbols_of(*offsets)):
        return []
    for place in places:
        first = next(x for x in loop.body if any(place in _accesses(y) for y in flattened([x])))
        if not isinstance(first, Launch) or not first.kernel.is_scalar:
            return []
    return places if all(isinstance(x - offsets[0], int) for x in offsets) else []


def _accesses(step: Step) -> list[Place]:
    return [Place(*x) for x in step.kernel.places()] if isinstance(step, Launch) else []


def _copy(sources: dict[Place, Place]) -> Launch:
    return Launch(Kernel((), tuple(Store(*to, source.content) for to, source in sources.items())))


def _renamed(step: Step, homes: dict[Place, Place]) -> Step:
    def load(x: Node) -> Node:
        home = homes.get(Place(x.buffer, x.index)) if isinstance(x, Load) else None
        return home.content if home else x

    if not isinstance(step, Launch):
        return step.with_blocks(lambda block: [_renamed(x, homes) for x in block])
    kernel = step.kernel.rewritten(k.rewriting(load))
    places = ((Place(x.buffer, x.offset), x.value) for x in kernel.stores)
    return Launch(replace(kernel, stores=tuple(Store(*homes.get(x, x), y) for x, y in places)))
