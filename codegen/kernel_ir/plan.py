"""The host plan: the steps of one call, which are compiled into the artifact beside its kernels.

A step says what it reads and writes, and describes itself. Those that go through tensors are
`Work`, of which a back end may add its own kinds. The others are the host's bookkeeping.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

from ...ir.errors import Location
from ...ir.expr import LoopCounter, Size, Symbol, product
from ...ir.graph import Func, Operation
from ...ir.shapes import Shape
from .analysis import longest
from .kernel import Kernel, Recurrence
from .nodes import Buffer, limit
from .text import declared, indented, kernel_lines, ranges


class Traffic(NamedTuple):
    """One access to a buffer, and how many elements it touches at most."""

    buffer: Buffer
    elements: Size

    @staticmethod
    def whole(*buffers: Buffer) -> list[Traffic]:
        return [Traffic(buffer, product(buffer.shape)) for buffer in buffers]


class _Step(ABC):
    def reads(self) -> list[Traffic]:
        return []

    def writes(self) -> list[Traffic]:
        return []

    def buffers(self) -> list[Buffer]:
        """All that must be live while it runs."""
        return list(dict.fromkeys(x.buffer for x in [*self.reads(), *self.writes()]))

    def blocks(self) -> Sequence[list[Step]]:
        """The lists of steps within it."""
        return ()

    def with_blocks(self, change: Callable[[list[Step]], list[Step]]) -> Self:
        return self

    @abstractmethod
    def lines(self) -> Iterable[str]:
        """As text for people. Nothing reads it back."""


# Bookkeeping


@dataclass(frozen=True)
class Check(_Step):
    """Fail unless `condition` holds. A condition whose arithmetic overflows does not hold."""

    condition: Size
    error: str
    message: str
    sizes: Shape = ()

    def lines(self) -> Iterable[str]:
        yield f"check {self.condition} else {self.error}"


@dataclass(frozen=True)
class Allocate(_Step):
    buffer: Buffer

    def lines(self) -> Iterable[str]:
        yield f"allocate {declared(self.buffer)}"


@dataclass(frozen=True)
class Release(_Step):
    buffer: Buffer

    def lines(self) -> Iterable[str]:
        yield f"release {self.buffer.name}"


@dataclass(frozen=True)
class Definition(_Step):
    """Gives `symbol` a value."""

    symbol: Symbol


@dataclass(frozen=True)
class Let(Definition):
    value: Size

    def lines(self) -> Iterable[str]:
        yield f"let {self.symbol}, {self.value}"


@dataclass(frozen=True)
class Wrap(Definition):
    """What to add to an index, which counts from the end if it is negative.

    One test finds nearly every index within `length`. Only the others meet `check`.
    """

    index: Size
    length: Size
    check: Check

    def lines(self) -> Iterable[str]:
        yield f"wrap {self.symbol}, {self.index} in {self.length} else {self.check.error}"


@dataclass(frozen=True)
class Read(Definition):
    """That of a 0-d buffer."""

    buffer: Buffer

    def reads(self) -> list[Traffic]:
        return Traffic.whole(self.buffer)

    def lines(self) -> Iterable[str]:
        yield f"read {self.symbol}, {self.buffer.name}"


@dataclass(frozen=True)
class Stride(Definition):
    """The stride in bytes that the caller passed for an axis of an argument."""

    argument: Buffer
    axis: int

    def lines(self) -> Iterable[str]:
        yield f"stride {self.symbol}, {self.argument.name}, {self.axis}"


@dataclass(frozen=True)
class Total(Definition):
    """What the `Count` kernel with this `position` has counted. Its `Fill` kernels follow."""

    position: Symbol

    def lines(self) -> Iterable[str]:
        yield f"count {self.symbol}, {self.position}"


@dataclass(frozen=True)
class Length(Definition):
    """That of a vector of size ?."""

    storage: Buffer

    def buffers(self) -> list[Buffer]:
        return [self.storage]

    def lines(self) -> Iterable[str]:
        yield f"length {self.symbol}, {self.storage.name}"


@dataclass(frozen=True)
class Resize(_Step):
    """Gives the storage of `view` the length of `view`. Its first `kept` elements survive."""

    view: Buffer
    kept: Size

    def buffers(self) -> list[Buffer]:
        return [self.view.memory]

    def lines(self) -> Iterable[str]:
        yield f"resize {declared(self.view)}, keeping {self.kept}"


@dataclass(frozen=True)
class Exchange(_Step):
    """Two vectors of size ? swap their memory and their lengths."""

    first: Buffer
    second: Buffer

    def buffers(self) -> list[Buffer]:
        return [self.first, self.second]

    def lines(self) -> Iterable[str]:
        yield f"swap {self.first.name}, {self.second.name}"


@dataclass(frozen=True)
class Branch(_Step):
    """A choice between two ways of doing the same thing."""

    condition: Size
    then: list[Step]
    otherwise: list[Step]
    #: If so, a condition whose arithmetic overflows does not hold.
    may_overflow: bool = False

    def blocks(self) -> Sequence[list[Step]]:
        return self.then, self.otherwise

    def with_blocks(self, change: Callable[[list[Step]], list[Step]]) -> Self:
        return replace(self, then=change(self.then), otherwise=change(self.otherwise))

    def lines(self) -> Iterable[str]:
        return [f"if {self.condition}:", *listed(self.then), "else:", *listed(self.otherwise)]


@dataclass(frozen=True)
class Conditional(_Step):
    """A branch on data. Each side allocates and releases all buffers but the `shared`."""

    #: A 0-d bool.
    condition: Buffer
    then: list[Step]
    otherwise: list[Step]
    shared: tuple[Buffer, ...]

    def reads(self) -> list[Traffic]:
        return Traffic.whole(*self.buffers())

    def writes(self) -> list[Traffic]:
        steps = [*self.then, *self.otherwise]
        return [x for step in steps for x in step.writes() if x.buffer in self.shared]

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys([self.condition, *self.shared]))

    def blocks(self) -> Sequence[list[Step]]:
        return self.then, self.otherwise

    def with_blocks(self, change: Callable[[list[Step]], list[Step]]) -> Self:
        return replace(self, then=change(self.then), otherwise=change(self.otherwise))

    def lines(self) -> Iterable[str]:
        return [f"if {self.condition.name}:", *listed(self.then), "else:", *listed(self.otherwise)]


class Independent(NamedTuple):
    """A loop's steps touch different elements of the buffers that they share."""


