"""From the groups that fusion has made to their kernels and other steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from ...ir.expr import Size
from ...ir.graph import Operation, Value
from ..kernel_ir import nodes as k
from ..kernel_ir.accumulations import as_reductions
from ..kernel_ir.kernel import Kernel, Recurrence, Store
from ..kernel_ir.nodes import Indices, Load, Node, offset
from ..kernel_ir.plan import InOrder, Launch, Repeat, Step
from ..loops.recurrences import ScalarLoop
from ..op_rules.checks import new_checks
from ..op_rules.kinds import Bookkeeping, Scope, Site
from ..op_rules.table import rule_of
from .fusion import Fusion
from .groups import CallOf, CheckLoop, Group, HostRead, KernelLoop, NestOf, Stores
from .selection import fuse_selections


def lower_fused(fusion: Fusion, checked: set[Size]) -> list[Step]:
    """The conditions in `checked` are known to hold. Those that it checks are added."""
    steps = list(_Lowering(fusion).steps(checked))
    return fuse_selections(steps, (place.buffer for _, place in fusion.outputs))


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

    def steps(self, checked: set[Size]) -> Iterator[Step]:
        groups = defaultdict(list)
        for group in reversed(self.fusion.groups):
            groups[group.position].append(group)
        for position, op in enumerate([*self.fusion.operations, None]):
            yield from new_checks(op, checked) if op else ()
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
            case CheckLoop(op):
                body = lower_fused(Fusion(op["body"].operations, {}, []), {1})
                return [Repeat(body, op["counter"], (), (), InOrder("it holds only checks"))]
            case CallOf(op, routine, keys):
                inputs = [
                    keys if n == routine.keys else buffers[x] for n, x in enumerate(op.operands)
                ]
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
        kernel = Kernel(group.axes, tuple(stores), Recurrence(loop.loop))
        return as_reductions(kernel.rewritten(self.resolve[group]), loop.free_axes, loop.is_alone)


def _is_literal(data: NDArray[Any]) -> bool:
    """A Python number would lose the sign and the payload of a NaN."""
    if data.size != 1 or data.item() == data.item():
        return data.size == 1
    return data.tobytes() == np.array(np.nan, data.dtype).tobytes()
