"""Which memory the arrays that leave a join may be, so that a write reaches it or is refused."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....ir.expr import product
from ....ir.graph import Value
from ....ir.sizes import maximum
from ....ir.types import UNSIZED
from ...core import operands
from ...core.number import Number
from .. import layouts
from ..aliases import Alias, Memory
from ..doubts import are_comparable
from ..tracer import Trace, Traced
from . import births
from .forms import UNUSED, Leaf, Strong, Weak
from .session import active

_FROZEN = (
    "a branch or a loop decides which array this is, and one of them is captured, read-only, or of "
    "another type; write to a copy"
)


class Sharing(NamedTuple):
    """Each fact is of a leaf's number."""

    #: The memory from before the join that it may be.
    outer: frozenset[tuple[int, Memory]] = frozenset()
    #: The other leaves that it may overlap.
    pairs: frozenset[tuple[int, int]] = frozenset()
    frozen: frozenset[int] = frozenset()
    #: Those that may not be C-contiguous.
    strided: frozenset[int] = frozenset()
    #: Those that an identity cannot describe, such as views.
    partial: frozenset[int] = frozenset()
    #: The spoiled memory whose latest value it may hold.
    held: frozenset[tuple[int, Memory]] = frozenset()

    @property
    def identified(self) -> list[int]:
        """The leaves that cross the join with an identity."""
        return sorted({n for n, _ in self.outer} - self.partial - self.frozen)

    def union(self, other: Sharing) -> Sharing:
        return Sharing(*map(operator.or_, self, other))


def sharing_of(trace: Trace, leaves: Sequence[Leaf], start: int) -> Sharing:
    """On one path through regions that began at `start`."""
    families, frozen, strided = dict[int, Memory](), set[int](), set[int]()
    partial = set[int]() if active.get().lessons.identifies else set(range(len(leaves)))
    for n, leaf in enumerate(leaves):
        if not leaf.is_array or (x := leaf.value) is UNUSED:
            continue
        if not isinstance(x, Traced) or x._is_scalar:
            if isinstance(x, np.ndarray):
                births.insist(x)
            frozen.add(n)
            strided.add(n)
            continue
        alias = trace.alias(x)
        families[n] = alias.memory.family
        if alias.read_only or families[n].refusal or x.dtype != leaf.type.dtype:
            frozen.add(n)
        if alias.layout != layouts.dense(alias.value.type):
            strided.add(n)
        if not alias.is_whole or (alias.memory.is_choice and not alias.memory.identity):
            partial.add(n)
    peers = trace.aliases.doubts.peers
    reach = {n: {memory, *peers.get(memory, ())} for n, memory in families.items()}
    outer = {(n, memory) for n in reach for memory in reach[n] if memory.made < start}
    pairs = {(m, n) for m in reach for n in reach if m != n and families[m] in reach[n]}
    facts = frozenset(frozen), frozenset(strided), frozenset(partial)
    return Sharing(frozenset(outer), frozenset(pairs), *facts)


def lowered(trace: Trace, leaf: Leaf) -> Value:
    """What a region yields for it, or a loop starts with."""
    (dtype, shape, _), x = leaf.type, leaf.value
    x = operands.as_dtype(operands.operand(False if x is UNUSED else x), dtype, trace)
    alias = trace.alias(x := trace.adopt(x))
    if alias.captured and leaf.is_array:
        trace.pinned.append(alias.captured)
    x = operands.converted(x, dtype)
    own = x._shape or (0,) * len(shape)
    sized = tuple(n if m is UNSIZED else m for m, n in zip(shape, own, strict=True))
    value = trace.value(x if x._shape == sized else trace.expand(x, sized))
    return (
        value if sized == shape else trace.unsized(trace.builder.reshaped(value, (product(sized),)))
    )


def raised(
    trace: Trace,
    leaves: Sequence[Leaf],
    values: Sequence[Value],
    sharing: Sharing,
    identities: Mapping[int, Value],
) -> list[Any]:
    """What users see of a region's arguments or of its op's results."""
    results, memories = list[Any](), []
    for n, (leaf, value) in enumerate(
        zip(leaves, map(trace.builder.measured, values), strict=True)
    ):
        if isinstance(leaf.form, Strong) and (axes := leaf.form.measured_axes):
            sizes = (maximum(x.as_size(), 0) for x in results[-len(axes) :])
            shape = tuple(next(sizes) if m is UNSIZED else m for m in leaf.type.shape)
            value = trace.builder.reshaped(value, shape)
        memories.append(Memory(_FROZEN * (n in sharing.frozen)))
        layout = None if n in sharing.strided and value.type.rank else layouts.dense(value.type)
        x = Traced(trace, Alias(value, layout, memories[n]), not leaf.is_array)
        x._either = leaf.form.either if isinstance(leaf.form, Strong) else None
        results.append(Number(trace, leaf.form.kind, x) if isinstance(leaf.form, Weak) else x)
    peers = trace.aliases.doubts.peers
    for n, other in [*sharing.outer, *((m, memories[n]) for m, n in sharing.pairs)]:
        for a, b in (memories[n], other), (other, memories[n]):
            peers[a] = peers.get(a, frozenset()) | {b}
        memories[n].is_choice, memories[n].identity = True, identities.get(n)
    for n, other in sorted(sharing.held, key=lambda pair: pair[0]):
        if doubt := trace.aliases.doubts.spoiled.get(other):
            holders = (memories[n],) if are_comparable(memories[n], other) else None
            trace.aliases.doubts.add(other, doubt._replace(holders=holders))
    return results
