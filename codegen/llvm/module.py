"""A module under construction: functions, globals and declarations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from ...ir import blobs
from ...ir.systems import X86_64_LINUX, System
from .function import Function
from .types import Type


class Module:
    def __init__(self, system: System = X86_64_LINUX) -> None:
        self.system = system
        self.functions: dict[str, Function] = {}
        #: Those that it reads, by name. Whoever links it must supply them.
        self.blobs: dict[str, NDArray[Any]] = {}
        self._by_code: dict[str, Function] = {}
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

    def merged(self, function: Function) -> Function:
        """Takes a finished function that nothing names yet. If it has a twin, that replaces it."""
        code = str(function).replace(f'@"{function.name}"', "", 1)
        if (twin := self._by_code.setdefault(code, function)) is not function:
            del self.functions[function.name]
        return twin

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

    def blob(self, array: NDArray[Any]) -> str:
        """The name of a global that points to its elements, which may be out of code's reach."""
        self.blobs.setdefault(name := blobs.name_of(array), array)
        return self.declare(name, f'@"{name}" = external hidden constant ptr')

    def place_blobs(self, base: str, offsets: Mapping[str, int]) -> None:
        """Define the global of each blob, which lies so many bytes after the symbol `base`."""
        self.declare(base, f'@"{base}" = external hidden constant i8')
        for name, offset in offsets.items():
            address = f'getelementptr (i8, ptr @"{base}", i64 {offset})'
            self.declare(name, f'@"{name}" = hidden constant ptr {address}')

    def placeholder(self, name: str, section: str, size: int, align: int) -> None:
        """A section of zeros, whose headers are to be rewritten."""
        zeros = f"[{size} x i8] zeroinitializer"
        self.declare(
            name, f'@"{name}" = hidden constant {zeros}, section "{section}", align {align}'
        )

    def section(self, name: str, data: bytes) -> None:
        """Export `data` as `name`, in a section of its own that is named after it."""
        section = self.system.format.section.format(name=name)
        kind = f"{self.system.format.exported}constant"
        self.declare(name, f'@"{name}" = {kind} {_bytes(data)}, section "{section}", align 8')

    def imported(self, name: str) -> str:
        """The name of a global of another library's."""
        return self.declare(name, f"@{name} = external {self.system.format.imported}global i8")

    def storage(self, name: str, size: int, *, shared: bool = False) -> str:
        """The name of a writable global of `size` zeroed bytes.

        If it is `shared`, a library has just one, however many of its modules name it. Any other
        starts a cache line, which is more than COFF can ask for a common symbol.
        """
        linkage, align = ("common hidden", 32) if shared else ("internal", 64)
        return self.declare(
            name, f'@"{name}" = {linkage} global [{size} x i8] zeroinitializer, align {align}'
        )

    def cpu_attributes(self, cpu: str) -> str:
        system = self.system
        chosen = system.processor.attributes.format(level=cpu, baseline=system.baseline)
        return f"{chosen} {system.frames}"


def _bytes(data: bytes) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'
