"""What there is to say about one overload, whether in words or in a picture."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ...ir.expr import LoopCounter, Size, product
from ...ir.graph import Func, Operation
from ..cuda.loops.launch import DeviceLoop
from ..kernel_ir.nodes import Buffer
from ..kernel_ir.plan import Execution, Launch, Plan, Traffic, Work
from ..kernel_ir.text import counted
from ..loops.forms import ON_HOST
from ..pipeline import plans
from .graph import STATE, kernel_ops
from .loops import LoopReport
from .machines import Cpu, Gpu
from .sizes import Loops, Sizes
from .words import amount, op_name, place_of, type_of

#: The text of each line of source, by file and number.
SourceText = Mapping[tuple[str, int], str]
#: Ops that broadcasting and `keepdims` add, which no one has written.
SILENT_OPS = ("expand", "reshape")


class Line(NamedTuple):
    place: str
    text: str
    ops: list[str]


class Pass(NamedTuple):
    """One launch. A target may add some to a kernel, to pack an operand or split a reduction."""

    reads: dict[Buffer, int]
    writes: dict[Buffer, int]
    execution: Execution


class FusedKernel(NamedTuple):
    number: int
    kind: str
    ops: list[Operation]
    lines: list[Line]
    inputs: list[Buffer]
    passes: list[Pass]
    #: The host's loops around it, and how often they run it if each while loop takes one step.
    loops: Loops
    runs: int

    @property
    def outputs(self) -> list[Buffer]:
        return list(self.passes[-1].writes)

    @property
    def title(self) -> str:
        notes = [self.kind] if self.kind else []
        whiles = [loop for loop in self.loops if isinstance(loop.control, Buffer)]
        if self.loops:
            times = counted(self.runs, "time") if len(whiles) < len(self.loops) else "once"
            notes.append(f"runs {times}" + " for each step of a while loop" * bool(whiles))
        return f"kernel {self.number}" + (f" ({'; '.join(notes)})" if notes else "")

    @property
    def moved(self) -> int:
        return self.runs * sum(sum(p.reads.values()) + sum(p.writes.values()) for p in self.passes)


class Unfused(NamedTuple):
    """Why a value goes through memory."""

    subject: str
    reason: str


class Report(NamedTuple):
    func: Func
    machine: str
    sizes: dict[str, int]
    kernels: list[FusedKernel]
    refusals: dict[Buffer, Unfused]
    loops: list[str]

    @property
    def signature(self) -> str:
        takes = ", ".join(f"{name}: {x.type}" for name, x in self.func.arguments.items())
        gives = ", ".join(str(x.type) for x in self.func.results)
        return f"{self.func.name}({takes}) -> {f'({gives})' if self.func.returns_tuple else gives}"

    @property
    def summary(self) -> str:
        moved = amount(sum(kernel.moved for kernel in self.kernels))
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items())
        kernels = counted(len(self.kernels), "kernel")
        return f"{kernels} for {self.machine}; {moved} moved{f' at {sizes}' if sizes else ''}"


def report(func: Func, machine: Cpu | Gpu, given: Mapping[str, int], source: SourceText) -> Report:
    """Kernels are those that fusion makes, and their passes what the target makes of them."""
    fused, fitted = plans(func, machine.target)
    sizes = Sizes(fused, given)
    launches = enumerate(filter(_is_listed, _launches(fused, fitted, sizes)), 1)
    kernels = [_kernel(n, launch, machine, sizes, source) for n, launch in launches]
    loops = LoopReport(fitted, sizes, {x.number: x.ops for x in kernels}, isinstance(machine, Cpu))
    lines = list(loops.lines(func.operations))
    return Report(fused.func, str(machine), sizes.used, kernels, _refusals(kernels), lines)


class _Launch(NamedTuple):
    #: Steps as fused that run as one, and the target's steps that run them.
    work: list[Work]
    passes: list[Work]
    loops: Loops


def _is_listed(launch: _Launch) -> bool:
    """A loop's scalar statements are no kernels, but instructions of the loop."""
    last = launch.work[-1]
    is_scalar = isinstance(last, Launch) and last.kernel.is_scalar
    return not (launch.loops and is_scalar) or isinstance(launch.passes[-1], DeviceLoop)


