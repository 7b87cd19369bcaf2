"""How a nest that changes the lengths of vectors gets more memory, which only the host can give.

Its one thread is a coroutine. Where a vector has no room, the thread saves its variables in a frame
and ends. The host at least doubles that vector and launches the kernel again, which resumes there.

A frame's first word is the number of the `Resize` that has suspended it, or `FINISHED`. Then come
each vector's address, length and capacity, and then a slot for each variable.
"""

from __future__ import annotations

from typing import NamedTuple

from ....ir.dtypes import I64
from ....ir.expr import Symbol, symbol
from ...kernel_ir.nodes import Buffer, dense_buffer
from ...kernel_ir.plan import Step, flattened
from .effects import changed_vectors

FINISHED = 0
#: The kernel's parameter for the last launch's first word.
RESUME = symbol("resume.point")
#: In words. A slot holds any scalar, and is aligned for it.
_SLOT = 2


class Vector(NamedTuple):
    """The kernel's parameters for one of size ?."""

    storage: Buffer
    length: Symbol
    capacity: Symbol


class Frame(NamedTuple):
    vectors: list[Vector]
    memory: Buffer

    @staticmethod
    def of(nest: Step) -> Frame:
        steps = list(flattened([nest]))
        vectors = [
            Vector(x, symbol(f"length.{n}"), symbol(f"capacity.{n}"))
            for n, x in enumerate(changed_vectors(nest))
        ]
        most_variables = len(steps) + len({x for step in steps for x in step.buffers()})
        words = _SLOT * (_header_slots(vectors) + most_variables)
        return Frame(vectors, dense_buffer("frame", "temporary", I64, (words,)))

    @property
    def header_words(self) -> int:
        return self.slot(0)

    def slot(self, number: int) -> int:
        """Its first word."""
        return _SLOT * (_header_slots(self.vectors) + number)


def _header_slots(vectors: list[Vector]) -> int:
    return 3 * len(vectors) // _SLOT + 1
