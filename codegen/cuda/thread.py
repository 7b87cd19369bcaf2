"""Lets our typed builder write the inside of a Numba intrinsic.

Numba's own operators widen (`f32 * 0.1` is a float64), and take long to compile. Through this,
device functions get exact types, and the scalar ops have one lowering for the CPU and the GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from ..llvm import BOOL, F16, F32, I32, I64, U32, VOID, Function, Operand, Type, Value, Variable

_SPACES = {"global": 1, "shared": 3}
#: Inline assembly's letter for a register, by whether it is a float and by its bits.
_REGISTERS = {
    (False, 16): "h",
    (False, 32): "r",
    (False, 64): "l",
    (True, 32): "f",
    (True, 64): "d",
}
_LIBDEVICE_NAMES = {"roundeven": "rint"}
#: NVVM and ptxas contract any plain product and sum that meet, but never these functions.
_ROUNDED = {"fadd": "add_rn", "fsub": "sub_rn", "fmul": "mul_rn"}


def ir_type(type: Type) -> Any:
    if type.kind == "float":
        return ir.FloatType() if type.bits == 32 else ir.DoubleType()
    return ir.VoidType() if type == VOID else ir.IntType(type.bits)


def ir_value(value: Value) -> Any:
    return ir.FormattedConstant(ir_type(value.type), value.text)


class Pointer(NamedTuple):
    """A pointer to global or shared memory."""

    pointer: Any
    element: Type


class _Text(ir.Instruction):  # type: ignore[misc]
    def __init__(self, block: Any, type: Type, text: str) -> None:
        super().__init__(block, ir_type(type), "text", [])
        self._text = text

    def descr(self, buffer: list[str]) -> None:
        buffer.append(f"{self._text}\n")


class Thread(Function):
    """The code of one GPU thread. Values are scalars, and NVVM reads the LLVM 7 dialect."""

    converts_f16 = True

    def __init__(self, builder: Any, capability: int) -> None:
        self.builder, self.cpu, self.capability = builder, "nvptx", capability

    def wrap(self, value: Any, type: Type) -> Value:
        return Value(self, type, value.get_reference())

    def emit(self, instruction: str) -> None:
        self.assign(VOID, instruction)

    def assign(self, type: Type, instruction: str) -> Value:
        opcode, _, rest = instruction.partition(" ")
        if opcode == "freeze":  # A GPU's conversions saturate, so there is no poison to freeze.
            return Value(self, type, rest.removeprefix(f"{type} "))
        if opcode in _ROUNDED:
            operands = (Value(self, type, x) for x in rest.removeprefix(f"{type} ").split(", "))
            name = f"__nv_{'f' if type == F32 else 'd'}{_ROUNDED[opcode]}"
            return self.named_call(name, type, *operands)
        if opcode == "fneg":
            instruction = f"fsub {self.const(type, -0.0)}, {rest.removeprefix(f'{type} ')}"
        self.builder._insert(new := _Text(self.builder.block, type, instruction))
        return self.wrap(new, type)

    def variable(self, initial: Operand, type: Type = I64) -> Variable:
        type = initial.type if isinstance(initial, Value) else type
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(ir_type(type))
        variable = _Local(self, slot, type)
        variable.value = initial
        return variable

    @contextmanager
    def if_(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        with self.builder.if_then(ir_value(condition)):
            yield

    @contextmanager
    def either(self, condition: Value) -> Iterator[tuple[Any, Any]]:
        """Yields the two branches, each to be entered by `with`."""
        with self.builder.if_else(ir_value(condition)) as branches:
            yield branches

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, end = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(ir_value(condition()), body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(end)

    # Calls

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """The libdevice function of that name."""
        values = self.unify(*operands)
        type = values[0].type
        symbol = f"__nv_{_LIBDEVICE_NAMES.get(name, name)}{'f' * (type == F32)}"
        return self.named_call(symbol, type, *values)

    def fmod(self, x: Value, y: Value) -> Value:
        return self.intrinsic("fmod", x, y)

    def named_call(self, name: str, returns: Type, *arguments: Value) -> Value:
        return self.wrap(self._call_named(name, ir_type(returns), arguments), returns)

    def _call_named(self, name: str, returns: Any, arguments: Sequence[Value]) -> Any:
        module, values = self.builder.module, list(map(ir_value, arguments))
        signature = ir.FunctionType(returns, [value.type for value in values])
        return self.builder.call(
            module.globals.get(name) or ir.Function(module, signature, name), values
        )

    def assembly(
        self, text: str, results: Sequence[Type], *operands: Value, is_pure: bool = False
    ) -> list[Value]:
        """PTX in which `$0` and so on are the results, and then the operands."""
        types = [*results, *(x.type for x in operands)]
        letters = [_REGISTERS[type.kind == "float", type.bits] for type in types]
        constraints = ["=" * (n < len(results)) + letter for n, letter in enumerate(letters)]
        returns = ir.LiteralStructType(list(map(ir_type, results)))
        if len(results) < 2:
            returns = ir_type(results[0] if results else VOID)
        signature = ir.FunctionType(returns, [ir_type(x.type) for x in operands])
        constraints += [] if is_pure else ["~{memory}"]
        code = ir.InlineAsm(signature, text, ",".join(constraints), side_effect=not is_pure)
        attributes = ["readnone" if is_pure else "convergent"]
        called = self.builder.call(code, list(map(ir_value, operands)), attrs=attributes)
        if len(results) < 2:
            return [self.wrap(called, type) for type in results]
        return [self.wrap(self.builder.extract_value(called, n), x) for n, x in enumerate(results)]

    def from_f16(self, x: Value) -> Value:
        return self.assembly("cvt.f32.f16 $0, $1;", [F32], x, is_pure=True)[0]

    def to_f16(self, x: Value) -> Value:
        return self.assembly("cvt.rn.f16.f32 $0, $1;", [F16], x, is_pure=True)[0]

    def with_overflow(self, operation: str, x: Value, y: Value) -> tuple[Value, Value]:
        """The wrapped result of "sadd" or "smul" on two i64, and whether it has wrapped."""
        pair = ir.LiteralStructType([ir.IntType(64), ir.IntType(1)])
        called = self._call_named(f"llvm.{operation}.with.overflow.i64", pair, (x, y))
        result, wrapped = (self.builder.extract_value(called, n) for n in range(2))
        return self.wrap(result, I64), self.wrap(wrapped, BOOL)

    def register(self, name: str) -> Value:
        return self.named_call(f"llvm.nvvm.read.ptx.sreg.{name}", U32).to(I64)

    def barrier(self) -> None:
        self.named_call("llvm.nvvm.barrier0", VOID)

    def shuffle(self, x: Value, lane: Value) -> Value:
        """The `x` of another lane of this warp. All 32 lanes must take part."""
        if x.type.bits > 32:
            bits, half = x.bitcast(x.type.unsigned), Type("uint", x.type.bits // 2)
            low, high = (
                self.shuffle(part.to(half), lane).to(bits.type)
                for part in (bits, bits >> half.bits)
            )
            return (high << half.bits | low).bitcast(x.type)
        if x.type.is_half:
            return self.shuffle(x.bitcast(x.type.unsigned), lane).bitcast(x.type)
        word = x.bitcast(I32) if x.type.bits == 32 else x.to(I32)
        everyone, by_index, whole_warp = (self.const(I32, n) for n in (-1, 0, 31))
        arguments = (everyone, by_index, word, lane.to(I32), whole_warp)
        pair = ir.LiteralStructType([ir.IntType(32), ir.IntType(1)])
        called = self._call_named("llvm.nvvm.shfl.sync.i32", pair, arguments)
        moved = self.wrap(self.builder.extract_value(called, 0), I32)
        return moved.bitcast(x.type) if x.type.bits == 32 else moved.to(x.type)

    # Pointer

    def shared(self, element: Type, length: int, name: str = "") -> Pointer:
        """All that ask for one `name` get the same memory."""
        module, array = self.builder.module, ir.ArrayType(ir_type(element), length)
        name = name or module.get_unique_name("shared")
        storage = module.globals.get(name) or ir.GlobalVariable(
            module, array, name, _SPACES["shared"]
        )
        storage.initializer, storage.linkage, storage.align = array(ir.Undefined), "internal", 16
        generic = self.builder.addrspacecast(storage, array.as_pointer())
        return Pointer(self.builder.bitcast(generic, ir_type(element).as_pointer()), element)

    def is_aligned(self, memory: Pointer, offset: Value, size: int) -> Value:
        address = self.builder.ptrtoint(self._address(memory, offset, 1), ir.IntType(64))
        return (self.wrap(address, I64) & (size - 1)).eq(0)

    def read(self, memory: Pointer, offset: Value, lanes: int = 1) -> list[Value]:
        """One access to `lanes` elements, which must be aligned as a whole."""
        type = memory.element
        loaded = self.builder.load(self._address(memory, offset, lanes), align=type.size * lanes)
        if lanes == 1:
            return [self.wrap(loaded, type)]
        parts = (self.builder.extract_element(loaded, ir.IntType(32)(n)) for n in range(lanes))
        return [self.wrap(part, type) for part in parts]

    def write(self, memory: Pointer, offset: Value, values: Sequence[Value]) -> None:
        address = self._address(memory, offset, len(values))
        stored = ir_value(values[0])
        if len(values) > 1:
            stored = address.type.pointee(ir.Undefined)
            for n, value in enumerate(values):
                stored = self.builder.insert_element(stored, ir_value(value), ir.IntType(32)(n))
        self.builder.store(stored, address, align=memory.element.size * len(values))

    def advanced(self, memory: Pointer, offset: Value) -> Pointer:
        return Pointer(self.builder.gep(memory.pointer, [ir_value(offset)]), memory.element)

    def reinterpreted(self, memory: Pointer, element: Type) -> Pointer:
        return Pointer(self.builder.bitcast(memory.pointer, ir_type(element).as_pointer()), element)

    def as_integer(self, memory: Pointer) -> Value:
        return self.wrap(self.builder.ptrtoint(memory.pointer, ir.IntType(64)), I64)

    def address_in(self, space: str, memory: Pointer, offset: Value) -> Value:
        """As an instruction for "global" or "shared" memory takes it."""
        address = self._address(memory, offset, 1)
        own = self.builder.addrspacecast(address, address.type.pointee.as_pointer(_SPACES[space]))
        bits = self.wrap(self.builder.ptrtoint(own, ir.IntType(64)), I64)
        return bits.to(U32) if space == "shared" else bits

    def read_volatile(self, memory: Pointer) -> Value:
        """It sees what other threads, and the host, have stored since the launch."""
        type, address = memory.element, f"{memory.pointer.type} {memory.pointer.get_reference()}"
        return self.assign(type, f"load volatile {type}, {address}, align {type.size}")

    def update_atomically(self, operation: str, memory: Pointer, x: Value) -> None:
        self.builder.atomic_rmw(operation, memory.pointer, ir_value(x), "monotonic")

    def _address(self, memory: Pointer, offset: Value, lanes: int) -> Any:
        address = self.builder.gep(memory.pointer, [ir_value(offset)], inbounds=True)
        if lanes == 1:
            return address
        return self.builder.bitcast(
            address, ir.VectorType(ir_type(memory.element), lanes).as_pointer()
        )


class _Local(Variable):
    def __init__(self, thread: Thread, slot: Any, type: Type) -> None:
        self._thread, self._pointer, self._type = thread, slot, type

    @property
    def value(self) -> Value:
        return self._thread.wrap(self._thread.builder.load(self._pointer), self._type)

    @value.setter
    def value(self, value: Operand) -> None:
        self._thread.builder.store(ir_value(self._thread.coerce(value, self._type)), self._pointer)
