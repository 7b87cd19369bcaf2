"""One PTX function as a C function: its names, its frame and its statements."""

from __future__ import annotations

from collections import ChainMap
from itertools import count

from . import table
from .operands import Op
from .syntax import Function, Instruction, Label, PTXError, Variable

# Scratch space that any rule may use within one instruction. `carry` alone outlives it.
SCRATCH = "Register t, vector[10]; u128 wide; void *p; u8 carry = 0; u32 laps = 0;"
MAX_LOCAL_BYTES = 512 * 1024


class FunctionWriter:
    def __init__(self, function: Function, module) -> None:
        self.function = function
        self.module = module
        self.scope = ChainMap({}, module.globals)
        self.callees: set[str] = set()
        self.variables: set[Variable] = set()  # those of the module's that it uses
        self._numbers = count()
        self._places: dict[int, str] = {}  # the C for each declaration, by identity
        self._registers = 0
        self._frame: list[str] = []
        self._local_sizes: list[int] = []
        self._passed_labels: set[str] = set()

    def write(self) -> str:
        function = self.function
        for index, parameter in enumerate(function.results + function.parameters):
            if parameter.space != "param":
                raise PTXError("only `.param` parameters are supported", parameter.line)
            self.scope[parameter.name] = parameter
            self._places[id(parameter)] = f"(u8 *)parameters[{index}]"
        body = self._block(function.body)
        if sum(self._local_sizes) > MAX_LOCAL_BYTES:
            raise PTXError(f"`{function.name}` has too much local memory", function.line)
        return "\n".join(
            [
                f"/* {function.name} */",
                f"static void {self.module.c_name(function.name)}(void **parameters) {{",
                f"Register r[{self._registers + 1}]; {SCRATCH}",
                *self._frame,
                *body,
                f"done: emu_pop_locals({len(self._local_sizes)});",
                "}",
            ]
        )

    def lookup(self, name: str) -> Variable:
        found = self.scope.get(name)
        if not isinstance(found, Variable):
            raise PTXError(f"unknown register or variable `{name}`")
        return found

    def register(self, name: str) -> str:
        variable = self.lookup(name)
        if variable.space != "reg":
            raise PTXError(f"`{name}` is not a register")
        if id(variable) not in self._places:
            self._places[id(variable)] = f"r[{self._registers}]"
            self._registers += 1
        return self._places[id(variable)]

    def parameter(self, name: str) -> str:
        """A pointer to the bytes of a parameter."""
        variable = self.lookup(name)
        if variable.space != "param":
            raise PTXError("parameters can be reached only by name")
        return self._places[id(variable)]

    def address_of(self, name: str) -> str:
        """A variable's address in its own state space."""
        variable = self.lookup(name)
        if variable.space == "param":
            raise PTXError("the address of a parameter is not supported")
        if variable.space == "local":
            return self._places[id(variable)]
        self.variables.add(variable)
        return f"emu_addresses[{self.module.index_of(variable)}]"

    def label(self, name: str) -> tuple[str, bool]:
        """A label's name in C, and whether a jump to it goes backwards."""
        found = self.scope.get(name)
        if not isinstance(found, Label):
            raise PTXError(f"unknown label `{name}`")
        place = self._places[id(found)]
        return place, place in self._passed_labels

    def _block(self, statements: list) -> list[str]:
        self.scope = self.scope.new_child()
        for statement in statements:
            if isinstance(statement, Label):
                self.scope[statement.name] = statement
                self._places[id(statement)] = f"label{next(self._numbers)}"
        lines = []
        for statement in statements:
            if isinstance(statement, Variable):
                self._declare(statement)
            elif isinstance(statement, Instruction):
                lines.append(self._instruction(statement))
            elif isinstance(statement, Label):
                self._passed_labels.add(self._places[id(statement)])
                lines.append(f"{self._places[id(statement)]}:;")
            else:
                lines += self._block(statement)
        self.scope = self.scope.parents
        return lines

    def _declare(self, variable: Variable) -> None:
        self.scope[variable.name] = variable
        if variable.space not in ("param", "local"):
            return
        name = self._places[id(variable)] = f"{variable.space}{next(self._numbers)}"
        if variable.space == "param":
            self._frame.append(f"_Alignas(16) u8 {name}[{variable.size}];")
            return
        self._local_sizes.append(variable.size)
        self._frame += [
            f"_Alignas(16) u8 {name}_bytes[{variable.size}];",
            f'u64 {name} = emu_push_local("{variable.name}", {name}_bytes, {variable.size}, '
            f"{variable.align}, {variable.line});",
        ]

    def _instruction(self, instruction: Instruction) -> str:
        op = Op(instruction, self)
        try:
            code = table.translate(op)
            if instruction.guard:
                code = f"if ({op.read(instruction.guard, 'pred')}) {{ {code} }}"
        except (PTXError, ValueError) as error:
            raise PTXError(f"{error} in `{instruction.opcode}`", instruction.line) from None
        return f"{code} /* {instruction.line} */"
