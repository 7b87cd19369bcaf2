"""When fusion pays. Every refusal has a reason that a user can read."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import assert_never

from ...ir.definition import Trait
from ...ir.expr import Call, Size, Symbol, bounds, product, terms
from ...ir.graph import Operation, Value
from ...ir.scalar import REDUCTIONS
from ...ir.shapes import Shape
from ...ir.sizes import stride_of
from ..kernel_ir.analysis import JAMMED, is_short, typical
from ..kernel_ir.nodes import limit, loop_variables, may_be_empty
from ..layout.bytes import widens_bytes
from ..op_rules import assembly
from ..op_rules.index_maps import IndexMaps, reshaped
from ..op_rules.kinds import Inline, Reducing, Rule
from ..op_rules.table import rule_of
from ..rounding.contraction import is_contracted
from . import operands
from .groups import CallOf, CheckLoop, Enclosing, Group, HostRead, KernelLoop, NestOf, Stores, Use

#: Costs are in additions. Storing an element and loading it again costs about this much.
_ROUND_TRIP = 12
#: And this much for one of all pairs, of which there are too many for a cache.
_FAR_ROUND_TRIP = 64
#: The most work worth repeating at each element of a broadcast, instead of one cached load.
_BROADCAST = 3
#: Ops in one kernel. LLVM's time grows faster than a function's length.
_KERNEL_SIZE = 256
#: Divisions within divisions in one index. Each reshape can double an index's length.
_INDEX_DEPTH = 3
#: Reductions within reductions in one kernel. Each pooling of a pyramid would add one.
_NESTING = 4
#: Elements up to which one thread does as well as many.
_SERIAL = 16384


class _Weight(IntEnum):
    """The heaviest thing that computing one element involves."""

    POINTWISE = 0
    #: Of a few terms, which back ends unroll.
    SHORT_REDUCTION = 1
    REDUCTION = 2
    DOT = 3


class Policy:
    def __init__(self, operations: list[Operation], maps: IndexMaps) -> None:
        self._maps = maps
        self._cost: dict[Value, int] = {}
        self._weight: dict[Value, _Weight] = {}
        #: How many elements the biggest tensor that a value is computed from may typically have.
        self._source: dict[Value, int] = {}
        #: The shape and the axes of the last reduction behind a value, and whether it is ordered.
        self._reduced: dict[Value, tuple[Shape, tuple[int, ...], bool]] = {}
        self._overlaps = operands.overlaps(operations)
        self._transpositions = operands.transpositions(operations)
        self._over_windows = operands.over_windows(operations)
        self._permuted_products = operands.permuted_products(operations)
        self._terms = operands.terms(operations)
        self._widened = operands.widened_weights(operations)
        for op in operations:
            if isinstance(rule := self.rule_of(op), Inline | Reducing):
                self._appraise(op, rule)

    def rule_of(self, op: Operation) -> Rule:
        """The components of all pairs, as `np.cross` stacks them, are better chosen than stored."""
        is_stack = assembly.is_stack(op, JAMMED)
        if is_stack and any(x in self._source and self._is_pairs(x) for x in op.operands):
            return assembly.CHOICE
        return rule_of(op)

    def _appraise(self, op: Operation, rule: Inline | Reducing) -> None:
        """What one element costs if everything behind it is inlined, but for what is broadcast."""
        x, broadcast = op.result, rule.broadcasts(op) if isinstance(rule, Inline) else ()
        behind = dict.fromkeys(y for y in op.operands if y not in broadcast and not self._is_cut(y))
        own, terms = (rule.cost(op), 1) if isinstance(rule, Inline) else (1, _few_terms(op))
        self._cost[x] = min(
            (terms or 1) * (own + sum(self._cost.get(y, 0) for y in behind)), 1 << 20
        )
        self._source[x] = max((self._source.get(y, _elements(y)) for y in op.operands), default=1)
        heaviest = max(map(self._weight_of, behind), default=_Weight.POINTWISE)
        if isinstance(rule, Inline):
            self._weight[x] = heaviest
        elif terms and heaviest <= _Weight.SHORT_REDUCTION and self._is_pairs(x):
            self._weight[x] = _Weight.SHORT_REDUCTION
        else:
            self._weight[x] = _Weight.DOT if rule.is_dot else _Weight.REDUCTION
            self._source[x] = _elements(x)
        if _is_plain_reduction(op):
            is_ordered = REDUCTIONS[op["fn"]].is_ordered(x.type.dtype)
            self._reduced[x] = op.operands[0].type.shape, op["axes"], is_ordered
        elif reduced := [self._reduced[y] for y in behind if y in self._reduced]:
            self._reduced[x] = reduced[0]

    def _is_cut(self, x: Value) -> bool:
        """Whether it is a matmul that is reduced. That is sure to be stored, and then a load."""
        return x in self._terms and self._weight_of(x) == _Weight.DOT

    def _weight_of(self, x: Value) -> _Weight:
        return self._weight.get(x, _Weight.POINTWISE)

    def _is_pairs(self, x: Value) -> bool:
        """Whether it is far bigger than all that it is computed from."""
        return _elements(x) > 64 * self._source[x]

    def reduces(self, x: Value) -> bool:
        return self._weight_of(x) > _Weight.POINTWISE

    def refusal(self, op: Operation, uses: list[Use]) -> str | None:
        """Why the result of `op` must be stored, or None if its users should compute it."""
        if reasons := [reason for use in uses if (reason := _needs_memory(use.group))]:
            return min(reasons)
        if not isinstance(rule := self.rule_of(op), Inline | Reducing):
            return (
                f"{'an' if op.name[0] in 'aeiou' else 'a'} {op.name} is written by loops of its own"
            )
        if isinstance(rule, Inline):
            if rule.flattens and any(_depth(i) > _INDEX_DEPTH for use in uses for i in use.at):
                return "its index has been through so many reshapes that storing it is cheaper"
            if op.result in self._permuted_products and any(self._divides(op, x) for x in uses):
                return "a matmul can store its results in this order, and indices need not divide"
            if op.result in self._transpositions:
                return "a convolution reads it along another axis"
            if rule.is_free or is_contracted(op.result) or self._is_widening(op, uses):
                return None
        if any(use.group.size >= _KERNEL_SIZE for use in uses):
            return "its user's kernel is full"
        x, cost = op.result, self._cost[op.result]
        if (self._overlaps.get(x, 1) - 1) * (
            _ROUND_TRIP + 1 if self.reduces(x) else cost
        ) > _ROUND_TRIP:
            return "it would be computed again for each window that holds it"
        if self._weight[x] > _Weight.SHORT_REDUCTION:
            if len({(use.group, use.at, self.hoisted(use, guarded=True)) for use in uses}) > 1:
                return "it involves a reduction, and several loops use it"
            return self._reduction_refusal(x, uses[0])
        for use in uses:
            if self.reduces(x):
                if reason := self._reduction_refusal(x, use):
                    return reason
            elif cost > (0 if _in_dot(use) else _BROADCAST) and self._repeated(
                x, use, guarded=False
            ):
                return "it would be computed again all along a broadcast"
        places = {(use.group, use.at) for use in uses}
        runs = sum(1 if _runs_once(group) else 2 for group, _ in places)
        if (runs - 1) * cost > (_FAR_ROUND_TRIP if self._is_pairs(x) else _ROUND_TRIP):
            return f"computing it {runs} times would cost more than storing it"
        return None

    def _is_widening(self, op: Operation, uses: list[Use]) -> bool:
        """Whether a product would do it in registers: to bytes, or to its right operand."""
        dots = [use for use in uses if _in_dot(use)]
        are_right = (self._maps.depends_on(use.at) & {*use.group.axes[-1:]} for use in dots)
        return bool(dots) and (widens_bytes(op) or (op.result in self._widened and all(are_right)))

    def _reduction_refusal(self, x: Value, use: Use) -> str | None:
        if isinstance(use.group.kind, KernelLoop):
            return "it involves a reduction, and a loop uses it"
        if isinstance(use.group.kind, NestOf):
            return "it involves a reduction, and a mask or a scan may be computed twice"
        if len({loop.owner for loop in self.hoisted(use, guarded=True) if loop.owner}) >= _NESTING:
            return "its reduction would be nested within too many others"
        if not all(self._is_affine(i, self._weight[x] == _Weight.DOT) for i in use.at):
            return "it involves a reduction, and is read through a gather or a reshape"
        if self._repeated(x, use, guarded=True):
            return "its reduction would be done again all along a broadcast"
        if self._weight[x] == _Weight.DOT and not self._is_epilogue(use):
            return "a matmul fuses only with what follows it element by element"
        if x in self._over_windows and _is_transposed(use):
            return "its vectors go along another axis than its user's"
        if use.loops and not self._maps.depends_on(use.at) and not _is_small(x, use):
            return "a reduction to one value needs all threads to finish before its users start"
        if not self._may_share(x, use):
            return "threads can share a kernel's reductions only if those have the same loops"
        return None

    def _may_share(self, x: Value, use: Use) -> bool:
        """With a single result, a kernel has only its reductions to divide among threads."""
        if use.loops or x not in self._reduced or not isinstance(kind := use.group.kind, Stores):
            return True
        others = {self._reduced[y] for y, _ in kind.values if y in self._reduced}
        return others <= {self._reduced[x]} or _is_small(x, use)

    def may_store_in_user(self, x: Value, uses: list[Use]) -> bool:
        """Whether the one kernel that makes all of `uses` can store `x` as it goes."""
        group = uses[0].group
        is_aligned = all(use == group.root_use() for use in uses)
        return _has_room(group, x) and is_aligned and self._may_share(x, uses[0])

    def may_join(self, x: Value, group: Group) -> bool:
        """Whether a kernel that does not use `x` should store it too, to share loops and loads."""
        if not isinstance(kind := group.kind, Stores) or not _has_room(group, x):
            return False
        # Only reductions that share their loops can be split among threads together.
        loops = {self._reduced.get(y) for y in (x, *(y for y, _ in kind.values))} - {None}
        return not kind.has_dot and self._weight_of(x) != _Weight.DOT and len(loops) <= 1

    def hoisted(self, use: Use, guarded: bool) -> tuple[Enclosing, ...]:
        """The loops that stay around a use once it has left those that it does not depend on.

        With `guarded`, it also stays behind the test of any reduction that might be empty.
        """
        needed, loops = self._maps.depends_on(use.at), use.loops
        while loops and loops[-1].axis not in needed:
            axis, owner = loops[-1]
            leaves_it = not any(loop.owner is owner and loop.axis in needed for loop in loops)
            if guarded and owner and leaves_it and may_be_empty([axis], use.group.axes):
                return tuple(loop for loop in loops if loop.owner is not owner)
            loops = loops[:-1]
        return loops

    def _repeated(self, x: Value, use: Use, guarded: bool) -> bool:
        """A short last axis outside a reduction does not count, as its copies share that loop.

        A matmul, though, does better with its microkernel, unless that needs all pairs in memory.
        """
        idle = [loop.axis for loop in self.hoisted(use, guarded)]
        for axis in self._maps.depends_on(use.at) & {*idle}:
            idle.remove(axis)
        axes, is_inner = use.group.axes, any(loop.owner for loop in self.hoisted(use, guarded))
        if is_inner and isinstance(use.group.kind, Stores) and len(axes) > 1 and idle == [axes[-1]]:
            return not is_short(axes[-1], JAMMED) or (_in_dot(use) and not self._is_pairs(x))
        return bool(idle)

    def _divides(self, op: Operation, use: Use) -> bool:
        return any(map(_depth, reshaped(op, use.at, self._maps).operands[0]))

    def _is_affine(self, index: Size, by_sizes: bool) -> bool:
        """With `by_sizes`, its strides may be symbolic."""
        variables = loop_variables(index)
        strides = [stride_of(index, variable) for variable in variables]
        return variables.isdisjoint(self._maps.looked_up) and all(
            isinstance(x, int) or (by_sizes and x is not None) for x in strides
        )

    def _is_epilogue(self, use: Use) -> bool:
        """Its rows may be the kernel's after a reshape, but its columns must be one axis."""
        is_whole = loop_variables(*use.at) == {*use.group.axes}
        has_columns = all(isinstance(i, Symbol) for i in [i for i in use.at if i != 0][-1:])
        return use.loops == use.group.root_use().loops and is_whole and has_columns


