"""A call of a routine on the CPU, and what it can ask of the host."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...kernel_ir.nodes import Buffer
from ...kernel_ir.plan import RoutineCall
from ...llvm import Function, Module, Value
from ..levels import Level
from ..tasks import Numbers


class Runner(Protocol):
    b: Function
    numbers: Numbers

    def pointer(self, buffer: Buffer) -> Value: ...

    def allocate(self, buffer: Buffer) -> Value: ...

    def release(self, buffer: Buffer) -> None: ...

    def may_use_pool(self) -> Value: ...

    def run_tasks(self, task: Value, words: Sequence[Value], tasks: Value) -> None: ...

    def run_best(
        self, emit: Callable[[Module, str, Level], Function], words: list[Value], tasks: Value
    ) -> None: ...


@dataclass(frozen=True, kw_only=True)
class CpuCall(RoutineCall):
    """Each routine is a subclass."""

    #: The highest, at which it describes itself.
    level: Level

    @abstractmethod
    def run(self, host: Runner) -> None: ...
