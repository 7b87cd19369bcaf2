"""Decides where a step of a loop leaves the next value of each state, so that none is copied.

A state that is updated stays in its home. One that is replaced gets a spare buffer. After
`old, new = new, old`, each takes the other's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from ...ir.graph import Region, Value
from ..kernel_ir.nodes import Buffer
from ..kernel_ir.plan import Rotation
from .chains import origin


def rotate(
    body: Region, homes: Sequence[Buffer], spare: Callable[[Value], Buffer]
) -> tuple[list[Buffer], list[Rotation]]:
    """For each state, the buffer for its next value; and how they then get it."""
    states = dict(zip(homes, body.arguments, strict=False))
    owners = {x: home for home, x in states.items()}
    origins = {
        home: owners.get(origin(new, body.operations))
        for home, new in zip(states, body.results, strict=False)
    }
    moving = [home for home in states if _is_swappable(home) and origins[home] is not home]
    targets: dict[Buffer, Buffer] = {}
    for home in moving:
        other = origins[home]
        is_free = other in moving and other not in targets.values()
        if other and is_free and (other.dtype, other.shape) == (home.dtype, home.shape):
            targets[home] = other
    rotations, done = [], set[Buffer]()
    for home in sorted(moving, key=lambda x: x in targets.values()):  # The heads of chains first.
        if home in done:
            continue
        ring = [home]
        while ring[-1] in targets and targets[ring[-1]] is not home:
            ring.append(targets[ring[-1]])
        done.update(ring)
        if (last := ring[-1]) not in targets:
            ring.append(targets.setdefault(last, spare(states[last])))
            if last is home:
                rotations.append(Rotation(((home, ring[1]),), 2))
                continue
        aside = spare(states[home])
        rotations.append(Rotation((*pairwise([aside, *ring, aside]),), len(ring)))
    return [targets.get(home, home) for home in states], rotations


def _is_swappable(home: Buffer) -> bool:
    return bool(home.shape) and home.kind != "argument" and not home.memory.is_unsized
