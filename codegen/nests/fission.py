"""Loop fission: what a scalar loop computes from its inputs alone is computed ahead, in vectors.

In `mean = a * log(x[i]) + b * mean` that is the logarithm, and in a histogram the bin. The loop
goes in strips, so the values wait in the first-level cache.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Symbol, index, loop_counter, symbols_of
from ...ir.facts import conjuncts
from ...ir.sizes import floordiv, maximum, minimum, stride_of
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import node_cost
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Apply, Buffer, Const, Index, Load, Node
from ..kernel_ir.plan import (
    Check,
    Definition,
    InOrder,
    Launch,
    Plan,
    Repeat,
    Step,
    flattened,
    with_scratch,
)
from .proving import Site, with_inner_loops, with_loops

_STRIP, _MOST_VALUES = 256, 8
#: In additions: the least work that pays, for each value and in all. An inner loop may be short.
_PER_VALUE, _OUTERMOST, _INNER = 2, 8, 20


def compute_ahead(plan: Plan) -> Plan:
    return with_loops(plan, _innermost)


def _innermost(loop: Repeat, site: Site) -> list[Step]:
    if not loop.is_innermost:
        return [with_inner_loops(loop, site, _innermost)]
    if isinstance(loop.control, Buffer) or loop.rotations or loop.is_threaded:
        return [loop]
    kernels, values = _Inputs(loop).find()
    cost = sum(node_cost(x) for x in k.walk(values) if isinstance(x, Apply))
    least = max(_PER_VALUE * len(values), _INNER if site.around else _OUTERMOST)
    return [
        _in_strips(loop, kernels, values) if cost >= least and len(values) <= _MOST_VALUES else loop
    ]


class _Inputs:
    def __init__(self, loop: Repeat) -> None:
        steps = list(flattened(loop.body))
        self._loop, self._named = loop, {x.symbol for x in steps if isinstance(x, Definition)}
        self._written = {x.buffer.memory for step in steps for x in step.writes()}
        #: Whether each node that depends only on inputs changes with the step.
        self._moves: dict[Node, bool] = {}

    def find(self) -> tuple[dict[int, Kernel], list[Node]]:
        """The scalar statements that every step reaches safely, and their largest such values."""
        kernels, values, held = dict[int, Kernel](), list[Node](), dict[Buffer, Node]()
        for n, step in enumerate(self._loop.body):
            if any(isinstance(x, Check) and self._guards(x) for x in flattened([step])):
                break
            if not isinstance(step, Launch) or any(step.kernel.variables()):
                for inner in flattened([step]):
                    held = {x: y for x, y in held.items() if x not in dict(inner.writes())}
                continue
            forward = k.rewriting(lambda x: held.get(x.buffer, x) if isinstance(x, Load) else x)  # noqa: B023
            kernel = kernels[n] = step.kernel.rewritten(forward)
            for node in k.walk(kernel.roots):
                self._note(node)
            used = k.walk(kernel.roots, lambda x: x not in self._moves)
            values += (x for x in used if self._moves.get(x) and isinstance(x, Apply))
            for buffer, _, value in kernel.stores:
                held.pop(buffer, None)
                if value in self._moves and not buffer.shape:
                    held[buffer] = value
        return kernels, list(dict.fromkeys(values))

    def _guards(self, check: Check) -> bool:
        """Whether a load after it may rely on it, though the load's index is no data."""
        return not all(
            symbols_of(x) <= self._named and symbols_of(x) for x in conjuncts(check.condition)
        )

    def _note(self, node: Node) -> None:
        if isinstance(node, Load) and node.buffer.memory in self._written:
            return
        if isinstance(node, Load | Index):
            stride = stride_of(node.index, self._loop.counter)
            if stride is not None and self._named.isdisjoint(symbols_of(node.index)):
                self._moves[node] = stride != 0
        elif isinstance(node, Apply | Const) and all(x in self._moves for x in node.operands):
            self._moves[node] = any(self._moves[x] for x in node.operands)


def _in_strips(loop: Repeat, kernels: dict[int, Kernel], values: list[Node]) -> Repeat:
    counter, (start, stop) = loop.counter, loop.span
    strip = loop_counter(f"{counter}.strip", floordiv(maximum(stop - start, 0) - 1, _STRIP) + 1)
    first = start + strip * _STRIP
    axis: Symbol = index(f"{counter}.ahead", minimum(stop - first, _STRIP))
    homes = {x: k.dense_buffer("ahead", "temporary", x.dtype, (_STRIP,)) for x in values}
    at_step = k.substitution({counter: first + axis})
    ahead = Kernel((axis,), tuple(Store(y, axis, at_step(x)) for x, y in homes.items()))

    def fetched(root: Node) -> Node:
        done: dict[Node, Node] = {x: k.load(y, counter - first, {}) for x, y in homes.items()}
        for node in k.walk([root], lambda x: x not in done):
            if node not in done:
                done[node] = k.rebuilt(node, [done[x] for x in node.operands])
        return done[root]

    body = [
        Launch(kernels[n].rewritten(fetched)) if n in kernels else x
        for n, x in enumerate(loop.body)
    ]
    shared, part = (*loop.shared, *homes.values()), (first, first + k.limit(axis))
    inner = replace(loop, body=body, shared=shared, part=part)
    steps = with_scratch([*homes.values()], [Launch(ahead), inner])
    assert isinstance(loop.order, InOrder)
    return Repeat(steps, strip, loop.shared, (), loop.order, loop.location)
