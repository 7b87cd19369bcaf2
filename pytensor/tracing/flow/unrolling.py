"""Whether a loop that could be unrolled should be, and whether a real one would do the same."""

from __future__ import annotations

from typing import NamedTuple

from ....ir.definition import Trait
from ....ir.expr import Call, Expr, Size, bounds, may_overflow, product, terms
from ....ir.graph import Operation
from ....ir.limits import MAX_OPERATIONS
from ...functions.powers import COMPLEX_POWER
from .session import active, in_statement, trace


class Work(NamedTuple):
    """What tracing has done: the operations that it recorded, and the steps of loops it took."""

    operations: int
    steps: int

    @classmethod
    def so_far(cls) -> Work:
        return cls(trace().builder.operation_count, active.get().steps)

    def since(self) -> Work:
        now = self.so_far()
        return Work(now.operations - self.operations, now.steps - self.steps)

    def times(self, count: int) -> Work:
        return Work(self.operations * count, self.steps * count)

    def exceeds(self, limit: Work) -> bool:
        return self.operations > limit.operations or self.steps > limit.steps


#: Unrolled steps fuse with one another, which pays up to about here.
SHORT = Work(2_000, 200_000)
#: Up to here, it is worth keeping a variable's value known.
AFFORDABLE = Work(20_000, 200_000)
#: Up to here, it is worth keeping integers of any number of bits.
POSSIBLE = Work(MAX_OPERATIONS, 1_000_000)
#: A kernel takes about as long to compile as this many operations that fuse.
_KERNEL = 100
#: Steps that each add less than this leave a Python integer within 64 bits.
_SMALL = 2**40


class Probe(NamedTuple):
    """What one step does with known values."""

    work: Work
    #: Its writes of more than one element, each of which would be a kernel of its own.
    writes: int
    #: Whether a run-time value decides anything in it.
    decides: bool
    has_loops: bool
    #: Whether it leaves a variable with a known value, which later code may need.
    stays_known: bool

    def favours_a_loop(self, count: int) -> bool:
        limit = AFFORDABLE if self.stays_known else SHORT
        most = 0 if self.has_loops and not self.stays_known else limit.operations
        if in_statement() and not active.get().attempts:  # There, LLVM unrolls too.
            most //= 4
        weighed = Work(self.work.operations + _KERNEL * self.writes, self.work.steps)
        return self.decides or weighed.times(count).exceeds(Work(most, limit.steps))


def writes_an_array(op: Operation) -> bool:
    return op.has(Trait.UPDATES) and any(size != 1 for size in op.operands[1].type.shape)


def is_narrower(op: Operation) -> bool:
    """Whether it may fail where Python has a long integer, or a complex power."""
    is_checked = op.has(Trait.EFFECT) and (
        op["error"] == OverflowError.__name__ or op["message"] == COMPLEX_POWER
    )
    return is_checked or any(map(_may_grow, op.sizes()))


def _may_grow(size: Size) -> bool:
    """Whether it may overflow in another way than a count does, which gains a little each step."""
    if not isinstance(size, Expr) or not may_overflow(size):
        return False
    if isinstance(size, Call):
        return any(map(_may_grow, size.arguments))
    wide = 0
    for factors, coefficient in terms(size).items():
        if abs(coefficient) > _SMALL or any(map(_may_grow, factors)):
            return True
        if max(map(abs, bounds(product(factors) * coefficient))) > 2**61:
            wide += abs(coefficient) * len(factors)
    return wide > 1
