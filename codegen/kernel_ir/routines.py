"""What each routine takes. Every back end has a table of its own with these names."""

from __future__ import annotations

from .nodes import Buffer, dense_buffer
from .plan import RoutineCall


def sort(keys: Buffer, order: Buffer) -> RoutineCall:
    """Fill `order` with the positions that sort each row of `keys`, which it may overwrite.

    Both are dense and of one shape, and each has a spare of its own kind.
    """
    spares = tuple(dense_buffer("spare", "temporary", x.dtype, x.shape) for x in (keys, order))
    return RoutineCall("sort", (keys,), (order,), spares)


def search(table: Buffer, queries: Buffer, places: Buffer, right: bool) -> RoutineCall:
    """Fill `places` with the place in `table` of each of the dense `queries`.

    With `right`, a query goes after the elements that equal it.
    """
    return RoutineCall("search", (table, queries), (places,), options={"right": int(right)})