class Accumulator(NamedTuple):
    """A buffer that a loop's steps only add to or multiply."""

    buffer: Buffer
    #: "sum" or "prod".
    fn: str
    #: Whether it holds a Python integer, which must not wrap.
    is_checked: bool


class InOrder(NamedTuple):
    reason: str
    #: If there are any, the steps are independent but for these.
    accumulators: tuple[Accumulator, ...] = ()


class Rotation(NamedTuple):
    """After each step of a loop, some states find their next values in other buffers."""

    #: In turn, the first of each pair takes the second's elements. It is enough to swap memory.
    moves: tuple[tuple[Buffer, Buffer], ...]
    #: After so many steps, each buffer has its own memory again.
    period: int


@dataclass(frozen=True)
class Repeat(_Step):
    """A loop that the host runs. The body allocates and releases all buffers but the `shared`."""

    body: list[Step]
    #: What counts the steps, or a 0-d bool that is read before each and says whether to go on.
    control: LoopCounter | Buffer
    shared: tuple[Buffer, ...]
    rotations: tuple[Rotation, ...]
    order: Independent | InOrder
    location: Location | None = None
    #: Whether what it only accumulates may be taken in any order.
    reorders: bool = False
    #: If it takes only some of its counter's steps: the first, and the one that it stops before.
    part: tuple[Size, Size] | None = None
    #: Whether it runs only where a faster version does not apply, and so is left as it is.
    is_fallback: bool = False
    #: For explanations: why it is not a kernel.
    obstacle: str = ""

    @property
    def counter(self) -> LoopCounter:
        assert isinstance(self.control, LoopCounter), "a while loop has no counter"
        return self.control

    @property
    def span(self) -> tuple[Size, Size]:
        """For a counted loop, as the arguments of `range`."""
        return self.part or (0, self.counter.count)

    @property
    def states(self) -> list[tuple[Buffer, Buffer]]:
        """The moves of all its rotations."""
        return [move for x in self.rotations for move in x.moves]

    @property
    def is_threaded(self) -> bool:
        """Whether its steps may come to run at the same time."""
        return isinstance(self.order, Independent) or bool(self.order.accumulators)

    @property
    def is_innermost(self) -> bool:
        return not any(isinstance(x, Repeat) for x in flattened(self.body))

    def reads(self) -> list[Traffic]:
        return Traffic.whole(*self.shared)

    def writes(self) -> list[Traffic]:
        stored = (x for step in self.body for x in step.writes() if x.buffer in self.shared)
        return [*stored, *Traffic.whole(*(state for state, _ in self.states))]

    def buffers(self) -> list[Buffer]:
        return list(self.shared)

    def blocks(self) -> Sequence[list[Step]]:
        return (self.body,)

    def with_blocks(self, change: Callable[[list[Step]], list[Step]]) -> Self:
        return replace(self, body=change(self.body))

    def lines(self) -> Iterable[str]:
        if isinstance(x := self.control, Buffer):
            yield f"while {x.name}:"
        else:
            yield f"for {f'{self.part[0]} <= ' if self.part else ''}{x} < {self.span[1]}:"
        yield from indented(["independent steps"] * isinstance(self.order, Independent))
        yield from indented([f"not a kernel, as {self.obstacle}"] * bool(self.obstacle))
        yield from listed(self.body)
        yield from indented(f"swap {state.name}, {spare.name}" for state, spare in self.states)


# Work


class Execution(NamedTuple):
    """How a scheduled step runs, in words."""

    vectors: str
    threads: str


