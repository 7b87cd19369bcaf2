"""The steps that loops become on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ....ir.expr import Size
from ...kernel_ir.plan import Execution, Repeat, Step, Traffic, Work, flattened, listed
from ..launches import execution_of
from ..source import DeviceKernel
from .effects import allocated
from .frame import Frame
from .status import STATUS, Failures


@dataclass(frozen=True)
class PlacedLoop(Repeat):
    #: For explanations: what runs its steps, and why.
    placement: str = ""


@dataclass(frozen=True)
class DeviceLoop(Work):
    """One launch that runs a whole nest of loops and branches."""

    #: The nest as fusion made it, and as the threads run it.
    fused: Step
    nest: Step
    threads: Size
    code: DeviceKernel
    failures: Failures
    #: If it changes the lengths of vectors.
    frame: Frame | None

    @property
    def is_watched(self) -> bool:
        """Whether it may fail or run for long, so that the host must wait for it."""
        return any(x is STATUS for x in self.code.arguments)

    @property
    def label(self) -> str:
        return "a whole loop" if isinstance(self.nest, Repeat) else "a whole branch"

    def blocks(self) -> Sequence[list[Step]]:
        return ([self.nest],)

    def reads(self) -> list[Traffic]:
        return self._outside(x for step in self._statements() for x in step.reads())

    def writes(self) -> list[Traffic]:
        return self._outside(x for step in self._statements() for x in step.writes())

    def _statements(self) -> list[Step]:
        return [x for x in flattened([self.nest]) if not x.blocks()]

    def _outside(self, accesses: Iterable[Traffic]) -> list[Traffic]:
        own = allocated([self.nest])
        return Traffic.whole(
            *dict.fromkeys(x.buffer for x in accesses if x.buffer.memory not in own)
        )

    def lines(self) -> Iterable[str]:
        threads = "one thread" if self.threads == 1 else f"{self.threads} threads"
        return [
            f"launch {threads}{', and wait' * bool(self.is_watched or self.frame)}:",
            *listed([self.nest]),
        ]

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        return execution_of(self.code, size)
