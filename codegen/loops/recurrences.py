"""A loop of tensors as a loop of scalars at each point of a kernel, if its elements allow that.

The elements that the kernel stores are pushed back through the body. Each element of a state that
this reaches becomes a scalar state, whose next value is pushed back in turn. If elements are
independent, or depend on a few others at fixed places, that comes to an end.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import product as points
from typing import assert_never

from ...ir.definition import Trait
from ...ir.expr import Size, Symbol, index, symbols_of, total
from ...ir.graph import Operation, Value, nested
from ...ir.scalar import REDUCTIONS
from ...ir.shapes import Shape, dense_strides
from ...ir.sizes import substitute
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Buffer, Indices, Loop, Node, Reduce, State, axes_of, limit, offset
from ..kernel_ir.transforms import unrolled
from ..op_rules.index_maps import Access, IndexMaps
from ..op_rules.kinds import (
    Assembled,
    Bookkeeping,
    Branching,
    Constant,
    Inline,
    Looping,
    NeedsHost,
    Nest,
    Reducing,
    Resizing,
    Routine,
    Scope,
)
from ..op_rules.table import rule_of
from .forms import InKernels, Part, form_of

#: The longest axis whose elements become separate scalars, and the most that one tensor becomes.
_SHORT_AXIS, _MOST_SCALARS = 16, 64
#: Elements of ops in one kernel. LLVM's time grows faster than a function's length.
_MOST_ELEMENTS = 2048
#: Loops within one kernel. Python, in which CUDA kernels are written, nests only 20 blocks.
_DEEPEST = 8


def parts_of(op: Operation, wanted: Iterable[int], unroll: bool) -> list[Part]:
    """A kernel for each shape. With `unroll`, short axes become scalars, and are no part of it."""
    parts: dict[Shape, Part] = {}
    stopping = op.operands[0].type.rank if op.has(Trait.MASKED) else 0
    for n in wanted:
        shape = op["body"].results[n + (op.has(Trait.MASKED))].type.shape
        choices: list[Sequence[int | None]] = []
        for axis, size in enumerate(shape):
            most = min(_SHORT_AXIS, _MOST_SCALARS // math.prod(map(len, choices)))
            most = most if unroll and axis >= stopping else 1
            choices.append(range(size) if isinstance(size, int) and 0 < size <= most else [None])
        if 0 not in op.results[n].type.shape:
            own = tuple(size for size, c in zip(shape, choices, strict=True) if c[0] is None)
            parts.setdefault(own, Part(own, [])).elements.extend((n, at) for at in points(*choices))
    return list(parts.values())


class ScalarLoop:
    """The nodes of one kernel of a loop that has no checks in it. Raises `NeedsHost`."""

    def __init__(self, op: Operation, part: Part, maps: IndexMaps) -> None:
        self._op, self._maps, self._axes = op, maps, axes_of(maps.loops_over(part.shape))
        self._nodes: dict[tuple[Value, Indices], Node] = {}
        self._scope = Scope(self.node, maps, lambda size: substitute(size, self._counters))
        self._depth = self._budget = 0
        inner = list(nested(op["body"].operations))
        self._producers = {x: o for o in inner for x in o.results if not o.has(Trait.CONSTANT)}
        self._used = {x for o in inner for x in o.operands}
        self._owners: dict[Value, tuple[Operation, int]] = {}
        self._steps: dict[Operation, Symbol] = {}
        self._counters: dict[Symbol, Size] = {}
        self._places: dict[Node, Indices] = {}
        #: The op behind each reduction whose bits depend on how a back end orders its terms.
        self._sums: dict[Node, Operation] = {}
        for loop in (op, *inner):
            if loop.has(Trait.LOOP):
                self._note(loop)
        #: The steps on which the count of an inner loop depends.
        self._bounding = k.loop_variables(*map(limit, self._steps.values()))
        if self._bounding and op.has(Trait.REORDERS) and not part.shape:
            raise NeedsHost("the count of an inner one changes from step to step")
        if any(symbols_of(*x.type.shape) & self._counters.keys() for x in self._producers):
            raise NeedsHost("a shape in it changes from step to step")
        #: Each load is a placeholder for an element of a constant or of a value from outside.
        self.outside: dict[Buffer, tuple[Value, Indices]] = {}
        #: The elements of the loop's results: finals, or values of a step.
        self.results: list[tuple[Value, Indices, Node]] = []
        self.loop = self._whole(op, part)

    def _note(self, op: Operation) -> None:
        body, name = op["body"], f"step.{len(self._steps)}"
        self._owners |= {x: (op, n) for n, x in enumerate(body.arguments)}
        self._used.update(body.results)
        if not op.has(Trait.MASKED):
            step = index(name, substitute(op["count"], self._counters))
            self._steps[op] = self._counters[op["counter"]] = step
        else:
            self._steps[op] = index(name, k.TYPICAL_STEPS)

    @property
    def free_axes(self) -> list[Symbol]:
        """Those of the loops whose sums may be taken in any order."""
        reordering = (axis for op, axis in self._steps.items() if op.has(Trait.REORDERS))
        return [axis for axis in reordering if axis not in self._bounding]

    @property
    def is_alone(self) -> bool:
        """Whether no other kernel runs the loop. It must have been placed."""
        form = form_of(self._op)
        return isinstance(form, InKernels) and len(form.parts) == 1

    def defines(self, x: Value) -> bool:
        return x in self._producers or x in self._owners

    def _whole(self, op: Operation, part: Part) -> Loop:
        states, finals = len(op.operands) - (op.has(Trait.MASKED)), []
        for n, pattern in part.elements:
            axes = iter(self._axes)
            at: Indices = tuple(next(axes) if i is None else i for i in pattern)
            if n < states:
                finals.append((op.results[n], at))
            else:
                axis, value = op["axes"][n - states], self.node(op["body"].results[n], at)
                stacked = (*at[:axis], self._steps[op], *at[axis:])
                self.results.append((op.results[n], stacked, value))
        loop = self._loop(op, finals, [value for _, _, value in self.results])
        self.results += [(x, at, self._nodes[x, at]) for x, at in finals]
        return loop

    def _loop(self, op: Operation, finals: list[tuple[Value, Indices]], values: list[Node]) -> Loop:
        """With the states that `finals` and the `values` of a step need. Defines their finals."""
        self._depth += 1
        if self._depth > _DEEPEST:
            raise NeedsHost(f"its loops nest more than {_DEEPEST} deep")
        body, axis, stops = op["body"], self._steps[op], op.has(Trait.MASKED)
        pending = [self.node(body.arguments[op.results.index(x) + stops], at) for x, at in finals]
        stopping = finals[0][1][: op.operands[0].type.rank] if stops else ()
        pending = [*([self.node(body.arguments[0], stopping)] if stops else []), *pending, *values]
        rows: dict[State, tuple[Node, Node, Node]] = {}
        for root in pending:  # It grows as we go.
            for state in k.walk([root], lambda node: axis in node.variables):
                if isinstance(state, State) and state.axis is axis and state not in rows:
                    n, at = state.number, self._places[state]
                    if at[: len(stopping)] != stopping:
                        raise NeedsHost("its elements stop on their own, but depend on one another")
                    pending.append(self.node(body.results[n], at))
                    rows[state] = state, self.node(op.operands[n], at), pending[-1]
        loop = k.loop(axis, stops, rows.values())
        for row, state in list(enumerate(rows))[stops:]:
            x, at = op.results[state.number - stops], self._places[state]
            if (x, at) in finals or loop.variables.intersection(self._axes) <= set(at):
                self._nodes.setdefault((x, at), k.final(loop, row))
        self._depth -= 1
        return loop

    def node(self, x: Value, at: Indices) -> Node:
        if (x, at) not in self._nodes:
            if x in self._owners:
                node = self._state(x, at)
            elif x in self._producers:
                node = self._compute(self._producers[x], x, at)
            else:
                placeholder = k.dense_buffer("outside", "temporary", x.type.dtype, ())
                self.outside[placeholder] = x, at
                node = k.load(placeholder, total(k.loop_variables(*at)), self._scope.lookups(at))
            self._nodes[x, at] = node
        return self._nodes[x, at]

    def _state(self, x: Value, at: Indices) -> Node:
        if not all(isinstance(i, int) or i in self._axes for i in at):
            raise NeedsHost("an element of its state depends on others")
        op, number = self._owners[x]
        place = offset(at, dense_strides(x.type.shape))
        state = k.state(x.type.dtype, self._steps[op], number, place)
        self._places[state] = at
        return state

    def _compute(self, op: Operation, x: Value, at: Indices) -> Node:
        self._budget += 1
        if self._budget > _MOST_ELEMENTS:
            raise NeedsHost("its body is too long for one kernel")
        match rule := rule_of(op):
            case Inline():
                access = rule.index_map(op, at, self._maps)
                return rule.element(op, at, _substituted(access, self._counters), self._scope)
            case Reducing():
                return self._reduction(op, rule, at)
            case Assembled():
                return self.node(*rule.source(op, at))
            case Looping():
                return self._inner_loop(op, x, at)
            case Branching():
                raise NeedsHost("its body has a branch")
            case Nest() | Routine() | Resizing() | Bookkeeping() | Constant():
                raise NeedsHost(f"its body has a {op.name}")
        assert_never(rule)

    def _reduction(self, op: Operation, rule: Reducing, at: Indices) -> Node:
        access, fn = rule.index_map(op, at, self._maps), rule.fn(op)
        if REDUCTIONS[fn].gives_index and not access.axes:
            return k.const(op.result.type.dtype, 0)
        if (terms := self._terms(op, rule, access)) is not None:
            return unrolled(fn, op.result.type.dtype, terms)
        if rule.is_dot:
            raise NeedsHost(f"its body has a {op.name}")
        if not self._maps.depends_on(at) >= set(self._axes):
            raise NeedsHost("each of its elements would repeat a reduction")
        node = rule.element(op, at, access, self._scope)
        if fn == "sum" and node.dtype.kind in "fc":
            self._sums[node] = op
        return node

    def sums(self) -> list[Operation]:
        """The op of each long sum of floats, once for each loop that computes its elements."""
        roots = [self.loop, *(node for _, _, node in self.results)]
        loops = [x for x in k.walk(roots) if isinstance(x, Reduce)]
        nested_sums = {
            (self._sums[x], loop)
            for loop in loops
            for x in k.outside_reductions([loop.body])
            if x in self._sums and not x.variables.isdisjoint(loop.axes)
        }
        outer = {*self._axes, *self._steps.values()}
        outermost = {op for x, op in self._sums.items() if x.variables <= outer}
        return [*outermost, *(op for op, _ in nested_sums)]

    def _terms(self, op: Operation, rule: Reducing, access: Access) -> list[Node] | None:
        """Those of a short reduction."""
        lengths = [n for n in map(limit, access.axes) if isinstance(n, int)]
        is_short = len(lengths) == len(access.axes) and math.prod(lengths) <= _SHORT_AXIS
        if not is_short or REDUCTIONS[rule.fn(op)].gives_index:
            return None
        terms = []
        for point in points(*map(range, lengths)):
            each = _substituted(access, dict(zip(access.axes, point, strict=True)))
            terms.append(rule.term(*self._scope.operands(op, each)))
        return terms

    def _inner_loop(self, op: Operation, x: Value, at: Indices) -> Node:
        """The other results of that shape come from the same run."""
        states = op.results[: len(op.operands) - (op.has(Trait.MASKED))]
        if x not in states:
            raise NeedsHost("its body has a scan")
        alike = [y for y in states if y in self._used and y.type.shape == x.type.shape]
        self._loop(op, [(y, at) for y in alike], [])
        return self._nodes[x, at]


def _substituted(access: Access, values: dict[Symbol, Size]) -> Access:
    return Access([tuple(substitute(i, values) for i in at) for at in access.operands])
