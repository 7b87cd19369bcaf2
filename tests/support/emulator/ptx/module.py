"""One PTX module as a C file that exports a `Program` (see driver/kernel.h)."""

from __future__ import annotations

import math

from .function import FunctionWriter
from .parser import parse
from .syntax import Function, Module, PTXError, Variable

MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
MAX_SHARED_ARRAYS = 1000


def to_c(ptx: str) -> str:
    return ModuleWriter(parse(ptx)).write()


class ModuleWriter:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.globals = {variable.name: variable for variable in module.variables}
        self.functions: dict[str, Function] = {}
        for function in module.functions:
            if self.functions.setdefault(function.name, function) is not function:
                raise PTXError(f"`{function.name}` is defined twice", function.line)
        self.granule = 16  # bytes in the narrowest access that can reach shared memory
        self._c_names = {name: f"function{n}" for n, name in enumerate(self.functions)}
        self._indices: dict[Variable, int] = {}
        self._writers = {f.name: FunctionWriter(f, self) for f in module.functions}

    def c_name(self, function: str) -> str:
        return self._c_names[function]

    def index_of(self, variable: Variable) -> int:
        if variable.size == 0 and variable.space != "shared":
            raise PTXError(f"`{variable.name}` has no size")
        return self._indices.setdefault(variable, len(self._indices))

    def write(self) -> str:
        bodies = [writer.write() for writer in self._writers.values()]
        kernels = [self._kernel(f) for f in self.module.functions if f.is_kernel]
        return "\n".join(
            [
                '#include "kernel.h"',
                *(f"static void {name}(void **);" for name in self._c_names.values()),
                *bodies,
                "static const Kernel kernels[] = {",
                *kernels,
                "};",
                "static const Variable variables[] = {",
                *map(_variable, self._indices),
                "};",
                f"const Program program = {{{self.module.version}, {self.module.target}, "
                f"{self.granule}, {len(kernels)}, {len(self._indices)}, kernels, variables}};\n",
            ]
        )

    def _kernel(self, kernel: Function) -> str:
        shared = self._shared_variables(kernel)
        if sum(v.size for v in shared) > MAX_SHARED_BYTES or len(shared) > MAX_SHARED_ARRAYS:
            raise PTXError(f"`{kernel.name}` uses too much shared memory", kernel.line)
        indices = [*sorted(map(self.index_of, shared)), -1]
        max_threads = min(math.prod(kernel.limits.get(".maxntid", [MAX_THREADS])), MAX_THREADS)
        required = [*kernel.limits.get(".reqntid", [0, 0, 0]), 1, 1][:3]
        return (
            f'{{"{kernel.name}", {self.c_name(kernel.name)}, {len(kernel.parameters)}, '
            f"(const u32[]){_braced([*(x.size for x in kernel.parameters), 0])}, "
            f"{max_threads}, {_braced(required)}, (const int[]){_braced(indices)}}},"
        )

    def _shared_variables(self, kernel: Function) -> set[Variable]:
        """Those of a kernel and of all that it calls."""
        reached = [kernel.name]
        for name in reached:
            reached += self._writers[name].callees.difference(reached)
        return {v for name in reached for v in self._writers[name].variables if v.space == "shared"}


def _variable(variable: Variable) -> str:
    initial = "".join(f"\\x{byte:02x}" for byte in variable.initial)
    return (
        f'{{"{variable.name}", {variable.space.upper()}, {variable.size}, {variable.align}, '
        f'"{initial}", {len(variable.initial)}}},'
    )


def _braced(numbers: list[int]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"
