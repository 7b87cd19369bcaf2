"""Decides which values are computed where they are used, and which are stored by a kernel.

One pass from the results back to the arguments. When it reaches an op, it knows every element of
that op's result that any kernel wants, and inside which loops. It then either pushes those indices
on to the operands, or gives the value a buffer; `policy` chooses, and says why.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from ..ir.expr import MAX_SIZE, Size, symbol
from ..ir.graph import Func, Operation, Value
from ..ir.shapes import Shape, dense_strides
from ..ir.slices import span
from .groups import Group, Loop, Placement, Use
from .indexing import Access, IndexMaps, Indices, axes_of, offset
from .kernel import Buffer, dense_buffer
from .policy import ASSEMBLED, Policy

#: How many of the most recent kernels a stored value may try to join.
_JOIN_WINDOW = 8


class Inlined(NamedTuple):
    """One element of an op's result, computed inside one kernel."""

    op: Operation
    group: Group
    at: Indices
    access: Access


class Fusion:
    def __init__(self, func: Func, dense_rows: bool = True, in_place: bool = False) -> None:
        self.func = func
        self.maps = IndexMaps()
        #: Kernels and inlined elements, both from last to first.
        self.groups: list[Group] = []
        self.inlined: list[Inlined] = []
        self.buffers: dict[Value, Buffer] = {
            x: _argument(name, x, n, dense_rows)
            for n, (name, x) in enumerate(func.arguments.items())
        }
        self.results = [
            dense_buffer(f"result{i}", "result", x.type.dtype, x.type.shape, i)
            for i, x in enumerate(func.results)
        ]
        if in_place:
            self.results = [*self.buffers.values()][:1]
        #: Why each stored value was not fused into its users.
        self.reasons: dict[Value, str] = {}
        self._policy = Policy(func, self.maps)
        self._uses: defaultdict[Value, dict[Use, None]] = defaultdict(dict)
        self._users = Counter([*func.results, *(x for op in func.operations for x in op.operands)])
        self._position = len(func.operations)
        self._run()
        for x, buffer in self.buffers.items():
            buffer.origin, buffer.reason = x.producer, self.reasons.get(x, "")

    def _run(self) -> None:
        for x, buffer in zip(self.func.results, self.results, strict=True):
            if x in self.buffers or (x.producer and x.producer.name == "constant"):
                self._place(x, Placement.whole(buffer), after=-1)
            else:
                self.buffers[x] = buffer
        for op in reversed(self.func.operations):
            self._position -= 1
            if op.name == "constant":
                self.buffers[op.result] = replace(
                    self._temporary(op.result), kind="constant", data=op["value"]
                )
            elif op.name == "read":
                self._want(op.operands[0], self._group((), host=True).root_use())
            elif op.name == "nonzero":
                self._select(op)
            elif op.results:
                self._compute(op)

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
        """Store `x` in a kernel whose rank is above `after`."""
        op, shape = x.producer, x.type.shape
        if 0 in shape or (not op and placement == Placement.whole(self.buffers[x])):
            return
        if op and (own or self._users[x] == 1):
            if op.name == "concat":
                start: Size = placement.start
                for piece in op.operands:
                    self._place(piece, placement._replace(start=start), after)
                    start += piece.type.shape[op["axis"]] * placement.strides[op["axis"]]
                return
            if op.name in ("insert", "scatter"):
                self._overwrite(op, placement, after)
                self._place(op.operands[0], placement, after=len(self.groups) - 1)
                return
            if op.name == "reshape" and placement.strides == dense_strides(shape):
                strides = dense_strides(op.operands[0].type.shape)
                self._place(op.operands[0], placement._replace(strides=strides), after)
                return
        candidates = self.groups[max(after + 1, len(self.groups) - _JOIN_WINDOW) :]
        joined = next((g for g in reversed(candidates) if self._policy.may_join(x, g)), None)
        self._add_store(joined or self._group(shape), x, placement)

    def _overwrite(self, op: Operation, placement: Placement, after: int) -> None:
        """Write the new elements of an `insert` or a `scatter` over the old ones."""
        _, values, *indices = op.operands
        if op.name == "insert":
            spans = list(map(span, op["starts"], op["steps"], values.type.shape))
            start = placement.start + offset(tuple(s.start for s in spans), placement.strides)
            strides = (s.step * stride for s, stride in zip(spans, placement.strides, strict=True))
            self._place(values, Placement(placement.buffer, start, tuple(strides)), after)
        elif 0 not in values.type.shape:
            group = self._group(values.type.shape, serves=op)
            group.target, use = placement, group.root_use()
            self._want(values, use)
            for x in indices:
                self._want(x, use._replace(at=group.at[op["axis"] :][: x.type.rank]))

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


def _argument(name: str, x: Value, position: int, dense_rows: bool) -> Buffer:
    dtype, shape, scalar = x.type
    strides: Shape = tuple(symbol(f"stride.{position}.{n}", -MAX_SIZE) for n in range(len(shape)))
    strides = (*strides[:-1], 1) if shape and dense_rows else strides
    return Buffer(name, "scalar" if scalar else "argument", dtype, shape, strides, position)
