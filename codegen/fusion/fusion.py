"""Decides which values are computed where they are used, and which are stored by a kernel.

One pass from the results back to the arguments. When it reaches an op, it knows every element of
that op's result that any kernel wants, and inside which loops. It then either pushes those indices
on to the operands, or gives the value a buffer; `policy` chooses, and says why.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias, assert_never

from ...ir.definition import Trait
from ...ir.graph import Operation, Value, nested
from ...ir.shapes import Shape, dense_strides
from ..kernel_ir.nodes import Buffer, Indices, Placement, axes_of, dense_buffer
from ..loops.forms import InKernels, OnHost, OnlyChecks, Part, form_of
from ..loops.recurrences import ScalarLoop
from ..op_rules.index_maps import Access, IndexMaps
from ..op_rules.kinds import (
    Assembled,
    Bookkeeping,
    Branching,
    Constant,
    Inline,
    Looping,
    Nest,
    Reducing,
    Resizing,
    Routine,
)
from ..op_rules.table import rule_of
from .groups import (
    CallOf,
    CheckLoop,
    Enclosing,
    Group,
    GroupKind,
    HostRead,
    KernelLoop,
    NestOf,
    Stores,
    Use,
)
from .policy import Policy

#: How many of the most recent kernels a stored value may try to join.
_JOIN_WINDOW = 8
_KEYS = "a sort or a search takes its keys from memory"
_POSITIONS = "what uses the positions is more than one pass over them, in order"


class Inlined(NamedTuple):
    """One element of an op's result, computed inside one kernel."""

    op: Operation
    rule: Inline | Reducing
    group: Group
    at: Indices
    access: Access


#: Values, each with a place where it must end up.
Outputs: TypeAlias = "list[tuple[Value, Placement]]"
#: One such, and the number that its group must be above. None stands for every group so far.
_Piece: TypeAlias = "tuple[Value, Placement, int | None]"


