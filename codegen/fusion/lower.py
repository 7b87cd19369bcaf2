"""From a function whose loops have their forms to its kernels and its host plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from ...ir.definition import Trait
from ...ir.expr import MAX_SIZE, Size, symbol
from ...ir.graph import Func, Operation, Value
from ...ir.shapes import Shape
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Recurrence, Store
from ..kernel_ir.nodes import Buffer, Indices, Load, Node, Placement, dense_buffer, offset
from ..kernel_ir.plan import Launch, Plan, Repeat, Step
from ..loops.placing import writes_in_place
from ..loops.recurrences import ScalarLoop
from ..op_rules.checks import checks_of
from ..op_rules.kinds import Bookkeeping, Scope, Site
from ..op_rules.table import rule_of
from .fusion import Fusion, Outputs
from .groups import CallOf, Group, HostLoop, HostRead, KernelLoop, NestOf, Stores
from .selection import fuse_selections

_STAGED = "a step computes what it assigns before it changes its state"


def lower(func: Func, dense_rows: bool = True, in_place: bool = False) -> Plan:
    """With `dense_rows`, the host must copy any argument whose last axis is not dense.

    With `in_place`, the result is written to the first argument, which the function must not read
    except as the target of a scatter.
    """
    arguments = {
        x: _argument(name, x, n, dense_rows) for n, (name, x) in enumerate(func.arguments.items())
    }
    results = [
        dense_buffer(f"result{n}", "result", x.type.dtype, x.type.shape, n)
        for n, x in enumerate(func.results)
    ]
    if in_place:
        results = [*arguments.values()][:1]
    outputs = list(zip(func.results, map(Placement.whole, results), strict=True))
    return Plan(func, [*arguments.values()], results, _block(func.operations, arguments, outputs))


def _argument(name: str, x: Value, position: int, dense_rows: bool) -> Buffer:
    dtype, shape, scalar = x.type
    strides: Shape = tuple(symbol(f"stride.{position}.{n}", -MAX_SIZE) for n in range(len(shape)))
    strides = (*strides[:-1], 1) if shape and dense_rows else strides
    return Buffer(name, "scalar" if scalar else "argument", dtype, shape, strides, position)


def _block(
    operations: list[Operation], inputs: Mapping[Value, Buffer], outputs: Outputs
) -> list[Step]:
    steps = _Lowering(Fusion(operations, inputs, outputs)).steps()
    return fuse_selections(list(steps), (place.buffer for _, place in outputs))


def _repeat(op: Operation, buffers: Mapping[Value, Buffer]) -> Repeat:
    """A loop that the host runs. Each state lives in the buffer of the loop's result."""
    body, count = op["body"], len(op.operands)
    homes = [buffers[x] for x in op.results]
    states = dict(zip(body.arguments, homes, strict=False))
    inputs = states | {x: buffers[x] for x in body.captures()}
    writes = writes_in_place(body)
    outputs: Outputs = []
    updates: Outputs = []
    spares: list[tuple[Buffer, Buffer]] = []
    for (old, home), new in zip(states.items(), body.results, strict=False):
        if new is old or new.producer in writes:
            updates.append((new, Placement.whole(home)))
        else:
            spares.append((home, _temporary("next", new)))
            outputs.append((new, Placement.whole(spares[-1][1])))
    for y, stack, axis in zip(
        body.results[count:], homes[count:], op.attributes.get("axes", ()), strict=True
    ):
        strides = list(stack.strides)
        outputs.append((y, Placement(stack, op["counter"] * strides.pop(axis), tuple(strides))))
    # What is written in place is all computed first, as it may read the states that it changes.
    staged = {x: _temporary("staged", x, _STAGED) for write in writes for x in write.operands[1:]}
    outputs += [(x, Placement.whole(buffer)) for x, buffer in staged.items()]
    steps = _block([x for x in body.operations if x not in writes], inputs, outputs)
    steps += _block(list(writes), states | staged, updates)
    shared = dict.fromkeys([*homes, *inputs.values(), *(spare for _, spare in spares)])
    control = homes[0] if op.has(Trait.MASKED) else op["counter"]
    return Repeat(steps, control, tuple(shared), tuple(spares))


def _temporary(name: str, x: Value, reason: str = "") -> Buffer:
    return replace(dense_buffer(name, "temporary", x.type.dtype, x.type.shape), reason=reason)


