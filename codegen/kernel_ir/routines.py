"""What each routine takes. Every back end has its own code for these names."""

from __future__ import annotations

from collections.abc import Sequence

from .nodes import Buffer
from .plan import RoutineCall


def sort(
    inputs: Sequence[Buffer], target: Buffer, positions: bool, descending: bool
) -> RoutineCall:
    """Fill the dense `target` with the rows of the first input in order, or with their `positions`.

    A second input has ranks. If there are any, the rows need only be partitioned at each.
    """
    options = {"positions": int(positions), "descending": int(descending)}
    return RoutineCall("sort", tuple(inputs), (target,), options=options)


def search(table: Buffer, queries: Buffer, places: Buffer, right: bool) -> RoutineCall:
    """Fill `places` with the place in `table` of each of the `queries`.

    With `right`, a query goes after the elements that equal it.
    """
    return RoutineCall("search", (table, queries), (places,), options={"right": int(right)})


def repeat(values: Buffer, ends: Buffer, target: Buffer) -> RoutineCall:
    """Fill `target` with runs of `values`. Each stops at its place in `ends`, but for the last."""
    return RoutineCall("repeat", (values, ends), (target,))