class Fusion:
    """For one segment: ops with no branch, no loop of the host and no write in place among them."""

    def __init__(
        self,
        operations: list[Operation],
        inputs: Mapping[Value, Buffer],
        outputs: Outputs,
        first: int = 0,
    ) -> None:
        """The names of its temporaries count from `first`."""
        self.operations, self.outputs, self._first = operations, outputs, first
        self.maps = IndexMaps()
        #: Groups and inlined elements, both from last to first.
        self.groups: list[Group] = []
        self.inlined: list[Inlined] = []
        self.buffers = dict(inputs)
        #: Why each stored value was not fused into its users.
        self.reasons: dict[Value, str] = {}
        self._inputs = inputs
        self._policy = Policy(operations, self.maps)
        self._uses: defaultdict[Value, dict[Use, None]] = defaultdict(dict)
        self._users = Counter(x for op in operations for x in op.inputs())
        self._users.update(x for x, _ in outputs)
        self._position = len(operations)
        self._run(outputs)
        for x, buffer in self.buffers.items():
            if x not in inputs and not buffer.origin:
                buffer.origin, buffer.reason = x.producer, self.reasons.get(x, "")

    def _run(self, outputs: Outputs) -> None:
        for x, placement in outputs:
            if x not in self.buffers and _can_live_in(x, placement):
                self.buffers[x] = placement.buffer
            else:
                self._place(x, placement, after=-1)
        for op in reversed(self.operations):
            self._position -= 1
            self._visit(op)

    def _visit(self, op: Operation) -> None:
        match rule := self._policy.rule_of(op):
            case Constant():
                self._constant(op)
            case Bookkeeping():
                if op.has(Trait.READS_DATA):
                    self._want(op.operands[0], self._group(HostRead()).root_use())
            case Branching() | Resizing():
                raise AssertionError("a branch ends a segment")
            case Looping():
                self._loop(op)
            case Inline() | Reducing():
                if self._is_stored(op):
                    self._store(op.result)
                self._inline(op, rule)
            case Nest() if op.has(
                Trait.READS_DATA
            ):  # Its results' size is needed, even if they are not.
                self._nest(op, rule, [self._home(x) for x in op.results])
            case Nest() if not op.has(Trait.UPDATES):
                if self._is_stored(op):
                    self._nest(op, rule, [self._home(op.result)])
            case Nest() | Assembled():
                if self._is_stored(op):
                    x = op.result
                    self._place(x, self._home(x), self._first_user(x), own=True)
            case Routine():
                if self._is_stored(op):
                    self._call(op, rule)
            case _:
                assert_never(rule)

    def _is_stored(self, op: Operation) -> bool:
        """Gives its result a buffer, if it is wanted and the policy refuses to inline it."""
        x, uses = op.result, list(self._uses.get(op.result, ()))
        if x not in self.buffers and uses and (reason := self._policy.refusal(op, uses)):
            self.reasons[x], self.buffers[x] = reason, self._temporary(x)
        return x in self.buffers

    def _constant(self, op: Operation) -> None:
        buffer = self._temporary(op.result)
        self.buffers[op.result] = replace(buffer, kind="constant", data=op["value"])

    # Ops that fuse into their users

    def _store(self, x: Value) -> None:
        """Have its buffer filled before its first user runs, or by that user."""
        first, uses = self._first_user(x), self._uses.pop(x, ())
        there = [use for use in uses if use.group.number == first]
        if there and self._policy.may_store_in_user(x, there):
            self._add_store(there[0].group, x, self._home(x))
        else:
            self._place(x, self._home(x), first, own=True)

    def _inline(self, op: Operation, rule: Inline | Reducing) -> None:
        seen: set[tuple[Group, Indices]] = set()
        for use in self._uses.pop(op.result, ()):
            group, access = use.group, rule.index_map(op, use.at, self.maps)
            if (group, use.at) not in seen:
                seen.add((group, use.at))
                self.inlined.append(Inlined(op, rule, group, use.at, access))
                group.size += 1
                if isinstance(group.kind, Stores) and isinstance(rule, Reducing):
                    group.kind.has_dot |= rule.is_dot
            loops = self._policy.hoisted(use, self._policy.reduces(op.result))
            loops += tuple(Enclosing(axis, op) for axis in access.axes)
            for operand, at in zip(op.operands, access.operands, strict=True):
                self._want(operand, Use(group, at, loops))

    # Ops that are steps of their own

    def _nest(self, op: Operation, rule: Nest, targets: list[Placement]) -> None:
        group = self._group(NestOf(op, rule, targets), rule.domain(op))
        for x, at in rule.needs(op, group.at):
            self._want(x, group.root_use()._replace(at=at))
        if op.has(Trait.READS_DATA):
            self.reasons |= dict.fromkeys(op.results, _POSITIONS)

    def _call(self, op: Operation, rule: Routine) -> None:
        keys = op.operands[rule.keys]
        if (buffer := self._inputs.get(keys)) and self._is_read_directly(buffer, rule):
            group = self._group(CallOf(op, rule, buffer))
        else:
            copy = replace(self._temporary(keys), reason=_KEYS)
            group = self._group(CallOf(op, rule, copy))
            self._place(keys, Placement.whole(copy), after=group.number)
        for x in (x for n, x in enumerate(op.operands) if n != rule.keys):
            self._want(x, group.root_use())

    def _is_read_directly(self, buffer: Buffer, rule: Routine) -> bool:
        is_written = any(placement.buffer is buffer for _, placement in self.outputs)
        return (
            buffer.kind == "argument" and len(buffer.shape) <= rule.direct_rank and not is_written
        )

    def _loop(self, op: Operation) -> None:
        for x in op.results:
            self._home(x)
        match form := form_of(op):
            case InKernels(parts):
                self.reasons |= dict.fromkeys(op.results, "a loop is a kernel of its own")
                for inner in nested(op["body"].operations):
                    if inner.has(Trait.CONSTANT):
                        self._constant(inner)
                for part in parts:
                    self._kernel_loop(op, part)
            case OnlyChecks():
                self._group(CheckLoop(op))
            case OnHost():
                raise AssertionError("a loop of the host ends a segment")
            case _:
                assert_never(form)

    def _kernel_loop(self, op: Operation, part: Part) -> None:
        loop = ScalarLoop(op, part, self.maps)
        group = self._group(KernelLoop(op, loop), part.shape)
        for x, at in loop.outside.values():
            inner = sorted(self.maps.depends_on(at) - set(group.axes), key=str)
            self._want(x, Use(group, at, tuple(map(Enclosing, (*group.axes, *inner)))))

    # Stores

    def _place(self, x: Value, placement: Placement, after: int, own: bool = False) -> None:
        """Store `x` in groups numbered above `after`. With `own`, that is its own buffer."""
        pending = self._place_or_split(x, placement, after, own)[::-1]
        while pending:  # Chains may be too long to recurse.
            x, placement, number = pending.pop()
            after = len(self.groups) - 1 if number is None else number
            pending += self._place_or_split(x, placement, after, own=False)[::-1]

    def _place_or_split(
        self, x: Value, placement: Placement, after: int, own: bool
    ) -> list[_Piece]:
        """Gives the pieces that are left to place, in order."""
        op, shape = None if x in self._inputs else x.producer, x.type.shape
        if 0 in shape or (not op and placement == Placement.whole(self.buffers[x])):
            return []
        if op and (own or self._users[x] == 1):
            # What an update writes over must be stored before it, and so by a later group.
            old: list[_Piece] = [(op.operands[0], placement, None)] if op.has(Trait.UPDATES) else []
            match rule := rule_of(op):
                case Assembled():
                    return [*((y, place, after) for y, place in rule.pieces(op, placement)), *old]
                case Nest() if old:
                    if 0 not in rule.domain(op):
                        self._nest(op, rule, [placement])
                    return old
                case Inline(flattens=True) if placement.strides == dense_strides(shape):
                    strides = dense_strides(op.operands[0].type.shape)
                    return [(op.operands[0], placement._replace(strides=strides), after)]
        candidates = self.groups[max(after + 1, len(self.groups) - _JOIN_WINDOW) :]
        joined = next((g for g in reversed(candidates) if self._policy.may_join(x, g)), None)
        self._add_store(joined or self._group(Stores(), shape), x, placement)
        return []

    def _add_store(self, group: Group, x: Value, placement: Placement) -> None:
        assert isinstance(group.kind, Stores)
        group.kind.values.append((x, placement))
        self._want(x, group.root_use())

    def _want(self, x: Value, use: Use) -> None:
        self._uses[x][use] = None

    def _first_user(self, x: Value) -> int:
        return max((use.group.number for use in self._uses.get(x, ())), default=-1)

    def _group(self, kind: GroupKind, shape: Shape = ()) -> Group:
        at = self.maps.loops_over(shape)
        self.groups.append(Group(kind, len(self.groups), self._position, shape, at, axes_of(at)))
        return self.groups[-1]

    def _home(self, x: Value) -> Placement:
        """Its buffer, which it gets now if it has none."""
        return Placement.whole(self.buffers.setdefault(x, self._temporary(x)))

    def _temporary(self, x: Value) -> Buffer:
        name = f"t{self._first + len(self.buffers) - len(self._inputs)}"
        return dense_buffer(name, "temporary", x.type.dtype, x.type.shape)


def _can_live_in(x: Value, placement: Placement) -> bool:
    """Whether its op can store it there, with no copy. Routines and fills need dense memory."""
    op, buffer = x.producer, placement.buffer
    if not op or op.has(Trait.CONSTANT) or placement != Placement.whole(buffer):
        return False
    needs_dense = op.has(Trait.READS_DATA) or isinstance(rule_of(op), Routine)
    return not needs_dense or buffer.strides == dense_strides(buffer.shape)