def _launches(fused: Plan, fitted: Plan, sizes: Sizes) -> Iterator[_Launch]:
    """A launch's last pass writes its outputs, and any before that write only scratch."""
    waiting: defaultdict[frozenset[Buffer], list[Work]] = defaultdict(list)
    for step, _ in sizes.work_in(fused.steps):
        waiting[frozenset(dict(step.writes()))].append(step)
    passes = []
    for step, loops in sizes.work_in(fitted.steps):
        passes.append(step)
        done = []
        for part in _parts(step, sizes):
            if alike := waiting[frozenset(dict(part.writes()))]:
                same = (n for n, x in enumerate(alike) if x.ops == part.ops)
                done.append(alike.pop(next(same, 0)))
        if done:
            yield _Launch(done, passes, loops)
        if done or isinstance(step, DeviceLoop):
            passes = []
    assert not any(waiting.values()), "the target runs a step that explanations do not know"


def _parts(step: Work, sizes: Sizes) -> Iterable[Work]:
    if isinstance(step, DeviceLoop):
        return (part for part, _ in sizes.work_in([step.fused]))
    return step.parts()


def _kernel(
    number: int, launch: _Launch, machine: Cpu | Gpu, sizes: Sizes, source: SourceText
) -> FusedKernel:
    stored = [x for step in launch.work for x, _ in step.writes()]
    loaded = [x for step in launch.work for x, _ in step.reads()]
    ops = kernel_ops((op for step in launch.work for op in step.ops), stored)
    # The buffer for a state's next value takes the state's place, so users need not know of it.
    moves = (x.moves for loop in launch.loops for x in loop.rotations if len(x.moves) == 1)
    states = {spare: state for ((state, spare),) in moves}

    def moved(accesses: list[Traffic]) -> dict[Buffer, int]:
        return _bytes(((states.get(x, x), count) for x, count in accesses), sizes)

    passes = [
        Pass(moved(step.reads()), moved(step.writes()), step.execution(sizes, machine.threads))
        for step in launch.passes
    ]
    outside = (x for x in loaded if len(launch.work) == 1 or x not in stored)
    inputs = dict.fromkeys(states.get(x, x) for x in outside)
    spans = (loop.span for loop in launch.loops if isinstance(loop.control, LoopCounter))
    runs = math.prod(max(sizes(stop - start), 0) for start, stop in spans)
    kind = _kind(launch) or ("" if ops else "copy")
    return FusedKernel(
        number, kind, ops, _lines(ops, source), [*inputs], passes, launch.loops, runs
    )


def _kind(launch: _Launch) -> str:
    work, last = launch.work, launch.passes[-1]
    if isinstance(last, DeviceLoop):
        return last.label
    if len(work) > 1:
        return f"{len(work)} stages, which hand over blocks of rows in cache"
    return work[0].label


def _lines(ops: Iterable[Operation], source: SourceText) -> list[Line]:
    by_line: defaultdict[tuple[str, int], list[Operation]] = defaultdict(list)
    for op in ops:
        by_line[op.location[:2] if op.location else ("", 0)].append(op)
    lines = []
    for key, there in sorted(by_line.items()):
        names = Counter(
            map(op_name, [op for op in there if op.name not in (*SILENT_OPS, STATE.name)] or there)
        )
        listed = [name if count == 1 else f"{name} x {count}" for name, count in names.items()]
        lines.append(Line(place_of(there[0].location), source.get(key, ""), listed))
    return lines


def _bytes(accesses: Iterable[tuple[Buffer, Size]], sizes: Sizes) -> dict[Buffer, int]:
    """An element counts once, however often a kernel goes back to it."""
    touched: Counter[Buffer] = Counter()
    for buffer, count in accesses:
        touched[buffer] += sizes(count)
    return {
        buffer: max(min(count, sizes(product(buffer.shape))), 0) * buffer.dtype.itemsize
        for buffer, count in touched.items()
    }


def _refusals(kernels: list[FusedKernel]) -> dict[Buffer, Unfused]:
    """Every buffer that is stored for another kernel's sake, and every one made in parts."""
    writers = Counter(x for kernel in kernels for x in kernel.outputs)
    readers = {x: kernel for kernel in kernels for x in kernel.inputs}
    in_loops = {x for kernel in kernels if kernel.loops for x in kernel.outputs}
    refusals = {}
    for buffer, count in writers.items():
        op, reader = buffer.origin, readers.get(buffer)
        if buffer.kind == "result" and count == 1 and not reader and buffer not in in_loops:
            continue
        if buffer.reason.startswith(ON_HOST):  # The list of loops says more.
            reason = "a loop carries it from step to step"
        elif buffer.reason:
            reason = buffer.reason
        elif count > 1:
            reason = "each of its parts is written by a kernel of its own"
        else:
            reason = "it is stored anyway, and is used by other loops than its own"
        what = f", the {op_name(op)} at {place_of(op.location)}" if op else ""
        refusals[buffer] = Unfused(f"{buffer.name}: {type_of(buffer)}{what}", reason)
    return refusals
