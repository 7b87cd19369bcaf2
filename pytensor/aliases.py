"""Which traced tensors would share memory eagerly, so that a trace never gets a write wrong.

The IR has no memory. A write gives the written tensor a new value, and leaves every other tensor
on the same memory out of date. Using one of those is an error.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count

from ..ir.errors import Location

ARGUMENT = "an op cannot write to its argument, or to a view of one; write to a copy, as x.copy()"
CAPTURED = "an op cannot write to an array that it captured, or to a view of one; write to a copy"
OUTSIDE_LOOP = (
    "the body of a loop cannot write to a tensor from outside it; make that part of the state"
)

#: Orders the making of memories, and the starts of loops.
clock = count()


@dataclass(eq=False)
class Memory:
    #: Why it cannot be written, if it cannot.
    refusal: str = ""
    writes: int = 0
    last_write: Location | None = None
    made: int = field(default_factory=clock.__next__)


@dataclass(eq=False)
class Alias:
    """One tensor's hold on its memory."""

    memory: Memory
    #: How many of the writes to the memory its value reflects.
    writes: int = 0
    is_broadcast: bool = False
    #: If it is `x[key]`: the alias of `x`, the key, and how many writes `x` reflected then.
    item_of: tuple[Alias, object, int] | None = None

    def view(self, broadcast: bool) -> Alias:
        return Alias(self.memory, self.writes, self.is_broadcast or broadcast)

    def check_current(self) -> None:
        if self.writes != self.memory.writes:
            raise TypeError(
                f"the write at {self.memory.last_write} is to a view, or to a tensor with a live "
                "view, and the other of the two is used afterwards. An op cannot trace that; "
                "assign to the tensor itself, as in x[i, j] = ..., and copy a view that must last"
            )

    def check_writable(self, loop_start: int) -> None:
        if self.memory.refusal:
            raise TypeError(self.memory.refusal)
        if self.memory.made < loop_start:
            raise TypeError(OUTSIDE_LOOP)
        if self.is_broadcast:
            raise ValueError("cannot write to a broadcast tensor, which is read-only; use a copy")

    def record_write(self, at: Location | None) -> None:
        self.writes = self.memory.writes = self.memory.writes + 1
        self.memory.last_write = at

    def take_back(self, key: object, item: Alias) -> None:
        """`x[key] += 1` writes to the view `x[key]` and then assigns it, which makes `x` whole."""
        if item.item_of and item.writes == self.memory.writes:
            parent, own_key, writes = item.item_of
            if parent is self and own_key is key and writes == self.writes:
                self.writes = item.writes