class _Lowering:
    """Builds, from first to last, the nodes that fusion asked for from last to first."""

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.nodes: dict[tuple[Group, Value, Indices], Node] = {}
        self.inlined = {(x.group, x.op.result, x.at): x for x in reversed(fusion.inlined)}
        self.resolve: dict[Group, Callable[[Node], Node]] = {
            group: k.rewriting(partial(self._resolved, group, group.kind.loop))
            for group in fusion.groups
            if isinstance(group.kind, KernelLoop)
        }
        self.ops: defaultdict[Group, list[Operation]] = defaultdict(list)
        for key, x in self.inlined.items():
            self._node(*key)
            self.ops[x.group].append(x.op)

    def steps(self) -> Iterator[Step]:
        groups = defaultdict(list)
        for group in reversed(self.fusion.groups):
            groups[group.position].append(group)
        checked: set[Size] = {1}
        for position, op in enumerate([*self.fusion.operations, None]):
            for check in checks_of(op) if op else ():
                if check.condition not in checked:
                    checked.add(check.condition)
                    yield check
            if op and isinstance(rule := rule_of(op), Bookkeeping):
                yield from rule.steps(op, self.fusion.buffers)
            for group in groups[position]:
                yield from self._steps_of(group)

    def _steps_of(self, group: Group) -> Iterable[Step]:
        buffers, at = self.fusion.buffers, group.at
        match kind := group.kind:
            case Stores(values):
                stores = (
                    Store(to.buffer, to.offset(at), self._node(group, x, at)) for x, to in values
                )
                return [self._launch(group, Kernel(group.axes, tuple(stores)))]
            case NestOf(op, rule, targets):
                steps = rule.steps(
                    op, Site(at, group.axes, targets, group.number), self._scope(group)
                )
                return [
                    self._launch(group, x.kernel, op) if isinstance(x, Launch) else x for x in steps
                ]
            case KernelLoop(op, loop):
                return [self._launch(group, self._loop_kernel(group, loop), op)]
            case HostLoop(op):
                return [_repeat(op, buffers)]
            case CallOf(op, routine, copy):
                inputs = [*(buffers[x] for x in op.operands[:-1]), copy]
                return [routine.call(op, *inputs, *(buffers[x] for x in op.results))]
            case HostRead():
                return []
        assert_never(kind)

    def _launch(self, group: Group, kernel: Kernel, *own: Operation) -> Launch:
        return Launch(replace(kernel, ops=(*own, *self.ops[group])))

    def _scope(self, group: Group) -> Scope:
        return Scope(partial(self._node, group), self.fusion.maps)

    def _node(self, group: Group, x: Value, at: Indices) -> Node:
        """A gather's source may come before its indices, which are then built out of turn."""
        if inlined := self.inlined.get(key := (group, x, at)):
            if key not in self.nodes:
                op, rule, _, _, access = inlined
                self.nodes[key] = rule.element(op, at, access, self._scope(group))
            return self.nodes[key]
        if isinstance(kind := group.kind, KernelLoop) and kind.loop.defines(x):
            return self.resolve[group](kind.loop.node(x, at))
        buffer = self.fusion.buffers[x]
        if buffer.data is not None and _is_literal(buffer.data):
            return k.const(buffer.dtype, buffer.data.item())
        return k.load(buffer, offset(at, buffer.strides), self._scope(group).lookups(at))

    def _resolved(self, group: Group, loop: ScalarLoop, node: Node) -> Node:
        """A scalar loop has a load in the place of each element from outside it."""
        return self._node(group, *loop.outside[node.buffer]) if isinstance(node, Load) else node

    def _loop_kernel(self, group: Group, loop: ScalarLoop) -> Kernel:
        buffers = self.fusion.buffers
        stores = (
            Store(buffers[x], offset(at, buffers[x].strides), node) for x, at, node in loop.results
        )
        return Kernel(group.axes, tuple(stores), Recurrence(loop.loop)).rewritten(
            self.resolve[group]
        )


def _is_literal(data: NDArray[Any]) -> bool:
    """A Python number would lose the sign and the payload of a NaN."""
    if data.size != 1 or data.item() == data.item():
        return data.size == 1
    return data.tobytes() == np.array(np.nan, data.dtype).tobytes()
