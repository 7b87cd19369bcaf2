"""Moves a permutation past the ops that follow it, until it meets its inverse or an obstacle.

Temporaries are stored in the row-major order of their axes. So once a convolution's result has its
channels last, behind a `permute` back to what the user wrote, this gives the next layers theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ...ir.canonicalise import Rewriter
from ...ir.graph import Func, Operation, Value
from ...ir.ops import OPS
from ...ir.shapes import inverse
from .axes import Regrouping, innermost, long_axes, made_by, ranks, regroupings

#: For each axis that the user wrote, its place in memory.
Order: TypeAlias = "tuple[int, ...]"
#: An op's attributes for operands in memory order, and the order of its result.
Moved: TypeAlias = "tuple[dict[str, Any], Order]"


class Sinker(Rewriter):
    def __init__(self, source: Func) -> None:
        super().__init__(source)
        #: The values whose axes we have put in order. The user's own permutations stay.
        self.chosen: set[Value] = set()

    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        if name == "window":
            operands = (self._with_permute_last(operands[0]), *operands[1:])
        op = Operation(OPS[name], operands, attributes)
        if name in _RULES and (order := self._order(op)) and (sunk := self.sunk(op, order)):
            return (self.restored(*sunk),)
        return super().create(name, *operands, **attributes)

    def _with_permute_last(self, x: Value) -> Value:
        """A window takes an image as it lies, though the user has permuted and then grouped it."""
        if (reshape := made_by(x, "reshape")) and (
            permute := made_by(reshape.operands[0], "permute")
        ):
            self.chosen.add(permute.operands[0])
            return self.value("reshape", *reshape.operands, **reshape.attributes)
        return x

    def _order(self, op: Operation) -> Order | None:
        for x in op.operands[: 1 if op.name == "gather" else None]:
            permute = made_by(x, "permute")
            if permute and (permute.operands[0] in self.chosen or op.name == "window"):
                order: Order = permute["axes"]
                return order
        return None

    def sunk(self, op: Operation, order: Order) -> tuple[Value, Order] | None:
        """The result of `op` in memory order, given that of its operands."""
        if not (moved := _RULES[op.name](op, order)):
            return None
        if op.name == "reshape":
            order = _grouped(op, order)
        count = 1 if op.name == "gather" else len(op.operands)
        operands = [self.in_memory(x, order) for x in op.operands[:count]]
        return self.applied(op, [*operands, *op.operands[count:]], moved[0]), moved[1]

    def applied(self, op: Operation, operands: Sequence[Value], changes: dict[str, Any]) -> Value:
        """An op like it, into which nothing sinks."""
        return Rewriter.create(self, op.name, *operands, **{**op.attributes, **changes})[0]

    def in_memory(self, x: Value, order: Order) -> Value:
        return self.value("permute", x, axes=inverse(order)) if x.type.rank else x

    def restored(self, x: Value, order: Order) -> Value:
        self.chosen.add(x)
        return self.value("permute", x, axes=order)


def moved_through(op: Operation, order: Order) -> Moved:
    """For a window, a slice or a cast."""
    moved = _RULES[op.name](op, order)
    assert moved
    return moved


def _elementwise(op: Operation, order: Order) -> Moved:
    return {}, order


def _along_axis(op: Operation, order: Order) -> Moved:
    return {"axis": order[op["axis"]]}, order


def _gather(op: Operation, order: Order) -> Moved | None:
    return _along_axis(op, order) if [x.type.rank for x in op.operands[1:]] == [1] else None


def _expand(op: Operation, order: Order) -> Moved | None:
    if len(op["shape"]) != len(order):
        return None
    return {"shape": tuple(op["shape"][axis] for axis in inverse(order))}, order


def _window(op: Operation, order: Order) -> Moved:
    taps = range(len(order), len(order) + len(op["axes"]))
    return {"axes": tuple(order[axis] for axis in op["axes"])}, (*order, *taps)


def _reduce(op: Operation, order: Order) -> Moved | None:
    if op["fn"] == "prod":  # Of floats, it depends on the order.
        return None
    kept = (place for axis, place in enumerate(order) if axis not in op["axes"])
    return {"axes": tuple(sorted(order[axis] for axis in op["axes"]))}, ranks(kept)


def _reshape(op: Operation, order: Order) -> Moved | None:
    """Axes that it splits or merges stay together. Not if that would bury the dense one."""
    old, new = op.operands[0].type.shape, op["shape"]
    if not (long := long_axes(old)):
        return None
    dense, groups = max(long, key=order.__getitem__), _groups(op, order)
    if dense != groups[-1].old[innermost(tuple(old[axis] for axis in groups[-1].old))]:
        return None
    axes = [axis for group in groups for axis in group.new]
    return {"shape": tuple(new[axis] for axis in axes)}, inverse(axes)


def _grouped(op: Operation, order: Order) -> Order:
    """The order in which a reshape needs its operand."""
    return inverse([axis for group in _groups(op, order) for axis in group.old])


def _groups(op: Operation, order: Order) -> list[Regrouping]:
    old = op.operands[0].type.shape
    return sorted(
        regroupings(old, op["shape"]),
        key=lambda group: max(order[axis] for axis in group.old if old[axis] != 1),
    )


_RULES: dict[str, Callable[[Operation, Order], Moved | None]] = {
    **dict.fromkeys(["map", "cast", "bitcast"], _elementwise),
    **dict.fromkeys(["slice", "concat", "cumulative"], _along_axis),
    "gather": _gather,
    "expand": _expand,
    "window": _window,
    "reduce": _reduce,
    "reshape": _reshape,
}
