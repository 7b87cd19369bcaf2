"""Where paths meet, a name gets a new memory that stands for one of several others: a choice.

A write to either side spoils the other. If the choice carries an identity, which says at run time
what it stands for, that side can be settled when it is next used. Otherwise using it is an error.
"""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING, NamedTuple

from ..core.number import refusals

if TYPE_CHECKING:
    from .aliases import Memory

#: In `refusals`, this asks for a trace in which choices carry identities.
NEEDS_IDENTITIES = "an array that a branch or a loop chose"


class Doubt(NamedTuple):
    why: str
    #: The memories that have been written to in its place, or None if those cannot be told.
    holders: tuple[Memory, ...] | None


class Doubts(NamedTuple):
    #: For each memory, those that it may be.
    peers: dict[Memory, frozenset[Memory]]
    #: Each memory that a write may or may not have reached.
    spoiled: dict[Memory, Doubt]

    def copy(self) -> Doubts:
        return Doubts(dict(self.peers), dict(self.spoiled))

    def add(self, memory: Memory, doubt: Doubt) -> None:
        why, known = self.spoiled.get(memory, doubt)
        if known is None or doubt.holders is None:
            self.spoiled[memory] = Doubt(why if known is None else doubt.why, None)
        else:
            self.spoiled[memory] = Doubt(why, tuple(dict.fromkeys(known + doubt.holders)))

    def held_by(self, holders: Container[Memory]) -> list[Memory]:
        """The spoiled memories that need one of those."""
        pairs = self.spoiled.items()
        return [memory for memory, doubt in pairs if any(x in holders for x in doubt.holders or ())]

    def spoiled_before(self, time: int) -> dict[Memory, Doubt]:
        return {memory: doubt for memory, doubt in self.spoiled.items() if memory.made < time}


def merged(first: dict[Memory, Doubt], second: dict[Memory, Doubt]) -> dict[Memory, Doubt]:
    """What is spoiled after either of two paths."""
    both = Doubts({}, dict(first))
    for memory, doubt in second.items():
        both.add(memory, doubt)
    return both.spoiled


def are_comparable(a: Memory, b: Memory) -> bool:
    """Whether identities tell if they are one. Those of two choices may both be -1."""
    return any(x.identity and not y.is_choice for x, y in ((a, b), (b, a)))


def undecided(why: str) -> TypeError:
    refusals.get([]).append(NEEDS_IDENTITIES)
    return TypeError(why)
