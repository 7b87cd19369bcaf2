"""What there is to say about one overload, whether in words or in a picture."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir.expr import Size, product
from ...ir.graph import Func, Operation
from ..kernel import Buffer
from ..plan import Launch, Sort
from . import steps
from .machines import Cpu, Execution, Gpu
from .sizes import Sizes
from .steps import Work
from .words import amount, counted, op_name, type_of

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


@dataclass(eq=False)
class FusedKernel:
    title: str
    ops: list[Operation]
    lines: list[Line]
    inputs: list[Buffer]
    outputs: list[Buffer]
    passes: list[Pass] = field(default_factory=list)

    @property
    def moved(self) -> int:
        return sum(sum(p.reads.values()) + sum(p.writes.values()) for p in self.passes)


class Refusal(NamedTuple):
    """Why a value goes through memory."""

    subject: str
    reason: str


class Report(NamedTuple):
    func: Func
    machine: str
    sizes: dict[str, int]
    kernels: list[FusedKernel]
    refusals: dict[Buffer, Refusal]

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
    fused, fitted = machine.plans(func)
    sizes = Sizes(fused, given)
    work = list(steps.work_in(fused.steps, sizes))
    order = {op: n for n, op in enumerate(fused.func.operations)}
    kernels = [_kernel(number, step, order, source) for number, step in enumerate(work, 1)]
    current = 0
    for step in steps.work_in(fitted.steps, sizes):
        reads, writes = (_bytes(x, sizes) for x in (steps.reads(step), steps.writes(step)))
        kernels[current].passes.append(Pass(reads, writes, machine.execution(step, sizes)))
        # A kernel's last pass writes its outputs, and any before that write only scratch.
        current += set(writes) == set(kernels[current].outputs)
    return Report(fused.func, str(machine), sizes.used, kernels, _refusals(work, kernels))


def _kernel(
    number: int, step: Work, order: Mapping[Operation, int], source: SourceText
) -> FusedKernel:
    inputs, outputs = (list(dict(x)) for x in (steps.reads(step), steps.writes(step)))
    ops = list(step.kernel.ops) if isinstance(step, Launch) else []
    # An op that is put together in memory, such as a concat, is computed by no one kernel.
    ops = sorted({*ops, *(x.origin for x in outputs if x.origin)}, key=order.__getitem__)
    return FusedKernel(f"kernel {number}{_kind(step)}", ops, _lines(ops, source), inputs, outputs)


def _kind(step: Work) -> str:
    if not isinstance(step, Launch):
        return " (sort)" if isinstance(step, Sort) else " (search)"
    if step.kernel.selection:
        return " (fill)" if step.kernel.stores else " (count)"
    return " (scan)" if step.kernel.scan else " (scatter)" if step.kernel.scatter else ""


def _lines(ops: Iterable[Operation], source: SourceText) -> list[Line]:
    by_line: defaultdict[tuple[str, int], list[Operation]] = defaultdict(list)
    for op in ops:
        by_line[op.location[:2] if op.location else ("", 0)].append(op)
    lines = []
    for key, there in sorted(by_line.items()):
        names = Counter(map(op_name, [op for op in there if op.name not in SILENT_OPS] or there))
        listed = [name if count == 1 else f"{name} x {count}" for name, count in names.items()]
        lines.append(Line(_place(there[0]), source.get(key, ""), listed))
    return lines


def _place(op: Operation) -> str:
    return f"{os.path.basename(op.location.file)}:{op.location.line}" if op.location else "?"


def _bytes(accesses: Iterable[tuple[Buffer, Size]], sizes: Sizes) -> dict[Buffer, int]:
    """An element counts once, however often a kernel goes back to it."""
    touched: Counter[Buffer] = Counter()
    for buffer, count in accesses:
        touched[buffer] += sizes(count)
    return {
        buffer: max(min(count, sizes(product(buffer.shape))), 0) * buffer.dtype.itemsize
        for buffer, count in touched.items()
    }


def _refusals(work: list[Work], kernels: list[FusedKernel]) -> dict[Buffer, Refusal]:
    """Every buffer that is stored for another kernel's sake, and every one made in parts."""
    writers = Counter(x for kernel in kernels for x in kernel.outputs)
    readers = {x: step for step, kernel in zip(work, kernels, strict=True) for x in kernel.inputs}
    refusals = {}
    for buffer, count in writers.items():
        op, reader = buffer.origin, readers.get(buffer)
        if buffer.reason:
            reason = buffer.reason
        elif count > 1:
            reason = "each of its parts is written by a kernel of its own"
        elif reader is None:
            continue
        elif not isinstance(reader, Launch):
            reason = "a sort or a search takes its keys from memory"
        elif op and op.name == "nonzero":
            reason = "what uses the positions is more than one pass over them, in order"
        else:
            reason = "it is stored anyway, and is used by other loops than its own"
        what = f", the {op_name(op)} at {_place(op)}" if op else ""
        refusals[buffer] = Refusal(f"{buffer.name}: {type_of(buffer)}{what}", reason)
    return refusals
