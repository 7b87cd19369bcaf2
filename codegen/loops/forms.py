"""The forms that a loop can take. `placing.py` gives each loop one, as an attribute."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from ...ir.definition import Trait
from ...ir.graph import Func, Operation
from ...ir.shapes import Shape

#: How each reason of `OnHost` begins.
ON_HOST = "the host runs this loop"


class Part(NamedTuple):
    """What one kernel stores of a loop's results."""

    shape: Shape
    #: The number of a result, and an index for each axis of its state or of one step's value.
    #: None stands for the next of the kernel's axes.
    elements: list[tuple[int, tuple[int | None, ...]]]


@dataclass(frozen=True)
class InKernels:
    """Each of these kernels runs it at every point. It has no checks, as a kernel cannot raise."""

    parts: list[Part]


@dataclass(frozen=True)
class OnHost:
    """The host launches its body's kernels at each step.

    A while loop's first state is then one bool that says whether to go on, and is among its
    results. Its body freezes the finished elements.
    """

    reason: str


@dataclass(frozen=True)
class OnlyChecks:
    """The host runs it, but it holds only the checks of a loop that kernels run."""


Form: TypeAlias = InKernels | OnHost | OnlyChecks


def form_of(loop: Operation) -> Form:
    form: Form = loop["form"]
    return form


def in_form(loop: Operation, form: Form) -> Operation:
    return replace(loop, attributes={**loop.attributes, "form": form})


def has_host_control(func: Func) -> bool:
    """Whether its host will run a loop or take a branch."""
    return any(
        op.has(Trait.BRANCHES) or (op.has(Trait.LOOP) and isinstance(form_of(op), OnHost))
        for op in func.operations
    )
