"""Decides which values are computed where they are used, and which are stored by a kernel.

One pass from the results back to the arguments. When it reaches an op, it knows every element of
that op's result that any kernel wants, and inside which loops. It then either pushes those indices
on to the operands, or gives the value a buffer; `policy` chooses, and says why.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ...ir.graph import Operation, Region, Value, nested
from ...ir.shapes import Shape, dense_strides
from ...ir.slices import span
from ..kernel_ir.kernel import Buffer, Indices, dense_buffer, offset
from ..loops.recurrences import Part, Recurrence
from ..op_rules.index_maps import Access, IndexMaps, axes_of
from .groups import Group, Loop, Placement, Use
from .policy import ASSEMBLED, Policy

#: How many of the most recent kernels a stored value may try to join.
_JOIN_WINDOW = 8


class Inlined(NamedTuple):
    """One element of an op's result, computed inside one kernel."""

    op: Operation
    group: Group
    at: Indices
    access: Access


#: Values, each with a place where it must end up.
Outputs: TypeAlias = "list[tuple[Value, Placement]]"
#: One such, and the rank that its kernel must be above. None stands for every kernel so far.
_Piece: TypeAlias = "tuple[Value, Placement, int | None]"


class Fusion:
    """For one block: a function, or the body of a loop that the host runs."""

    def __init__(
        self, operations: list[Operation], inputs: Mapping[Value, Buffer], outputs: Outputs
    ) -> None:
        self.operations = operations
        self.maps = IndexMaps()
        #: Kernels and inlined elements, both from last to first.
        self.groups: list[Group] = []
        self.inlined: list[Inlined] = []
        self.recurrences: dict[Group, Recurrence] = {}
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
            is_ready = x in self.buffers or (x.producer and x.producer.name == "constant")
            if is_ready or placement != Placement.whole(placement.buffer):
                self._place(x, placement, after=-1)
            else:
                self.buffers[x] = placement.buffer
        for op in reversed(self.operations):
            self._position -= 1
            if op.name == "constant":
                self._constant(op)
            elif op.name == "read":
                self._want(op.operands[0], self._group((), host=True).root_use())
            elif op.name == "nonzero":
                self._select(op)
            elif op.body:
                self._loop(op, op.body)
            elif op.results:
                self._compute(op)

    def _constant(self, op: Operation) -> None:
        buffer = self._temporary(op.result)
        self.buffers[op.result] = replace(buffer, kind="constant", data=op["value"])

    def _loop(self, op: Operation, body: Region) -> None:
        """`loop_forms` has said which kernels run it, or why the host must."""
        for x in op.results:
            self.buffers.setdefault(x, self._temporary(x))
            self.reasons[x] = op.attributes.get("refusal", "a loop is a kernel of its own")
        if "parts" in op.attributes:
            for inner in nested(body.operations):
                if inner.name == "constant":
                    self._constant(inner)
            for part in op["parts"]:
                self._recur(op, part)
            return
        step = self._group((), host=True, serves=op)
        for x in body.captures():
            self._want(x, step.root_use())
        for first, x in zip(op.operands, op.results, strict=False):
            self._place(first, Placement.whole(self.buffers[x]), after=step.rank)

    def _recur(self, op: Operation, part: Part) -> None:
        group = self._group(part.shape, serves=op)
        recurrence = self.recurrences[group] = Recurrence(op, part, self.maps)
        for x, at in recurrence.outside.values():
            inner = sorted(self.maps.depends_on(at) - set(group.axes), key=str)
            self._want(x, Use(group, at, tuple(map(Loop, (*group.axes, *inner)))))

    def _select(self, op: Operation) -> None:
        for x in op.results:
            self.buffers.setdefault(x, self._temporary(x))
        group = self._group(op.operands[0].type.shape, serves=op)
        self._want(op.operands[0], group.root_use())

    def _compute(self, op: Operation) -> None:
        x = op.result
        uses = list(self._uses.pop(x, ()))
        if x not in self.buffers and uses and (reason := self._policy.refusal(op, uses)):
            self.reasons[x], self.buffers[x] = reason, self._temporary(x)
        if x in self.buffers:
            self._store(op, uses)
            uses = list(self._uses.pop(x, ()))
        seen: set[tuple[Group, Indices]] = set()
        for use in uses:
            access = self.maps.access(op, use.at)
            if (use.group, use.at) not in seen:
                seen.add((use.group, use.at))
                self.inlined.append(Inlined(op, use.group, use.at, access))
                use.group.size += 1
                use.group.has_matmul |= op.name == "matmul"
            loops = self._policy.hoisted(use, self._policy.reduces(x))
            loops += tuple(Loop(axis, op) for axis in access.axes)
            for operand, at in zip(op.operands, access.operands, strict=True):
                self._want(operand, Use(use.group, at, loops))

    def _store(self, op: Operation, uses: list[Use]) -> None:
        """Have the buffer of `op`'s result filled before its first user runs, or by that user."""
        x, placement = op.result, Placement.whole(self.buffers[op.result])
        if op.name == "cumulative":
            self._add_store(self._group(x.type.shape, serves=op), op.operands[0], placement)
            return
        if op.name in ("sort", "search"):
            *tables, keys = op.operands
            step = self._group((), host=True, serves=op)
            step.target = Placement.whole(self._temporary(keys))
            self._place(keys, step.target, after=step.rank)
            for table in tables:
                self._want(table, step.root_use())
            return
        first = max((use.group.rank for use in uses), default=-1)
        there = [use for use in uses if use.group.rank == first]
        if there and op.name not in ASSEMBLED and self._policy.may_store_in_user(x, there):
            self._add_store(there[0].group, x, placement)
        else:
            self._place(x, placement, first, own=True)

    def _place(self, x: Value, placement: Placement, after: int, own: bool = False) -> None:
        """Store `x` in kernels whose ranks are above `after`. Chains may be too long to recurse."""
        pending = self._place_or_split(x, placement, after, own)[::-1]
        while pending:
            x, placement, rank = pending.pop()
            after = len(self.groups) - 1 if rank is None else rank
            pending += self._place_or_split(x, placement, after, own=False)[::-1]

    def _place_or_split(
        self, x: Value, placement: Placement, after: int, own: bool
    ) -> list[_Piece]:
        """Gives the pieces that are left to place, in order."""
        op, shape = None if x in self._inputs else x.producer, x.type.shape
        if 0 in shape or (not op and placement == Placement.whole(self.buffers[x])):
            return []
        if op and (own or self._users[x] == 1):
            if op.name == "concat":
                pieces: list[_Piece] = []
                start = placement.start
                for piece in op.operands:
                    pieces.append((piece, placement._replace(start=start), after))
                    start += piece.type.shape[op["axis"]] * placement.strides[op["axis"]]
                return pieces
            if op.name in ("insert", "scatter"):
                return [*self._overwrite(op, placement, after), (op.operands[0], placement, None)]
            if op.name == "reshape" and placement.strides == dense_strides(shape):
                strides = dense_strides(op.operands[0].type.shape)
                return [(op.operands[0], placement._replace(strides=strides), after)]
        candidates = self.groups[max(after + 1, len(self.groups) - _JOIN_WINDOW) :]
        joined = next((g for g in reversed(candidates) if self._policy.may_join(x, g)), None)
        self._add_store(joined or self._group(shape), x, placement)
        return []

    def _overwrite(self, op: Operation, placement: Placement, after: int) -> list[_Piece]:
        """Write the new elements of an `insert` or a `scatter` over the old ones."""
        _, values, *indices = op.operands
        if op.name == "insert":
            spans = list(map(span, op["starts"], op["steps"], values.type.shape))
            start = placement.start + offset(tuple(s.start for s in spans), placement.strides)
            strides = (s.step * stride for s, stride in zip(spans, placement.strides, strict=True))
            return [(values, Placement(placement.buffer, start, tuple(strides)), after)]
        if 0 not in values.type.shape:
            group = self._group(values.type.shape, serves=op)
            group.target, use = placement, group.root_use()
            self._want(values, use)
            for x in indices:
                self._want(x, use._replace(at=group.at[op["axis"] :][: x.type.rank]))
        return []

    def _add_store(self, group: Group, x: Value, placement: Placement) -> None:
        index = placement.start + offset(group.at, placement.strides)
        group.stores.append((placement.buffer, index, x))
        self._want(x, group.root_use())

    def _want(self, x: Value, use: Use) -> None:
        self._uses[x][use] = None

    def _group(self, shape: Shape, host: bool = False, serves: Operation | None = None) -> Group:
        at = self.maps.loops_over(shape)
        group = Group(len(self.groups), self._position, shape, at, axes_of(at), host, serves)
        self.groups.append(group)
        return group

    def _temporary(self, x: Value) -> Buffer:
        return dense_buffer(f"t{len(self.buffers)}", "temporary", x.type.dtype, x.type.shape)
