"""Compiles a host plan into one C function, so that a call crosses from Python only once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, assert_never

from ..ir import blobs, dtypes, shapes
from ..ir.expr import MAX_SIZE, LoopCounter, Size, Symbol, product
from ..ir.sizes import maximum
from . import abi
from .kernel_ir.analysis import longest
from .kernel_ir.nodes import Buffer
from .kernel_ir.plan import (
    Allocate,
    Branch,
    Check,
    Conditional,
    Exchange,
    Length,
    Let,
    Plan,
    Read,
    Release,
    Repeat,
    Resize,
    Step,
    Stride,
    Total,
    Work,
    Wrap,
)
from .llvm import BOOL, I32, I64, PTR, U64, Function, Module, Record, Value, Variable
from .overlap import Footprint
from .scalar.integers import CheckedIntegers, Integers

_CHECKS_BETWEEN_POLLS = 1 << 12
#: Each would be a phi at the exit, of every way out. LLVM compares all of those with one another.
_MOST_PROMOTED_OWNERS = 32
#: In elements.
_LEAST_CAPACITY = 16


class _Extent(NamedTuple):
    """The elements of a vector of size ?, and those that its memory has room for."""

    length: Variable
    capacity: Variable


def entry_point(module: Module, symbol: str, cpu: str = "") -> Function:
    """A function of the C ABI. With `cpu`, it is for that level alone, and is not exported."""
    return module.function(symbol, I32, [PTR, PTR], cpu=cpu, exported=not cpu)


class Host(ABC):
    """All that does not depend on where the kernels run."""

    def __init__(self, b: Function, plan: Plan) -> None:
        """`b` gives a status, and its first argument is the context."""
        self.b, self.plan = b, plan
        #: The caller's, and the one that gets our messages.
        self.context = self.report = abi.CONTEXT.at(b.arguments[0])
        self.symbols: dict[Symbol, Value] = {}
        self.pointers: dict[Buffer, Value] = {}
        self._status = b.variable(abi.OK, I32)
        self._exit = b.label()
        #: Memory to release on the way out, null while there is none.
        self._owned: dict[Buffer, Variable] = {}
        self._extents: dict[Buffer, _Extent] = {}

    # What a target supplies

    @abstractmethod
    def begin(self) -> None:
        """Get ready to launch kernels."""

    @abstractmethod
    def argument(self, buffer: Buffer, tensor: Record) -> Value:
        """The argument's data. Gives its stride symbols their values."""

    @abstractmethod
    def read(self, buffer: Buffer) -> Value:
        """A host pointer to the element of a 0-d buffer."""

    @abstractmethod
    def run(self, step: Work) -> None:
        """One of the kinds that the target's last pass leaves."""

    @abstractmethod
    def count(self, position: Symbol) -> Value: ...

    def take_arguments(self, tensors: list[Record]) -> None:
        for buffer, tensor in zip(self.plan.arguments, tensors, strict=True):
            take = self.scalar if buffer.kind == "scalar" else self.argument
            self.pointers[buffer] = take(buffer, tensor)

    def scalar(self, buffer: Buffer, tensor: Record) -> Value:
        return tensor["data"]

    def constant(self, buffer: Buffer) -> Value:
        """Its elements, which lie in the artifact."""
        b, data = self.b, buffer.data
        assert data is not None
        if blobs.is_blob(data):
            return b.address(b.module.blob(data), PTR).load()
        return b.address(b.module.constant(data.tobytes() or b"\0"))

    def write_back(self, buffer: Buffer, tensor: Record) -> None:  # noqa: B027
        """For a written argument, if `argument` may have copied it."""

    def copy(self, target: Value, source: Value, size: Value) -> None:
        """There is at least one byte."""
        self.b.libc("memcpy", target, source, size)

    # The plan

    def emit(self) -> None:
        with self.frame():
            self._call()

    def _call(self) -> None:
        tensors = [abi.TENSOR.at(self.b.arguments[1], x.position) for x in self.plan.arguments]
        for buffer, tensor in zip(self.plan.arguments, tensors, strict=True):
            self._match(buffer, tensor)
        self._refuse_overlaps(tensors)
        self.begin()
        self.take_arguments(tensors)
        self.block(self.plan.steps)
        for buffer in self.plan.written:
            self.write_back(buffer, tensors[buffer.position])

    @contextmanager
    def frame(self) -> Iterator[None]:
        """The body of the function. Every way out of it releases what it still owns."""
        b, start, body = self.b, self.b.label(), self.b.label()
        b.goto(start)
        b.place(body)
        yield
        b.place(self._exit)
        for buffer in self._owned:
            self.release(buffer)
        b.return_(self._status.value)
        b.place(start)  # Only now do we know which variables must start out as 0.
        for variable in (*self._owned.values(), *(x for xs in self._extents.values() for x in xs)):
            variable.value = 0
        for owner in self._owned.values() if len(self._owned) > _MOST_PROMOTED_OWNERS else ():
            owner.keep_in_memory()
        b.goto(body)

    def _match(self, buffer: Buffer, tensor: Record) -> None:
        """Check one argument against the signature, and learn the sizes that it names."""
        wanted = self.plan.func.arguments[buffer.name].type
        message = f"{buffer.name} must be {wanted}"
        kind = tensor["dtype"].ne(dtypes.code(buffer.dtype)) | tensor["rank"].ne(wanted.rank)
        self.fail_if(kind, abi.MISMATCH, message)
        for axis, size in enumerate(buffer.shape):
            actual = tensor["shape"][axis]
            if isinstance(size, Symbol) and size not in self.symbols:
                self.symbols[size] = actual
                self.fail_if(actual.to(U64) > MAX_SIZE, abi.MISMATCH, message)
            else:
                self.fail_if(actual.ne(self.size(size)), abi.MISMATCH, message)

    def _refuse_overlaps(self, tensors: list[Record]) -> None:
        """The plan takes a write to one element to change no other."""
        arrays = (
            [x for x in self.plan.arguments if x.kind == "argument"] if self.plan.written else []
        )
        memory = {
            x: Footprint.of(tensors[x.position], len(x.shape), x.dtype.itemsize) for x in arrays
        }
        for x in self.plan.written:
            message = f"{x.name} is written, so its elements must not overlap one another"
            self.fail_if(memory[x].meets_itself(), abi.ERRORS["ValueError"], message)
            for other in (y for y in arrays if y is not x):
                message = f"{x.name} is written, so it must not overlap {other.name}; pass a copy"
                self.fail_if(memory[x].meets(memory[other]), abi.ERRORS["ValueError"], message)

    def block(self, steps: Iterable[Step]) -> None:
        for step in steps:
            match step:
                case Check(condition, error, message, sizes):
                    self.fail_if(self._fails(condition), abi.ERRORS[error], message, *sizes)
                case Allocate(buffer) if buffer.is_unsized:
                    pass  # It gets memory when it is resized.
                case Resize(view, kept):
                    self.resize(view, kept)
                case Length(symbol, storage):
                    self.symbols[symbol] = self._extent(storage).length.value
                case Exchange(first, second):
                    self._exchange(first, second)
                case Allocate(buffer):
                    self.pointers[buffer] = self.allocate(buffer)
                case Release(buffer):
                    self.release(buffer)
                case Read(symbol, buffer):
                    self.symbols[symbol] = self.integer(buffer)
                case Let(symbol, value):
                    self.symbols[symbol] = self.size(value)
                case Wrap():
                    self.symbols[step.symbol] = self._wrap(step)
                case Stride(symbol, argument, axis):
                    tensor = abi.TENSOR.at(self.b.arguments[1], argument.position)
                    self.symbols[symbol] = tensor["strides"][axis]
                case Total(symbol, position):
                    self.symbols[symbol] = self.count(position)
                case Conditional(condition, then, otherwise):
                    with self.b.if_(self.integer(condition).ne(0)):
                        self.block(then)
                    with self.b.else_():
                        self.block(otherwise)
                case Repeat():
                    self.repeat(step)
                case Work():
                    self.run(step)
                case Branch(condition, then, otherwise, may_overflow):
                    with self.b.if_(
                        ~self._fails(condition) if may_overflow else self.size(condition).ne(0)
                    ):
                        self.block(then)
                    with self.b.else_():
                        self.block(otherwise)
                case _:
                    assert_never(step)

    def _wrap(self, step: Wrap) -> Value:
        b, checked = self.b, CheckedIntegers(self.b, self.symbols)
        index, length, added = (
            checked(step.index),
            self.size(maximum(step.length, 0)),
            b.variable(0),
        )
        with b.if_((index.to(U64) >= length.to(U64)) | checked.overflowed, rare=True):
            self.block([step.check])
            added.value = length
        return added.value

    def _fails(self, condition: Size) -> Value:
        checked = CheckedIntegers(self.b, self.symbols)
        return checked(condition).eq(0) | checked.overflowed

    def integer(self, buffer: Buffer) -> Value:
        return self.integer_at(self.read(buffer), buffer)

    def integer_at(self, address: Value, buffer: Buffer) -> Value:
        element = address.pointing_to(abi.memory_type(buffer.dtype))
        return element.load().to(abi.register_type(buffer.dtype)).to(I64)

    def repeat(self, step: Repeat) -> None:
        b, done = self.b, self.b.variable(0)
        homes = {buffer: self.pointers[buffer] for pair in step.states for buffer in pair}
        memory = {buffer: b.variable(home) for buffer, home in homes.items()}
        with self.each_step(step):
            self.pointers |= {buffer: x.value for buffer, x in memory.items()}
            self.block(step.body)
            for x, y in step.states:
                memory[x].value, memory[y].value = memory[y].value, memory[x].value
            done.value += 1
        self.pointers |= homes
        for moves, period in step.rotations:  # The elements catch up with the pointers.
            state = moves[0][0]
            size = self.size(product(state.shape) * state.dtype.itemsize)
            with b.loop(b.select(size > 0, done.value % period, 0)):
                for x, y in moves:
                    self.copy(homes[x], homes[y], size)

    @contextmanager
    def each_step(self, step: Repeat) -> Iterator[None]:
        """A loop that polls before its steps."""
        b, control = self.b, step.control
        if isinstance(control, LoopCounter):
            only_checks = all(isinstance(x, Check) for x in step.body)
            start, stop = map(self.size, step.span)
            with b.loop(stop, start=start) as i:
                self.symbols[control] = i
                with b.if_((i % (_CHECKS_BETWEEN_POLLS if only_checks else 1)).eq(0)):
                    self.poll()
                yield
        else:
            with b.while_(lambda: self.integer(control).ne(0)):
                self.poll()
                yield

    def poll(self) -> None:
        self.fail_if(abi.poll(self.context), abi.STOPPED, abi.STOPPED_MESSAGE)

    # Services for the steps, and for targets

    def size(self, x: Size) -> Value:
        return Integers(self.b, self.symbols)(x)

    def pointer(self, buffer: Buffer) -> Value:
        if buffer.storage and buffer not in self.pointers:
            return self.owner(buffer.storage).value
        return self.constant(buffer) if buffer.kind == "constant" else self.pointers[buffer]

    @contextmanager
    def unless_empty(self, sizes: Iterable[Size]) -> Iterator[None]:
        smallest = self.b.const(I64, 1)
        for size in sizes:
            smallest = self.b.min(smallest, self.size(longest(size)))
        with self.b.if_(smallest > 0):
            yield

    def fail_if(self, failed: Value, status: int, message: str, *sizes: Size | Value) -> None:
        """Leave with `status`, and with `sizes` in the `{}` holes of `message`."""
        b, name = self.b, self.plan.func.name
        with b.if_(failed, rare=True):
            if sizes:
                checked = CheckedIntegers(b, self.symbols)
                values = [x if isinstance(x, Value) else checked(x) for x in sizes]
                if checked.overflowed.text != b.const(BOOL, False).text:
                    # The message would show the size wrapped, and so give another cause.
                    self.fail_if(
                        checked.overflowed, status, "a size or a Python integer overflows 64 bits"
                    )
                holes = [part.replace("%", "%%") for part in message.split("{}")]
                template = b.string(f"{name.replace('%', '%%')}: {'%lld'.join(holes)}")
                b.libc("snprintf", self.report.field("text"), abi.MESSAGE_SIZE, template, *values)
            self.report["message"] = (
                self.report.field("text") if sizes else b.string(f"{name}: {message}")
            )
            self.leave(status)

    def leave(self, status: Value | int) -> None:
        self._status.value = status
        self.b.goto(self._exit)

    @contextmanager
    def on_failure(self, handle: Callable[[], None]) -> Iterator[None]:
        """Every way out of the function from within first takes code that may fail in its stead."""
        b, outer, symbols = self.b, self._exit, dict(self.symbols)
        b.goto(body := b.label())
        b.place(inner := b.label())
        handle()
        b.goto(outer)
        b.place(body)
        self._exit, self.symbols = inner, symbols
        yield
        self._exit = outer

    def allocate(self, buffer: Buffer) -> Value:
        b, shape, holes = self.b, buffer.shape, shapes.holes(buffer.shape)
        checked = CheckedIntegers(b, self.symbols)
        size = checked(product(shape) * buffer.dtype.itemsize)
        too_big = f"a tensor of shape {holes} is too big"
        self.fail_if(checked.overflowed, abi.ERRORS["ValueError"], too_big, *shape)
        if buffer.kind == "result":
            sizes = b.array(I64, max(len(shape), 1))
            for axis, length in enumerate(shape):
                sizes[axis] = self.size(length)
            numbers = (buffer.position, dtypes.code(buffer.dtype), len(shape))
            call = (self.context.address, *(b.const(I32, n) for n in numbers), sizes)
            memory = b.call_pointer(self.context["allocate_result"], PTR, *call)
        else:
            memory = self.owner(buffer).value = self.acquire(size)
        no_memory = f"cannot allocate {{}} bytes for a tensor of shape {holes}"
        with b.if_(memory.eq(0), rare=True):
            if buffer.kind == "result" and len(shape) > 2:  # NumPy limits an empty array's sizes.
                self.fail_if(size.eq(0), abi.ERRORS["ValueError"], too_big, *shape)
            self.fail_if(b.const(BOOL, True), abi.ERRORS["MemoryError"], no_memory, size, *shape)
        return memory

    def resize(self, view: Buffer, kept: Size) -> None:
        b, storage, itemsize = self.b, view.memory, view.dtype.itemsize
        owner, (length, capacity) = self.owner(storage), self._extent(storage)
        length.value = wanted = self.size(view.shape[0])
        with b.if_(owner.value.eq(0) | (wanted > capacity.value), rare=True):
            no_memory = (abi.ERRORS["MemoryError"], "cannot allocate room for {} elements", wanted)
            self.fail_if(wanted > MAX_SIZE // itemsize, *no_memory)
            capacity.value = b.max(wanted + self.size(kept), _LEAST_CAPACITY)
            memory = self.acquire(capacity.value * itemsize)
            self.fail_if(memory.eq(0), *no_memory)
            old, owner.value = owner.value, memory
            with b.if_(old.ne(0)):
                with self.unless_empty([kept]):
                    self.copy(memory, old, self.size(kept) * itemsize)
                self.give_back(old)

    def _exchange(self, *pair: Buffer) -> None:
        for x, y in zip(*((self.owner(x), *self._extent(x)) for x in pair), strict=True):
            x.value, y.value = y.value, x.value

    def _extent(self, storage: Buffer) -> _Extent:
        if storage not in self._extents:
            self._extents[storage] = _Extent(*(Variable(self.b.array(I64, 1)) for _ in range(2)))
        return self._extents[storage]

    def acquire(self, size: Value) -> Value:
        return abi.allocate(self.context, size)

    def give_back(self, memory: Value) -> None:
        abi.release(self.context, memory)

    def owner(self, buffer: Buffer) -> Variable:
        """Where to put scratch memory for `buffer`, so that every way out releases it."""
        if buffer not in self._owned:
            self._owned[buffer] = Variable(self.b.array(PTR, 1))
        return self._owned[buffer]

    def release(self, buffer: Buffer) -> None:
        if owner := self._owned.get(buffer):
            with self.b.if_(owner.value.ne(0)):
                self.give_back(owner.value)
                owner.value = 0
