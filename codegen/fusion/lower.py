"""From a canonical function to its kernels and its host plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from ...ir.expr import MAX_SIZE, Size, Symbol, index, symbol
from ...ir.graph import Func, Operation, Value
from ...ir.shapes import Shape
from ..kernel_ir import kernel as k
from ..kernel_ir.kernel import (
    Buffer,
    Indices,
    Kernel,
    Load,
    Node,
    Scan,
    Scatter,
    Selection,
    Store,
    dense_buffer,
    offset,
)
from ..kernel_ir.plan import (
    Allocate,
    Count,
    Launch,
    Let,
    OwnStep,
    Plan,
    Read,
    Release,
    Repeat,
    Search,
    Sort,
    Step,
    Stride,
)
from ..loops.forms import place_loops, writes_in_place
from ..op_rules.checks import checks_of
from ..op_rules.elements import element
from ..op_rules.index_maps import axes_of
from .fusion import Fusion, Outputs
from .groups import Group, Placement
from .selection import fuse_selections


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
    operations = place_loops(func.operations, func.results)
    steps = list(_with_memory(_block(operations, arguments, outputs), ()))
    allocated = {step.buffer for step in steps if isinstance(step, Allocate)}
    steps += [Allocate(b) for b in results if b.kind == "result" and b not in allocated]
    return Plan(func, list(arguments.values()), steps)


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
    staged = {x: _temporary("staged", x) for write in writes for x in write.operands[1:]}
    outputs += [(x, Placement.whole(buffer)) for x, buffer in staged.items()]
    steps = _block([x for x in body.operations if x not in writes], inputs, outputs)
    steps += _block(list(writes), states | staged, updates)
    shared = dict.fromkeys([*homes, *inputs.values(), *(spare for _, spare in spares)])
    control = op["counter"] if op.name == "for" else homes[0]
    return Repeat(list(_with_memory(steps, shared)), control, tuple(shared), tuple(spares))


def _temporary(name: str, x: Value) -> Buffer:
    return dense_buffer(name, "temporary", x.type.dtype, x.type.shape)


class _Lowering:
    """Builds, from first to last, the nodes that fusion asked for from last to first."""

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.nodes: dict[tuple[Group, Value, Indices], Node] = {}
        self.inlined = {(x.group, x.op.result, x.at): x for x in reversed(fusion.inlined)}
        self.resolve: dict[Group, Callable[[Node], Node]] = {
            group: k.rewriting(partial(self._resolved, group)) for group in fusion.recurrences
        }
        self.ops = {group: [group.serves] if group.serves else [] for group in fusion.groups}
        for key, x in self.inlined.items():
            self._node(*key)
            self.ops[x.group].append(x.op)

    def steps(self) -> Iterator[Step]:
        groups = defaultdict(list)
        for group in reversed(self.fusion.groups):
            groups[group.position].append(group)
        checked: set[Size] = {1}
        for position, op in enumerate([*self.fusion.operations, None]):
            if op and op.name == "stride":
                yield Stride(op["symbol"], self.fusion.buffers[op.operands[0]], op["axis"])
            for check in checks_of(op) if op else ():
                if check.condition not in checked:
                    checked.add(check.condition)
                    yield check
            if op and op.name == "let":
                yield Let(op["name"], op["value"])
            for group in groups[position]:
                if group.serves and group.serves.name == "nonzero":
                    yield from self._selection(group, group.serves)
                elif group in self.fusion.recurrences:
                    yield self._launch(group, self._loop_kernel(group))
                elif group.serves and group.serves.body:
                    yield _repeat(group.serves, self.fusion.buffers)
                elif group.serves and group.target:
                    yield self._own_step(group, group.serves, group.target)
                elif op and group.host:
                    yield Read(op["symbol"], self.fusion.buffers[op.operands[0]])
                else:
                    stores = (
                        Store(b, i, self._node(group, x, group.at)) for b, i, x in group.stores
                    )
                    yield self._launch(group, Kernel(group.axes, tuple(stores), scan=_scan(group)))

    def _launch(self, group: Group, kernel: Kernel) -> Launch:
        return Launch(replace(kernel, ops=tuple(self.ops[group])))

    def _selection(self, group: Group, op: Operation) -> Iterator[Step]:
        """Count, then fill: the buffers are allocated between the two."""
        position = index(f"position.{group.rank}", op["symbol"])
        selection = Selection(self._node(group, op.operands[0], group.at), position)
        yield self._launch(group, Kernel(group.axes, (), selection))
        yield Count(op["symbol"], position)
        stores = (
            Store(self.fusion.buffers[x], position, k.index_value(i, {}))
            for x, i in zip(op.results, group.at, strict=True)
        )
        yield self._launch(group, Kernel(group.axes, tuple(stores), selection))

    def _own_step(self, group: Group, op: Operation, target: Placement) -> Step:
        buffers = self.fusion.buffers
        if op.name == "sort":
            return Sort.of(target.buffer, buffers[op.result])
        if op.name == "search":
            right = op["side"] == "right"
            return Search(buffers[op.operands[0]], target.buffer, buffers[op.result], right)
        return self._launch(group, self._scatter(group, op, target))

    def _scatter(self, group: Group, op: Operation, target: Placement) -> Kernel:
        x, values, *indices = op.operands
        axis, at = op["axis"], group.at
        end, indexed = axis + indices[0].type.rank, slice(axis, axis + len(indices))
        sized = zip(indices, x.type.shape[indexed], strict=True)
        lookups = tuple(self.fusion.maps.lookup(i, at[axis:end], size) for i, size in sized)
        place = offset(lookups, target.strides[indexed])
        position = symbol(f"position.{group.rank}", -MAX_SIZE, MAX_SIZE, limit=MAX_SIZE)
        others = (*at[:axis], *[0] * len(indices), *at[end:])
        here = target.start + position + offset(others, target.strides)
        value = self._node(group, values, at)
        if op["fn"] == "add":
            value = k.apply("add", k.load(target.buffer, here, {}), value)
        scatter = Scatter(
            position,
            k.index_value(place, self._lookups(group, lookups)),
            len(axes_of(at[:axis])),
            len(axes_of(at[:end])),
        )
        return Kernel(group.axes, (Store(target.buffer, here, value),), scatter=scatter)

    def _node(self, group: Group, x: Value, at: Indices) -> Node:
        """A gather's source may come before its indices, which are then built out of turn."""
        if (key := (group, x, at)) in self.inlined:
            if key not in self.nodes:
                op, _, _, access = self.inlined[key]
                sources = partial(self._node, group), partial(self._lookups, group)
                self.nodes[key] = element(op, at, access, *sources)
            return self.nodes[key]
        if (recurrence := self.fusion.recurrences.get(group)) and recurrence.defines(x):
            return self.resolve[group](recurrence.node(x, at))
        buffer = self.fusion.buffers[x]
        if buffer.data is not None and buffer.data.size == 1:
            return k.const(buffer.dtype, buffer.data.item())
        return k.load(buffer, offset(at, buffer.strides), self._lookups(group, at))

    def _lookups(self, group: Group, at: Indices) -> k.Bindings:
        looked_up = self.fusion.maps.looked_up
        return {
            s: self._node(group, *looked_up[s]) for s in k.loop_variables(*at) if s in looked_up
        }

    def _resolved(self, group: Group, node: Node) -> Node:
        """A recurrence has a load in the place of each element from outside its loop."""
        outside = self.fusion.recurrences[group].outside
        return self._node(group, *outside[node.buffer]) if isinstance(node, Load) else node

    def _loop_kernel(self, group: Group) -> Kernel:
        recurrence, buffers = self.fusion.recurrences[group], self.fusion.buffers
        stores = (
            Store(buffers[x], offset(at, buffers[x].strides), node)
            for x, at, node in recurrence.results
        )
        kernel = Kernel(group.axes, tuple(stores), loop=recurrence.loop)
        return kernel.rewritten(self.resolve[group], lambda index: index)


