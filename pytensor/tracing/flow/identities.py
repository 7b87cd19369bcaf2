"""What a join does so that `doubts` can be settled after it, as when two arguments are swapped."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ....ir.graph import Value
from ..aliases import Memory
from ..tracer import Trace, Traced
from .forms import Leaf
from .sharing import Sharing, sharing_of


def identities(trace: Trace, leaves: Sequence[Leaf], sharing: Sharing, start: int) -> list[Value]:
    """On one path. What has been made since `start` is known by no number after the join."""
    aliases, builder = trace.aliases, trace.builder

    def identity(x: object) -> Value:
        nothing = builder.value("size", value=-1)
        if not isinstance(x, Traced):
            return nothing
        if not (memory := trace.alias(x).memory).is_choice:
            return aliases.identity(memory) if memory.made < start else nothing
        value = aliases.identity(memory)
        for peer in sorted(aliases.doubts.peers[memory], key=lambda x: x.made):
            if peer.made > start and not peer.is_choice:
                value = builder.value(
                    "map", aliases.is_same(memory, peer), nothing, value, fn="where"
                )
        return value

    return [identity(leaves[n].value) for n in sharing.identified]


def leaving(trace: Trace, leaves: Sequence[Leaf], start: int) -> Sharing:
    """On one path. If the holders of a spoiled memory are all `leaves`, they hand it over."""
    spoiled, held = trace.aliases.doubts.spoiled, set[tuple[int, Memory]]()
    places: dict[Memory, int] = {}
    for n, leaf in enumerate(leaves):
        if leaf.is_array and isinstance(leaf.value, Traced):
            alias = trace.alias(leaf.value)
            if alias.memory.family in spoiled:
                trace.aliases.current(alias)
            if alias.is_whole:
                places.setdefault(alias.memory, n)
    for memory, doubt in trace.aliases.doubts.spoiled_before(start).items():
        if doubt.holders and not memory.is_choice and places.keys() >= {*doubt.holders}:
            held.update((places[x], memory) for x in doubt.holders)
            spoiled[memory] = doubt._replace(holders=())
    return sharing_of(trace, leaves, start)._replace(held=frozenset(held))


def settle_stranded(trace: Trace, start: int, also: Collection[Memory] = ()) -> None:
    """At the end of a path, settles each memory with a holder that ends there, and those `also`."""
    aliases = trace.aliases
    for memory, doubt in aliases.doubts.spoiled_before(start).items():
        is_stranded = any(x.made > start for x in doubt.holders or ())
        if (is_stranded or (doubt.holders and memory in also)) and not aliases.settle(memory):
            aliases.doubts.add(memory, doubt._replace(holders=None))