class Work(_Step):
    """A step that goes through tensors. A back end's last pass gives each its schedule."""

    @property
    def label(self) -> str:
        """What users call this kind of work, unless it is the ordinary kind."""
        return ""

    @property
    def ops(self) -> tuple[Operation, ...]:
        """Those that were fused into it."""
        return ()

    def parts(self) -> Sequence[Work]:
        """The steps whose work it does."""
        return [self]

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        """In a call with these sizes, on a CPU with so many threads."""
        raise AssertionError(f"a {type(self).__name__} has no schedule")


@dataclass(frozen=True)
class Launch(Work):
    kernel: Kernel

    @property
    def label(self) -> str:
        return self.kernel.kind.label

    @property
    def ops(self) -> tuple[Operation, ...]:
        return self.kernel.ops

    def reads(self) -> list[Traffic]:
        return [Traffic(x.buffer, self._points(x.variables)) for x in self.kernel.loads()]

    def writes(self) -> list[Traffic]:
        kernel, at_steps = self.kernel, self.kernel.stores_at_steps()
        points = self._points(kernel.axes)
        steps = self._points(kernel.kind.loop.axes) if isinstance(kernel.kind, Recurrence) else 1
        return [Traffic(x.buffer, points * (steps if x in at_steps else 1)) for x in kernel.stores]

    def buffers(self) -> list[Buffer]:
        return self.kernel.buffers()

    def _points(self, variables: Iterable[Symbol]) -> Size:
        return product(longest(limit(axis)) for axis in self.kernel.loops_over(variables))

    def lines(self) -> Iterable[str]:
        return [f"kernel {ranges(self.kernel.axes)}:", *indented(kernel_lines(self.kernel))]


@dataclass(frozen=True)
class RoutineCall(Work):
    """Calls an algorithm that each back end has written for itself. `routines.py` has them all.

    It is skipped if its first output is empty.
    """

    routine: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    scratch: tuple[Buffer, ...] = ()
    options: Mapping[str, int] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.routine

    def reads(self) -> list[Traffic]:
        return Traffic.whole(*self.inputs)

    def writes(self) -> list[Traffic]:
        return Traffic.whole(*self.outputs)

    def buffers(self) -> list[Buffer]:
        return [*self.inputs, *self.outputs, *self.scratch]

    def lines(self) -> Iterable[str]:
        options = (f"{key} = {value}" for key, value in self.options.items())
        yield f"{self.routine} {', '.join([*(x.name for x in self.buffers()), *options])}"


Step: TypeAlias = (
    Check
    | Allocate
    | Release
    | Let
    | Wrap
    | Read
    | Stride
    | Total
    | Length
    | Resize
    | Exchange
    | Branch
    | Conditional
    | Repeat
    | Work
)


@dataclass(frozen=True)
class Plan:
    func: Func
    arguments: list[Buffer]
    results: list[Buffer]
    steps: list[Step]
    #: For an argument, when the host first copies it unless its last axis is dense.
    copies: Mapping[Buffer, Size] = field(default_factory=dict)

    @property
    def written(self) -> list[Buffer]:
        return [x for x in self.arguments if x.name in self.func.written]

    def lines(self) -> Iterable[str]:
        yield f"plan {self.func.name}({', '.join(map(declared, self.arguments))}):"
        for x, condition in self.copies.items():
            if condition != 0 and x.strides[-1] != 1:
                yield f"  copy {x.name} to dense rows" + f" if {condition}" * (condition != 1)
        yield from listed(self.steps)

    def with_work(self, rewrite: Callable[[Work], list[Step]], in_threads: bool = True) -> Plan:
        """With other steps in the place of each piece of work, however deep it lies.

        Without `in_threads`, a loop that threads share is left as it is.
        """

        def each(step: Step) -> list[Step]:
            if not in_threads and isinstance(step, Repeat) and step.is_threaded:
                return [step]
            return rewrite(step) if isinstance(step, Work) else [step.with_blocks(block)]

        def block(steps: list[Step]) -> list[Step]:
            return [new for step in steps for new in each(step)]

        return replace(self, steps=block(self.steps))

    def with_kernels(
        self, rewrite: Callable[[Kernel], list[Step]], in_threads: bool = True
    ) -> Plan:
        return self.with_work(
            lambda x: rewrite(x.kernel) if isinstance(x, Launch) else [x], in_threads
        )


def listed(steps: Iterable[Step]) -> Iterator[str]:
    return indented(line for step in steps for line in step.lines())


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step, on both sides of every branch and in every loop."""
    for step in steps:
        yield step
        for block in step.blocks():
            yield from flattened(block)


def named_in(steps: Iterable[Step]) -> set[Symbol]:
    """The symbols that they define, however deep. No loop's counter is among those."""
    return {x.symbol for x in flattened(steps) if isinstance(x, Definition)}


def with_scratch(buffers: Sequence[Buffer], steps: Iterable[Step]) -> list[Step]:
    return [*map(Allocate, buffers), *steps, *map(Release, buffers)]


def branch(condition: Size, then: list[Step], otherwise: list[Step]) -> list[Step]:
    if isinstance(condition, int):
        return then if condition else otherwise
    return [Branch(condition, then, otherwise)]
