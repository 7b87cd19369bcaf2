"""A module under construction: functions, globals and declarations."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.systems import X86_64_LINUX, System
from .function import Function
from .types import Type


class Module:
    def __init__(self, system: System = X86_64_LINUX) -> None:
        self.system = system
        self.functions: dict[str, Function] = {}
        self._globals: dict[str, str] = {}
        self._constants: dict[tuple[bytes, int], str] = {}

    def __str__(self) -> str:
        triple = f'target triple = "{self.system.triple}"'
        return "\n".join([triple, *self._globals.values(), *map(str, self.functions.values()), ""])

    def function(
        self,
        name: str,
        returns: Type,
        parameters: Sequence[Type],
        *,
        cpu: str = "",
        exported: bool = False,
        attributes: str = "",
    ) -> Function:
        """Start a function that may use the instructions of `cpu`, a level's name."""
        cpu = cpu or self.system.baseline
        if name in self.functions:
            raise ValueError(f"{name} is already defined")
        self.functions[name] = Function(
            self, name, returns, parameters, cpu=cpu, exported=exported, attributes=attributes
        )
        return self.functions[name]

    def declare(self, name: str, text: str) -> str:
        """Add a top-level line of LLVM IR that declares or defines `name`, once."""
        self._globals.setdefault(name, text)
        return name

    def constant(self, data: bytes, align: int = 64) -> str:
        """The name of a read-only global that holds `data`."""
        name = self._constants.setdefault((data, align), f"constant.{len(self._constants)}")
        if name not in self._globals:
            self.declare(name, f'@"{name}" = private constant {_bytes(data)}, align {align}')
        return name

    def section(self, name: str, data: bytes) -> None:
        """Export `data` as `name`, in a section of its own that is named after it."""
        section = self.system.format.section.format(name=name)
        self.declare(name, f'@"{name}" = constant {_bytes(data)}, section "{section}", align 8')

    def storage(self, name: str, size: int) -> str:
        """The name of a writable global of `size` zeroed bytes, on its own cache line."""
        return self.declare(
            name, f'@"{name}" = internal global [{size} x i8] zeroinitializer, align 64'
        )

    def cpu_attributes(self, cpu: str) -> str:
        return self.system.processor.attributes.format(level=cpu, baseline=self.system.baseline)


def _bytes(data: bytes) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'
