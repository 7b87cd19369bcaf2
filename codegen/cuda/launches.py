"""Work that has its schedule on the GPU."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from ...ir.expr import Size
from ..kernel_ir.kernel import Kernel
from ..kernel_ir.nodes import Buffer
from ..kernel_ir.plan import Execution, Launch, RoutineCall
from ..kernel_ir.text import counted, indented
from ..llvm import Function, Value
from .emitter import Emitter
from .source import DeviceKernel, Source


@dataclass(frozen=True)
class GridLaunch(Launch):
    template: str
    code: DeviceKernel
    #: What the template needs besides the kernel's buffers.
    scratch: tuple[Buffer, ...] = ()

    @staticmethod
    def of(kernel: Kernel, template: Callable[..., Size], *arguments: object) -> GridLaunch:
        e = Emitter(kernel, Source())
        return GridLaunch(kernel, template.__name__, e.finish(template(e, *arguments)))

    def lines(self) -> Iterable[str]:
        grid = f"as {self.template.replace('_', ' ')}, in {self.code.blocks} blocks"
        return [*super().lines(), *indented([grid])]

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        return execution_of(self.code, size)


class Launcher(Protocol):
    """What a routine can ask of the host."""

    b: Function

    def size(self, x: Size) -> Value: ...

    def pointer(self, buffer: Buffer) -> Value: ...

    def launch(self, kernel: DeviceKernel, *more: Value) -> None: ...


class GpuCall(RoutineCall):
    """Each routine is a subclass."""

    @abstractmethod
    def first_kernel(self) -> DeviceKernel: ...

    def sizes(self) -> list[Size]:
        """All that its launches depend on."""
        return [size for x in self.buffers() for size in x.shape]

    def run(self, host: Launcher) -> None:
        host.launch(self.first_kernel())

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        return execution_of(self.first_kernel(), size)


def execution_of(code: DeviceKernel, size: Callable[[Size], int]) -> Execution:
    blocks = counted(size(code.blocks), "block")
    return Execution(f"vector width {code.width}", f"{blocks} of {counted(code.block, 'thread')}")