def _scan(group: Group) -> Scan | None:
    if not (op := group.serves) or not isinstance(axis := group.at[op["axis"]], Symbol):
        return None
    dtype = op.result.type.dtype
    # Unlike 0.0, -0.0 leaves every first element as it is.
    zero = complex(-0.0, -0.0) if dtype.kind == "c" else -0.0
    return Scan(op["fn"], axis, k.const(dtype, zero if op["fn"] == "sum" else 1))


def _with_memory(steps: list[Step], given: Collection[Buffer]) -> Iterator[Step]:
    """Allocate each buffer just before its first use, and release a temporary after its last."""
    touched = [_buffers(step) for step in steps]
    last = {buffer: n for n, buffers in enumerate(touched) for buffer in buffers}
    allocated = set(given)
    for n, (step, buffers) in enumerate(zip(steps, touched, strict=True)):
        ours = [b for b in buffers if b.kind in ("result", "temporary") and b not in given]
        yield from (Allocate(b) for b in ours if b not in allocated)
        allocated.update(ours)
        yield step
        yield from (Release(b) for b in ours if b.kind == "temporary" and last[b] == n)


def _buffers(step: Step) -> list[Buffer]:
    if isinstance(step, Launch):
        return step.kernel.buffers()
    if isinstance(step, Repeat):
        return list(step.shared)
    assert not isinstance(step, OwnStep)
    return [field for field in step if isinstance(field, Buffer)]
