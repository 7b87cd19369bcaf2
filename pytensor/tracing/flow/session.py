"""What is known of one op's Python while it is traced, and what one try teaches the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, cast

from ....ir.expr import Size
from ...core.backend import tracing
from ..aliases import Alias
from ..tracer import Trace


class Retrace(BaseException):
    """The trace must start again, with what `Lessons` now has."""


class Birth(NamedTuple):
    #: Gives the object, or None if its `id` has been reused.
    reference: Any
    time: int
    site: Hashable


@dataclass
class Lessons:
    #: The places whose ndarrays and lists are to be traced ones.
    promoted: set[Hashable] = field(default_factory=set)
    #: Further ones, which only spare a long loop from being unrolled. None if that has failed.
    spared: set[Hashable] | None = field(default_factory=set)
    #: The type of the items of each traced list, by the calls that lead to its making.
    items: dict[Hashable, Any] = field(default_factory=dict)
    #: The bodies of loops that change the length of a list that they go through.
    recounting: set[CodeType] = field(default_factory=set)
    #: Whether an array that a join chooses carries an identity.
    identifies: bool = False
    #: Whether every function is rewritten, and not only those that evidently need it.
    thorough: bool = False
    #: Whether unrolling, for integers of any number of bits, has made a size too complicated.
    narrows: bool = False
    #: Whether a loop with a known count is simply unrolled, unless its body is in `deciding`.
    unrolls: bool = False
    #: The bodies of such loops in which a run-time value decides something.
    deciding: set[CodeType] = field(default_factory=set)
    #: For the body of each `while` on known values, how long unrolling has shown it to be.
    milestones: Counter[CodeType] = field(default_factory=Counter)
    #: The prints and warnings that have been made, which no later try repeats.
    said: set[Hashable] = field(default_factory=set)

    def traces(self, site: Hashable) -> bool:
        return site in self.promoted or site in (self.spared or ())


@dataclass
class Session:
    lessons: Lessons
    #: The top-level package of the op's function.
    package: str = ""
    #: Why each function that could not be rewritten was not.
    unread: dict[CodeType, str] = field(default_factory=dict)
    #: Of ndarrays and containers, by their `id`.
    births: dict[int, Birth] = field(default_factory=dict)
    #: When the frame that owns each variable began, by the `id` of its cell.
    cells: dict[int, tuple[Any, int]] = field(default_factory=dict)
    #: The bases that each loop's body wrote when it was last traced.
    written: dict[CodeType, list[Alias]] = field(default_factory=dict)
    #: How often each call of `print` has been reached.
    prints: Counter[Hashable] = field(default_factory=Counter)
    #: The sizes that stand in the messages of exceptions.
    shown: list[Size] = field(default_factory=list)
    #: How often a run-time value has decided something, which unrolling could not have done.
    decisions: int = 0
    #: How many steps of loops have been traced.
    steps: int = 0
    #: Whether a step has been traced in a region, where unrolling alone might have served.
    has_probed: bool = False
    #: How many open loops are only being tried, and will be unrolled if anything fails.
    attempts: int = 0
    #: What such loops would have had promoted, by the place that made it.
    wanted: dict[Hashable, Any] = field(default_factory=dict)
    #: Whether a join must change no dtype, as the unrolled loop would not.
    exact: bool = False
    #: Whether no integer may overflow 64 bits, as those of the unrolled loop would not.
    is_wide: bool = False
    #: How many open statements may catch an exception.
    handlers: int = 0
    #: One that such a statement may have swallowed.
    refusal: TypeError | None = None
    #: Whether `numba.prange` promises anything here.
    parallel: bool = False


active: ContextVar[Session] = ContextVar("session")


def trace() -> Trace:
    return cast(Trace, tracing.get())


def is_controlled() -> bool:
    """Whether a run-time value decides how often the code that is being traced runs."""
    return bool((now := trace()) and now.blocks)


def in_statement() -> bool:
    """Whether one of Python's own branches or loops does."""
    return is_controlled() and any(block.is_statement for block in trace().blocks)


def refusal(construct: str, advice: str = "") -> TypeError:
    text = f"an op cannot compile {construct} in a loop or a branch that is decided at run time"
    return TypeError(f"{text}; {advice}" if advice else text)
