"""Finds the states that a loop only adds to or multiplies, through any branches and inner loops."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.definition import Trait
from ...ir.dtypes import I64, is_half
from ...ir.expr import Symbol, symbols_of
from ...ir.graph import Operation, Region, Value
from ...ir.sizes import stride_of

#: For each reduction: its scalar ops, and which of their operands may be the running total.
_STEPS: dict[str, dict[str, tuple[int, ...]]] = {
    "sum": {"add": (0, 1), "subtract": (0,)},
    "prod": {"multiply": (0, 1)},
}


def accumulation(loop: Operation, state: int) -> tuple[str, bool] | None:
    """The reduction, and whether it is of Python's integers."""
    body = loop["body"]
    if is_half(dtype := body.arguments[state].type.dtype) or dtype.kind == "b":
        return None
    for fn in _STEPS:
        flow = _Flow(fn, body.arguments[state])
        if flow.yielded(body) == [state]:
            return fn, bool(flow.names)
    return None


class _Flow:
    """Follows the running total forward. Nothing else may depend on it."""

    def __init__(self, fn: str, first: Value) -> None:
        self._fn, self._type, self._totals = fn, first.type, {first}
        #: The sizes that read it.
        self.names: set[Symbol] = set()

    def yielded(self, region: Region) -> list[int] | None:
        """Which of its results are the total."""
        return self._among(region.results) if all(map(self._passes, region.operations)) else None

    def _among(self, values: Sequence[Value]) -> list[int]:
        return [n for n, x in enumerate(values) if x in self._totals]

    def _passes(self, op: Operation) -> bool:
        used, named = self._among(op.operands), self.names & symbols_of(*op.sizes())
        if op.regions:
            return not named and self._passes_regions(op, used)
        if not used and not named:
            return True
        self._totals.update(op.results)
        if any(x.type[:2] != self._type[:2] for x in op.results):
            return False
        match op.name:
            case "map" if op["fn"] == "where":
                return used == [1, 2]
            case "map":
                places = _STEPS[self._fn].get(op["fn"], ())
                return len(used) == 1 and used[0] in places
            case "read":
                self.names.add(op["symbol"])
                return self._fn == "sum" and self._type.dtype == I64
            case "size":
                return [stride_of(op["value"], x) for x in named] == [1]
        return op.name == "check" and op["error"] == "OverflowError"

    def _passes_regions(self, op: Operation, used: list[int]) -> bool:
        if op.has(Trait.BRANCHES):
            first, second = map(self.yielded, op.regions.values())
            self._totals.update(op.results[n] for n in first or ())
            return first is not None and first == second
        body = op["body"]
        self._totals.update(body.arguments[n] for n in used)
        skipped = len(body.results) - len(op.results)  # A while loop's condition.
        self._totals.update(op.results[n - skipped] for n in used)
        return self.yielded(body) == used
