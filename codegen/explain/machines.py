"""What an explanation is for."""

from __future__ import annotations

from typing import NamedTuple

from .. import pipeline
from ..cpu.levels import Level
from ..kernel_ir.text import counted


class Cpu(NamedTuple):
    level: Level
    threads: int

    def __str__(self) -> str:
        return f"{self.level.name} with {counted(self.threads, 'thread')}"

    @property
    def target(self) -> pipeline.Target:
        return pipeline.cpu([self.level])


class Gpu:
    target = pipeline.CUDA
    #: Only one of the CPU's, which queues the work.
    threads = 1

    def __str__(self) -> str:
        return "CUDA"
