"""Distributes the effect of a nest over kernels, with one for each set of axes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...ir.expr import Symbol
from ...ir.sizes import stride_of
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import bounding_axes
from ..kernel_ir.kernel import Kernel, Recurrence, Store
from ..kernel_ir.nodes import Apply, Buffer, Load, Loop, Node, Reduce, limit
from ..kernel_ir.transforms import replaced
from .effects import Effect, Obstacle

#: The most ops that a second kernel should compute again.
_REPEATED = 6
#: Nodes in one nest. LLVM's time grows faster than a function's length.
_MOST_NODES = 2048
#: Python, in which CUDA kernels are written, nests only 20 blocks.
_DEEPEST = 8


def distributed(effect: Effect) -> tuple[list[Buffer], list[Kernel]]:
    """The kernels in their order, and the scratch memory between them. Raises `Obstacle`."""
    stores: dict[tuple[Symbol, ...], list[Store]] = {}
    for place, write in effect.writes.items():
        stores.setdefault(write.axes, []).append(Store(*place, write.value))
    kernels = {axes: Kernel(axes, (*xs,), ops=effect.ops) for axes, xs in stores.items()}
    scratch = _hand_over_terms(kernels) if () in kernels else []
    _check_size(list(effect.nodes()))
    _check_unshared(kernels.values())
    return scratch, [
        _with_kind(_interchanged(x)) for x in _ordered(list(kernels.values()), scratch)
    ]


def _hand_over_terms(kernels: dict[tuple[Symbol, ...], Kernel]) -> list[Buffer]:
    """The kernel that stores along a total's axes stores its terms too, if they cost much."""
    scratch, totals = list[Buffer](), dict[Reduce, Node]()
    for total in k.reductions(k.outside_reductions(kernels[()].roots)):
        if not total.axes or not (maker := kernels.get(total.axes)):
            continue
        shared = set(k.walk(maker.roots)).intersection(k.walk([total.body]))
        if (
            _has_loops(k.walk([total.body]))
            or sum(isinstance(x, Apply) for x in shared) > _REPEATED
        ):
            shape = tuple(map(limit, total.axes))
            scratch.append(terms := k.dense_buffer("terms", "temporary", total.body.dtype, shape))
            store = Store(terms, k.offset(total.axes, terms.strides), total.body)
            kernels[total.axes] = replace(maker, stores=(*maker.stores, store))
            totals[total] = k.reduce(total.fn, total.axes, k.load(terms, store.offset, {}))
    kernels[()] = replaced(kernels[()], totals)
    return scratch


def _has_loops(nodes: Iterable[Node]) -> bool:
    return any(isinstance(x, Reduce | Loop) for x in nodes)


def _check_size(nodes: list[Node]) -> None:
    depth: dict[Node, int] = {}
    for x in nodes:
        own = len(x.axes) if isinstance(x, Reduce | Loop) else 0
        depth[x] = own + max((depth[y] for y in x.operands), default=0)
    if len(nodes) > _MOST_NODES or max(depth.values()) > _DEEPEST:
        raise Obstacle("its body is too long for one kernel")


def _check_unshared(kernels: Iterable[Kernel]) -> None:
    """Each would repeat the work, and might add in an order of its own."""
    loops = [x for kernel in kernels for x in k.walk(kernel.roots) if isinstance(x, Reduce | Loop)]
    if len(set(loops)) < len(loops):
        raise Obstacle("results of several shapes need one of its inner loops")


def _ordered(kernels: list[Kernel], scratch: list[Buffer]) -> list[Kernel]:
    """Each must find memory as it was before them all, but for the scratch."""

    def precedes(x: Kernel, y: Kernel) -> bool:
        return bool((_read(x) & _written(y)) - {*scratch} or _written(x) & _read(y) & {*scratch})

    done: list[Kernel] = []
    while left := [x for x in kernels if x not in done]:
        ready = [y for y in left if not any(precedes(x, y) for x in left if x is not y)]
        if not ready:
            raise Obstacle("results of several shapes depend on one another")
        done += ready
    return done


def _read(kernel: Kernel) -> set[Buffer]:
    return {x.buffer for x in kernel.loads()}


def _written(kernel: Kernel) -> set[Buffer]:
    return {x.buffer for x in kernel.stores}


def _interchanged(kernel: Kernel) -> Kernel:
    """The axis along which all its accesses are dense goes last, unless a loop pins the order."""
    if _has_loops(k.walk(kernel.roots)) or bounding_axes(kernel):
        return kernel
    for axis in kernel.axes[::-1]:
        if {stride_of(offset, axis) for _, offset in kernel.places()} - {0} == {1}:
            return replace(kernel, axes=(*(x for x in kernel.axes if x is not axis), axis))
    return kernel


def _with_kind(kernel: Kernel) -> Kernel:
    nodes = list(k.walk(kernel.roots))
    if not any(isinstance(x, Loop) for x in nodes):
        return kernel.rewritten(k.rewriting(lambda x: _as_dot(x, kernel)))
    outermost = [x for x in k.outside_reductions(kernel.roots) if isinstance(x, Loop)]
    if not kernel.axes or not outermost:
        raise Obstacle("each step uses a value from the one before")
    if any(isinstance(x, Reduce | Loop) and kernel.axes[-1] not in x.variables for x in nodes):
        raise Obstacle("each element would repeat a reduction")
    return replace(kernel, kind=Recurrence(outermost[0]))


def _as_dot(node: Node, kernel: Kernel) -> Node:
    """A sum of products of two matrices' elements is a matmul."""
    if not isinstance(node, Reduce) or node.fn != "sum" or not k.is_real_product(node.body):
        return node
    x, y = node.body.operands
    is_product = all(
        isinstance(a, Load)
        and not a.lookups
        and a.variables >= {*node.axes}
        and (a.variables - b.variables) & {*kernel.axes}
        for a, b in ((x, y), (y, x))
    )
    return (
        k.reduce("sum", node.axes, node.body, dot=True)
        if is_product and len(node.axes) == 1
        else node
    )
