"""Loop fission: what a scalar loop computes from its inputs alone is computed ahead, in vectors.

In `mean = a * log(x[i]) + b * mean` that is the logarithm, and in a histogram the bin. The loop
goes in strips, so the values wait in the first-level cache.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise

from ...ir.dtypes import BOOL, I64
from ...ir.expr import Size, index, loop_counter, symbols_of
from ...ir.facts import Facts, conjuncts
from ...ir.sizes import floordiv, maximum, minimum, stride_of
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import node_cost
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Apply, Buffer, Const, Index, Load, Node
from ..kernel_ir.plan import (
    Check,
    Conditional,
    Launch,
    Plan,
    Read,
    Repeat,
    Step,
    flattened,
    named_in,
    with_scratch,
)
from .proving import Site, proved, with_innermost_loops

_STRIP, _MOST_VALUES = 256, 8
#: In additions: the least work that pays, for each value and in all. An inner loop may be short.
_PER_VALUE, _OUTERMOST, _INNER = 2, 8, 20
#: We hope that each Python integer is this near zero, so that adding to it needs no check.
_MODERATE = 2**61
_LOW, _HIGH = k.const(I64, -_MODERATE), k.const(I64, _MODERATE)


def compute_ahead(plan: Plan) -> Plan:
    return with_innermost_loops(plan, _distributed)


def _distributed(loop: Repeat, site: Site) -> list[Step]:
    if loop.rotations or loop.is_threaded:
        return [loop]
    inputs = _Inputs(loop)
    cost = sum(
        node_cost(x) for x in k.walk([*inputs.values, *inputs.hopes]) if isinstance(x, Apply)
    )
    count = len(inputs.values) + bool(inputs.hopes)
    if count > _MOST_VALUES or cost < max(
        _PER_VALUE * count, _INNER if site.around else _OUTERMOST
    ):
        return [loop]
    return [_in_strips(loop, inputs, site.facts)]


class _Inputs:
    """Goes through the steps of the body that are reached before any check of an index."""

    def __init__(self, loop: Repeat) -> None:
        steps = list(flattened(loop.body))
        self._loop, self._named = loop, named_in(loop.body)
        self._written = {x.buffer.memory for step in steps for x in step.writes()}
        #: Whether each node that depends only on inputs changes with the step.
        self._moves: dict[Node, bool] = {}
        #: Such nodes as 0-d buffers hold now, and as symbols have read.
        self._held: dict[Buffer | Size, Node] = {}
        #: The bools that a strip should find true, and margins that then hold.
        self.hopes: list[Node] = []
        self.margins: list[Size] = []
        #: The body for such a strip, with the nodes in the place of their buffers.
        self.body, roots = list(loop.body), list[Node]()
        for n, step in enumerate(loop.body):
            if any(isinstance(x, Check) and self._guards(x) for x in flattened([step])):
                break
            self.body[n] = new = self._meet(step)
            roots += new.kernel.roots if isinstance(new, Launch) and new is not step else ()
        used = k.walk(roots, lambda x: x not in self._moves)
        #: The largest of the nodes.
        self.values: list[Node] = [
            x for x in used if self._moves.get(x) and isinstance(x, Apply) and x not in self.hopes
        ]

    def _meet(self, step: Step) -> Step:
        held = self._held
        match step:
            case Launch(kernel) if kernel.is_scalar:
                kernel = kernel.rewritten(
                    k.rewriting(lambda x: held.get(x.buffer, x) if isinstance(x, Load) else x)
                )
                for node in k.walk(kernel.roots):
                    self._note(node)
                for buffer, _, value in kernel.stores:
                    held.pop(buffer, None)
                    if value in self._moves and not buffer.shape:
                        held[buffer] = value
                return Launch(kernel)
            case Read(symbol, buffer) if buffer in held:
                held[symbol] = x = held[buffer]
                if x.dtype == I64:
                    self.hopes += (
                        k.apply("less_equal", *pair) for pair in pairwise([_LOW, x, _HIGH])
                    )
                    self.margins += (_MODERATE + symbol, _MODERATE - symbol)
            case Check(condition) if condition in held and held[condition].dtype == BOOL:
                self.hopes.append(held[condition])
            case _:
                for buffer, _ in (y for inner in flattened([step]) for y in inner.writes()):
                    held.pop(buffer, None)
        return step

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


def _in_strips(loop: Repeat, inputs: _Inputs, facts: Facts) -> Repeat:
    """A strip in which a hope fails runs as it was written."""
    counter, (start, stop) = loop.counter, loop.span
    strip = loop_counter(f"{counter}.strip", floordiv(maximum(stop - start, 0) - 1, _STRIP) + 1)
    first = start + strip * _STRIP
    axis = index(f"{counter}.ahead", minimum(stop - first, _STRIP))
    at_step = k.substitution({counter: first + axis})
    homes = {x: k.dense_buffer("ahead", "temporary", x.dtype, (_STRIP,)) for x in inputs.values}
    stores = [Store(home, axis, at_step(x)) for x, home in homes.items()]
    known = {x: k.load(home, counter - first, {}) for x, home in homes.items()}
    known |= dict.fromkeys(inputs.hopes, k.const(BOOL, True))
    body = [_knowing(x, known) for x in inputs.body]
    plain = replace(loop, part=(first, first + k.limit(axis)))
    fast = replace(plain, body=body, shared=(*loop.shared, *homes.values()))
    steps = proved([fast], facts.given(*inputs.margins), trusts_tests=True)
    scratch = [*homes.values()]
    if inputs.hopes:
        each, every = (k.dense_buffer("hope", "temporary", BOOL, x) for x in ((_STRIP,), ()))
        hope = reduce(partial(k.apply, "bitwise_and"), inputs.hopes)
        stores.append(Store(each, axis, at_step(hope)))
        test = Kernel((), (Store(every, 0, k.reduce("min", [axis], k.load(each, axis, {}))),))
        slow: list[Step] = [replace(plain, is_fallback=True)]
        steps = [Launch(test), Conditional(every, steps, slow, fast.shared)]
        scratch += [each, every]
    steps = with_scratch(scratch, [Launch(Kernel((axis,), (*stores,))), *steps])
    return Repeat(steps, strip, loop.shared, (), loop.order, loop.location)


def _knowing(step: Step, values: dict[Node, Node]) -> Step:
    if not isinstance(step, Launch) or not step.kernel.is_scalar:
        return step
    done = dict(values)
    for node in k.walk(step.kernel.roots, lambda x: x not in values):
        if node not in done:
            done[node] = k.rebuilt(node, [done[x] for x in node.operands])
    return Launch(step.kernel.rewritten(done.__getitem__))
