"""What the passes share: walking a plan, and computing a stored value where it is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from ....ir.expr import Size, Symbol, index
from ....ir.sizes import floordiv, stride_of, substitute, within
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Load, Node, Reduce, dense_buffer, limit, offset
from ...kernel_ir.plan import Allocate, Launch, Plan, Release, Step, Work, flattened


def with_unscheduled(plan: Plan, rewrite: Callable[[Kernel], list[Step]]) -> Plan:
    return plan.with_work(lambda x: rewrite(x.kernel) if type(x) is Launch else [x])


def with_blocks(plan: Plan, rewrite: Callable[[list[Step]], list[Step]]) -> Plan:
    def block(steps: list[Step]) -> list[Step]:
        return rewrite([x if isinstance(x, Work) else x.with_blocks(block) for x in steps])

    return replace(plan, steps=block(plan.steps))


class Block:
    """A list of steps, and which of them use each buffer."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps, self._users = steps, dict[Buffer, list[int]]()
        self._allocated = {x.buffer for x in steps if isinstance(x, Allocate)}
        for n, step in enumerate(steps):
            for buffer in {x.memory for inner in flattened([step]) for x in inner.buffers()}:
                self._users.setdefault(buffer, []).append(n)

    def kernels(self, buffer: Buffer) -> dict[int, Kernel]:
        """Those that use one of its temporaries, by their places; none if anything else does."""
        if buffer.kind != "temporary" or buffer.is_unsized or buffer not in self._allocated:
            return {}
        users = self._users.get(buffer, [])
        kernels = {n: x.kernel for n in users if type(x := self.steps[n]) is Launch}
        return kernels if len(kernels) == len(users) else {}

    def leaves_alone(self, loads: Iterable[Load], first: int, last: int) -> bool:
        """Whether what they read stays as it is, and where it is, through these steps."""
        steps = flattened(self.steps[first : last + 1])
        written = {x.buffer.memory for step in steps for x in step.writes()}
        return not any(x.buffer.memory in written or x.buffer.memory.is_unsized for x in loads)

    def with_late_releases(self) -> list[Step]:
        """Each release follows the last use of its buffer, which may have moved on."""

        def place(n: int) -> tuple[int, bool]:
            if not isinstance(step := self.steps[n], Release):
                return n, False
            return max([n, *self._users.get(step.buffer, ())]), True

        return [self.steps[n] for n in sorted(range(len(self.steps)), key=place)]


def writes_to(kernel: Kernel, buffer: Buffer) -> bool:
    return any(store.buffer is buffer for store in kernel.stores)


def without(steps: Iterable[Step], buffers: Sequence[Buffer]) -> list[Step]:
    """Without the allocation and the release of the `buffers`."""
    return [x for x in steps if not (isinstance(x, Allocate | Release) and x.buffer in buffers)]


def replacing(found: Mapping[Node, Node]) -> Callable[[Node], Node]:
    return k.rewriting(lambda node: found.get(node, node))


def stored_by(producer: Kernel, loads: Iterable[Load]) -> dict[Node, Node] | None:
    """What the kernel has put where each load reads, if it is clear at which of its points."""
    found, renamed = dict[Node, Node](), k.rewriting(_renamed)
    for load in loads:
        store, *others = (x for x in producer.stores if x.buffer is load.buffer)
        if others or not producer.is_parallel or (point := _point(producer, store, load)) is None:
            return None
        found[load] = k.substitution(point)(renamed(store.value))
    return found


def stored_first(kernel: Kernel, alike: Sequence[Reduce]) -> tuple[Kernel, Kernel]:
    """A kernel that stores these reductions, which have the same variables, and what is left."""
    axes = tuple(axis for axis in kernel.axes if axis in alike[0].variables)
    buffers = [dense_buffer(x.fn, "temporary", x.dtype, (*map(limit, axes),)) for x in alike]
    here = offset(axes, buffers[0].strides)
    stores = tuple(Store(buffer, here, x) for buffer, x in zip(buffers, alike, strict=True))
    loads: dict[Node, Node] = {x.value: k.load(x.buffer, here, {}) for x in stores}
    return Kernel(axes, stores), kernel.rewritten(replacing(loads))


def _point(producer: Kernel, store: Store, load: Load) -> dict[Symbol, Size] | None:
    point: dict[Symbol, Size] = dict.fromkeys(producer.axes, 0)
    strides = {x: stride_of(store.offset, x) for x in producer.axes}
    for variable in sorted(load.variables, key=str):
        if load.lookups or (own := stride_of(load.index, variable)) is None:
            return None
        for axis, stride in strides.items():
            if stride is None or stride == 0:
                continue
            moved = point[axis] + (times := floordiv(own, stride)) * variable
            if times * stride == own and within(moved, limit(axis)):
                point[axis] = moved
                break
    return point if substitute(store.offset, point) == load.index else None


def _renamed(node: Node) -> Node:
    """A reduction over variables of its own, which can capture none that is put into it."""
    if not isinstance(node, Reduce):
        return node
    return over(node, [index(f"{axis}.own", limit(axis)) for axis in node.axes])


def over(node: Reduce, axes: Sequence[Symbol]) -> Node:
    body = k.substitution(dict(zip(node.axes, axes, strict=True)))(node.body)
    return k.reduce(node.fn, axes, body, node.dot)