def _depth(index: Size) -> int:
    """How deeply the calls that a loop changes are nested."""
    atoms = {atom for monomial in terms(index) for atom in monomial}
    calls = (atom for atom in atoms if isinstance(atom, Call) and loop_variables(atom))
    return max((1 + _depth(x) for call in calls for x in call.arguments), default=0)


def _needs_memory(group: Group) -> str | None:
    """Why it cannot compute what it wants."""
    match kind := group.kind:
        case Stores() | NestOf() | KernelLoop() | CheckLoop():
            return None
        case CallOf(op):
            return f"a {op.name} takes it from memory"
        case HostRead():
            return "a size or a check depends on it"
    assert_never(kind)


def _runs_once(group: Group) -> bool:
    kind = group.kind
    return isinstance(kind, Stores) or (isinstance(kind, NestOf) and kind.op.has(Trait.UPDATES))


def _has_room(group: Group, x: Value) -> bool:
    if not isinstance(group.kind, Stores) or group.shape != x.type.shape:
        return False
    return group.size + len(group.kind.values) < _KERNEL_SIZE


def _is_plain_reduction(op: Operation) -> bool:
    return isinstance(rule := rule_of(op), Reducing) and not rule.is_dot


def _elements(x: Value) -> int:
    return math.prod(map(typical, x.type.shape))


def _few_terms(op: Operation) -> int:
    """Those of a reduction or a matmul, or 0 unless they are known and few."""
    rule, maps = rule_of(op), IndexMaps()
    assert isinstance(rule, Reducing)
    count = product(map(limit, rule.index_map(op, (0,) * op.result.type.rank, maps).axes))
    return count if isinstance(count, int) and count <= JAMMED else 0


def _is_transposed(use: Use) -> bool:
    last = {*use.group.axes[-1:]}
    return not last.isdisjoint(loop_variables(*use.at)) and last.isdisjoint(
        loop_variables(*[i for i in use.at if i != 0][-1:])
    )


def _in_dot(use: Use) -> bool:
    return any(loop.owner and not _is_plain_reduction(loop.owner) for loop in use.loops)


def _is_small(x: Value, use: Use) -> bool:
    """Whether the reduction behind `x`, and the kernel that uses it, are too short for threads."""
    op = x.producer
    while op and not _is_plain_reduction(op) and op.operands:
        op = op.operands[0].producer
    shapes = [use.group.shape, *(y.type.shape for y in (op.operands if op else ()))]
    return bool(op and op.operands) and all(bounds(product(s))[1] <= _SERIAL for s in shapes)
