"""The routines of `kernel_ir/routines.py`, as one thread runs them."""

from __future__ import annotations

from collections.abc import Callable

from ....ir.expr import index, product
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Store
from ...kernel_ir.plan import RoutineCall
from ...scalar.ordering import Encoding
from .statements import SerialEmitter


def _sort(e: SerialEmitter, call: RoutineCall) -> None:
    (keys,), (order,) = call.inputs, call.outputs
    *outer, size = keys.shape
    with e.points([row := index("row", product(outer))]):
        rows = (
            f"advance({pointer}, multiply({e.index(row * size)}, {stride})), {stride}"
            for pointer, stride in map(e.column, (keys, order))
        )
        e.w.line(f"heapsort({_listed(*rows, e.index(size), *Encoding.of(keys.dtype))})")


def _search(e: SerialEmitter, call: RoutineCall) -> None:
    (table, queries), (places,) = call.inputs, call.outputs
    pointer, stride = e.column(table)
    column = f"{pointer}, multiply({stride}, {e.index(table.strides[0])})"
    numbers = (e.index(table.shape[0]), call.options["right"], *Encoding.of(table.dtype))
    with e.points([i := index("query", product(queries.shape))]):
        query = e.value(k.load(queries, i, {}))
        place = e.w.let("place", f"place_in({_listed(column, query, *numbers)})")
        e.store(Store(places, i, k.load(places, i, {})), place)


def _listed(*arguments: object) -> str:
    return ", ".join(map(str, arguments))


ROUTINES: dict[str, Callable[[SerialEmitter, RoutineCall], None]] = {
    "sort_rows": _sort,
    "search": _search,
}
