"""One function under construction: structured control flow, variables and calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING

from .libc import LIBC
from .types import BOOL, F16, F32, I32, I64, PTR, VOID, Type, pointer
from .value import Operand, Value

if TYPE_CHECKING:
    from .module import Module

_OPTNONE_LINES = 8000
#: An attribute that `machine` looks for.
FULL_PIPELINE = '"opkiln-full-pipeline"'


class Variable:
    """A mutable local. LLVM turns it back into SSA form."""

    def __init__(self, slot: Value) -> None:
        self._slot, self._type = slot, slot.pointee

    @property
    def value(self) -> Value:
        return self._slot.b.assign(self._type, f"load {self._type}, {self._slot}")

    @value.setter
    def value(self, value: Operand) -> None:
        b = self._slot.b
        b.emit(f"store {b.coerce(value, self._type)}, {self._slot}")

    def keep_in_memory(self) -> None:
        """LLVM leaves a slot as it is if any access to it is volatile."""
        self._slot.b.assign(self._type, f"load volatile {self._type}, {self._slot}")


class Function:
    """A function and the builder of its body, which generators conventionally call `b`."""

    def __init__(
        self,
        module: Module,
        name: str,
        returns: Type,
        parameters: Sequence[Type],
        *,
        cpu: str,
        exported: bool,
        attributes: str,
    ) -> None:
        self.module, self.name, self.returns, self.cpu = module, name, returns, cpu
        self.arguments = [Value(self, type, f"%a{i}") for i, type in enumerate(parameters)]
        self.is_variadic = False
        self._linkage = module.system.format.exported if exported else "internal "
        self._attributes = attributes
        self._names = count()
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._else_label = ""

    def __str__(self) -> str:
        parameters = ", ".join([*map(str, self.arguments), *["..."] * self.is_variadic])
        head = f'define {self._linkage}{self.returns} @"{self.name}"({parameters})'
        attributes = f"nounwind {self._attributes} {self.module.cpu_attributes(self.cpu)}"
        end = "ret void" if self.returns == VOID else "unreachable"
        return "\n".join([f"{head} {attributes} {{", *self._allocas, *self._lines, end, "}"])

    def share_within_library(self) -> None:
        """Other object files may call it, but it is not exported."""
        self._linkage = "hidden "

    def compile_quickly_if_long(self) -> None:
        """For code that runs little. LLVM's time grows faster than a function's length."""
        if len(self._lines) > _OPTNONE_LINES:
            self._attributes += " optnone noinline"

    def optimise_fully(self) -> None:
        """For loops that arrive as the user wrote them. Its whole module takes the long way."""
        self._attributes += f" {FULL_PIPELINE} noinline"

    @property
    def converts_f16(self) -> bool:
        """Whether there are instructions that convert between f16 and f32."""
        return self.cpu in ("x86-64-v3", "x86-64-v4")

    def from_f16(self, x: Value) -> Value:
        half, single = _native_half(x), F32.vector(x.type.lanes)
        native = self.assign(x.type, f"bitcast {x} to {half}").text
        return self.assign(single, f"fpext {half} {native} to {single}")

    def to_f16(self, x: Value) -> Value:
        # The fence keeps LLVM from doing the op before it in half precision, by library calls.
        fenced, half = self.intrinsic("arithmetic.fence", x), _native_half(x)
        result = F16.vector(x.type.lanes)
        native = self.assign(result, f"fptrunc {fenced} to {half}").text
        return self.assign(result, f"bitcast {half} {native} to {result}")

    # Instructions and constants

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, type: Type, instruction: str) -> Value:
        name = f"%v{next(self._names)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def const(self, type: Type, number: complex) -> Value:
        return Value(self, type, type.literal(number))

    def vector(self, lane: Type, numbers: Sequence[float]) -> Value:
        if len(numbers) == 1:
            return self.const(lane, numbers[0])
        lanes = ", ".join(f"{lane} {lane.literal(number)}" for number in numbers)
        return Value(self, lane.vector(len(numbers)), f"<{lanes}>")

    def poison(self, type: Type) -> Value:
        return Value(self, type, "poison")

    def address(self, symbol: str | Function, pointee: Type | None = None) -> Value:
        """A pointer to a global or a function of this module."""
        name = symbol if isinstance(symbol, str) else symbol.name
        return Value(self, pointer(pointee) if pointee else PTR, f'@"{name}"')

    def string(self, text: str) -> Value:
        """A pointer to `text`, as a C string."""
        data = text.encode(errors="backslashreplace")  # A name from a file may hold stray bytes.
        return self.address(self.module.constant(data + b"\0", align=1))

    def coerce(self, operand: Operand, type: Type) -> Value:
        if not isinstance(operand, Value):
            return self.const(type, operand)
        if operand.type[:2] != type[:2]:
            raise TypeError(f"expected {type!r}, got {operand.type!r}")
        return operand.splat(type.lanes)

    def unify(self, *operands: Operand) -> list[Value]:
        """Give numbers and scalars the type of the widest value among `operands`."""
        type = max((x.type for x in operands if isinstance(x, Value)), key=lambda t: t.lanes)
        return [self.coerce(x, type) for x in operands]

    def select(self, condition: Value, x: Operand, y: Operand) -> Value:
        """`x` where `condition` holds, else `y`. Two Python numbers give an i64."""
        if not isinstance(x, Value) and not isinstance(y, Value):
            x = self.const(I64, x)
        x, y = self.unify(x, y)
        lanes = max(condition.type.lanes, x.type.lanes)
        x, y = x.splat(lanes), y.splat(lanes)
        return self.assign(x.type, f"select {condition}, {x}, {y}")

    def min(self, x: Value, y: Operand) -> Value:
        """`x if x < y else y`, so `y` if either is NaN."""
        return self.select(x < y, x, y)

    def max(self, x: Value, y: Operand) -> Value:
        """`x if x > y else y`, so `y` if either is NaN."""
        return self.select(x > y, x, y)

    @property
    def has_fma(self) -> bool:
        return self.cpu not in ("x86-64", "x86-64-v2")

    def muladd(self, x: Operand, y: Operand, z: Operand) -> Value:
        """`x * y + z`, rounded once where the CPU has FMA and twice elsewhere.

        Not `llvm.fmuladd`, whose rounding depends on which operands LLVM finds to be constant.
        """
        x, y, z = self.unify(x, y, z)
        return self.intrinsic("fma", x, y, z) if self.has_fma else x * y + z

    def fmod(self, x: Value, y: Value) -> Value:
        """The exact remainder, with the sign of `x`."""
        return self.assign(x.type, f"frem {x}, {y.text}")

    # Memory

    def array(self, element: Type, length: int) -> Value:
        """A pointer to `length` uninitialised elements on the stack."""
        slot = Value(self, pointer(element), f"%v{next(self._names)}")
        align = 64 if length * element.size >= 1024 else 16
        self._allocas.append(f"{slot.text} = alloca [{length} x {element}], align {align}")
        return slot

    def scratch(self, element: Type, length: Value) -> Value:
        """As `array`, for a length that is known only at run time. It lasts until the return."""
        return self.assign(pointer(element), f"alloca {element}, {length}, align 16")

    def variable(self, initial: Operand, type: Type = I64) -> Variable:
        """A variable of `initial`'s type, or of `type` if `initial` is a Python number."""
        type = initial.type if isinstance(initial, Value) else type
        slot = Value(self, pointer(type), f"%v{next(self._names)}")
        self._allocas.append(f"{slot.text} = alloca {type}")
        variable = Variable(slot)
        variable.value = initial
        return variable

    def atomic_load(self, at: Value) -> Value:
        type = at.pointee
        return self.assign(type, f"load atomic {type}, {at} seq_cst, align {type.size}")

    def atomic(self, operation: str, at: Value, operand: Operand) -> Value:
        """Apply `operation` (`add`, `xchg`, ...) to memory, and return what was there before."""
        value = self.coerce(operand, at.pointee)
        return self.assign(at.pointee, f"atomicrmw {operation} {at}, {value} seq_cst")

    def compare_and_swap(self, at: Value, old: Operand, new: Operand) -> Value:
        """Whether `old` was there and has been replaced."""
        old, new = self.coerce(old, at.pointee), self.coerce(new, at.pointee)
        pair = self.assign(VOID, f"cmpxchg {at}, {old}, {new} seq_cst seq_cst")
        return self.assign(BOOL, f"extractvalue {{{at.pointee}, i1}} {pair.text}, 1")

    # Calls

    def call(self, callee: Function, *arguments: Operand) -> Value:
        types = [parameter.type for parameter in callee.arguments]
        values = [self.coerce(x, type) for x, type in zip(arguments, types, strict=True)]
        return self.call_pointer(self.address(callee), callee.returns, *values)

    def call_pointer(self, callee: Value, returns: Type, *arguments: Value) -> Value:
        return self._call(returns, f"{returns} {callee.text}", arguments)

    def extern(
        self,
        name: str,
        returns: Type,
        parameters: Sequence[Type],
        *arguments: Operand,
        variadic: bool = False,
    ) -> Value:
        """Call a function that is defined elsewhere."""
        listed = ", ".join([*map(str, parameters), *["..."] * variadic])
        self.module.declare(name, f'declare {returns} @"{name}"({listed})')
        types = [*parameters, *(x.type for x in self._variadic(arguments[len(parameters) :]))]
        values = [self.coerce(x, type) for x, type in zip(arguments, types, strict=True)]
        return self._call(returns, f'{returns} ({listed}) @"{name}"', values)

    def libc(self, name: str, *arguments: Operand) -> Value:
        """Call one of the C library functions that generated code is allowed."""
        returns, parameters, variadic = LIBC[name]
        return self.extern(name, returns, parameters, *arguments, variadic=variadic)

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """Call an intrinsic whose operands and result share one type, such as `sqrt`."""
        values = self.unify(*operands)
        type = values[0].type
        return self.extern(f"llvm.{name}.{type.mangled}", type, [type] * len(values), *values)

    def helper(
        self,
        name: str,
        returns: Type,
        body: Callable[..., Value | None],
        *arguments: Value,
        inline: bool = False,
        features: str = "",
    ) -> Value:
        """Call `body(b, *arguments)` as a function, generated once for each CPU and signature.

        It may use LLVM's `features` beyond those of the CPU.
        """
        types = [x.type for x in arguments]
        name = ".".join([name, *(t.mangled for t in (returns, *types)), self.cpu])
        if name not in self.module.functions:
            attributes = "alwaysinline" if inline else "noinline"
            attributes += f' "target-features"="{features}"' if features else ""
            b = self.module.function(name, returns, types, cpu=self.cpu, attributes=attributes)
            if (result := body(b, *b.arguments)) is not None:
                b.return_(result)
        return self.call(self.module.functions[name], *arguments)

    def _variadic(self, arguments: Sequence[Operand]) -> list[Value]:
        return [x if isinstance(x, Value) else self.const(I32, x) for x in arguments]

    def _call(self, returns: Type, callee: str, arguments: Sequence[Value]) -> Value:
        instruction = f"call {callee}({', '.join(map(str, arguments))})"
        if returns != VOID:
            return self.assign(returns, instruction)
        self.emit(instruction)
        return self.poison(VOID)

    # Control flow

    def label(self) -> str:
        """A new name for `place` and `goto`."""
        return f"b{next(self._names)}"

    def place(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{label}:"]

    def goto(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{self.label()}:"]

    def return_(self, value: Operand | None = None) -> None:
        result = "void" if value is None else self.coerce(value, self.returns)
        self._lines += [f"ret {result}", f"{self.label()}:"]

    @contextmanager
    def if_(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        then, otherwise, end = self.label(), self.label(), self.label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self._lines += [f"br {condition}, label %{then}, label %{otherwise}{weights}", f"{then}:"]
        yield
        self._lines += [f"br label %{end}", f"{otherwise}:"]
        self.place(end)
        self._else_label = end

    @contextmanager
    def else_(self) -> Iterator[None]:
        """The other branch of the `if_` that has just ended."""
        end = self._else_label
        if self._lines[-1] != f"{end}:":
            raise TypeError("else_ must directly follow if_")
        del self._lines[-2:]
        yield
        self.place(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """An endless loop. Yields the label that follows it, for `goto`."""
        top, end = self.label(), self.label()
        self.place(top)
        yield end
        self.goto(top)
        self.place(end)

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        with self.forever() as end:
            with self.if_(~condition()):
                self.goto(end)
            yield

    @contextmanager
    def loop(self, stop: Operand, *, start: Operand = 0, step: Operand = 1) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, with an i64 counter and a positive step."""
        counter = self.variable(start)
        with self.while_(lambda: counter.value < stop):
            i = counter.value
            yield i
            counter.value = self.assign(I64, f"add nsw {i}, {self.coerce(step, I64).text}")


def _native_half(x: Value) -> str:
    return f"<{x.type.lanes} x half>" if x.type.lanes > 1 else "half"
