"""A host plan and its kernels as text. It is for people: nothing reads it back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...ir import dtypes
from ...ir.expr import Symbol
from ..cpu.planning.blocks import Blocks, Matrix, Stage
from ..kernel_ir import kernel as k
from ..kernel_ir.kernel import Apply, Buffer, Const, Indexed, Kernel, Load, Node, Reduce, limit
from ..kernel_ir.plan import Allocate, Branch, Check, Launch, Plan, Repeat, Step
from .words import printable, type_of


def print_plan(plan: Plan) -> str:
    arguments = ", ".join(f"{x.name}: {type_of(x)}" for x in plan.arguments)
    lines = [f"plan {plan.func.name}({arguments}):", *_block(plan.steps)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _block(steps: Iterable[Step]) -> Iterator[str]:
    return _indented(line for step in steps for line in _step(step))


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _step(step: Step) -> Iterable[str]:
    match step:
        case Launch(kernel):
            return [f"kernel {_ranges(kernel.axes)}:", *_indented(_kernel(kernel))]
        case Branch(condition, then, otherwise):
            return [f"if {condition}:", *_block(then), "else:", *_block(otherwise)]
        case Check(condition, error):
            return [f"check {condition} else {error}"]
        case Allocate(buffer):
            return [f"allocate {buffer.name}: {type_of(buffer)}"]
        case Repeat(body, control, _, states):
            head = (
                f"while {control.name}"
                if isinstance(control, Buffer)
                else f"for {control} < {control.count}"
            )
            swaps = (f"swap {state.name}, {spare.name}" for state, spare in states)
            return [f"{head}:", *_block(body), *_indented(swaps)]
        case Blocks():
            return [f"blocks {_ranges(step.axes)}:", *_indented(_blocks(step))]
    assert isinstance(step, tuple)
    return [_record(step)]


def _blocks(blocks: Blocks) -> Iterator[str]:
    yield from (f"{name} = {value}" for name, value in blocks.parameters.items())
    yield from (f"local {x.name}: {type_of(x)}" for x in blocks.locals)
    if blocks.setup:
        yield f"unless this thread has done so for another {blocks.axes[-1]}:"
        yield from _indented(_stages(blocks.setup))
    yield from _stages(blocks.stages)


def _stages(stages: Iterable[Stage]) -> Iterator[str]:
    for stage in stages:
        yield from _step(Launch(stage)) if isinstance(stage, Kernel) else [_record(stage)]


def _record(fields: tuple[object, ...]) -> str:
    def spelt(x: object) -> str:
        if isinstance(x, Matrix):
            return f"{x.buffer.name}[{x.start} by {x.stride}]"
        return x.name if isinstance(x, Buffer) else str(x)

    return f"{type(fields).__name__.lower()} {', '.join(map(spelt, fields))}"


def _kernel(kernel: Kernel) -> Iterator[str]:
    """Each node is listed with the loop variables that it depends on, which say where it runs."""
    names: dict[Node, str] = {}
    for node in k.walk(kernel.roots):
        names[node] = f"%{len(names)}"
        variables = ", ".join(sorted(map(str, node.variables)))
        yield f"{names[node]}({variables}): {dtypes.name(node.dtype)} = {_node(node, names)}"
    if selection := kernel.selection:
        yield f"only where {names[selection.predicate]}, numbered by {selection.position}"
    if scan := kernel.scan:
        yield f"store the running {scan.fn} along {scan.axis}, from {names[scan.initial]}"
    if scatter := kernel.scatter:
        yield f"{scatter.position} = {names[scatter.place]}"
    yield from (f"{x.buffer.name}[{x.offset}] = {names[x.value]}" for x in kernel.stores)


def _node(node: Node, names: dict[Node, str]) -> str:
    operands = [names[x] for x in node.operands]
    if isinstance(node, k.State):
        return f"state {node.number}[{node.index}] of the loop over {node.axis}"
    if isinstance(node, k.Final):
        return f"the last value of state {node.number} in {operands[0]}"
    if isinstance(node, k.Loop):
        rows = zip(node.states, node.first, node.next, strict=True)
        states = "; ".join(f"{names[x]} = {names[a]}, then {names[b]}" for x, a, b in rows)
        until = f"({node.axis}) while {operands[0]}" if node.stops else _ranges(node.axes)
        return f"loop {until}: {states}"
    if isinstance(node, Indexed):
        text = f"{node.buffer.name}[{node.index}]" if isinstance(node, Load) else str(node.index)
        return text + "".join(f", {s} = {x}" for s, x in zip(node.lookups, operands, strict=True))
    if isinstance(node, Reduce):
        return f"{'dot' if node.dot else node.fn} of {operands[0]} over {_ranges(node.axes)}"
    if isinstance(node, Const):
        return repr(node.value)
    assert isinstance(node, Apply)
    return f"{node.fn}({', '.join(operands)})"


def _ranges(axes: Iterable[Symbol]) -> str:
    return f"({', '.join(f'{axis} < {limit(axis)}' for axis in axes)})"
