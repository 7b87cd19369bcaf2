"""Brings each call of a routine to the form that the GPU has: dense keys, and an ascending sort.

`sort_rows` fills its output with the positions that sort each row of its input, which it may
overwrite. Both are dense.
"""

from __future__ import annotations

from dataclasses import replace

from ....ir.dtypes import I64
from ....ir.expr import Size, index
from ...kernel_ir import nodes as k
from ...kernel_ir import routines
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Indices, Node, dense_buffer, offset
from ...kernel_ir.plan import Launch, Plan, RoutineCall, Step, Work, with_scratch


def expand_routines(plan: Plan) -> Plan:
    def expanded(step: Work) -> list[Step]:
        match step:
            case RoutineCall("sort"):
                return _sort(step)
            case RoutineCall("repeat", (values, ends), (target,)):
                return _repeat(values, ends, target)
            case RoutineCall("search", (table, queries)) if queries.kind == "argument":
                copy, at = _like(queries, "queries"), _point(queries)
                search = replace(step, inputs=(table, copy))
                return with_scratch([copy], [_store(copy, at, _load(queries, at)), search])
        return [step]

    return plan.with_work(expanded)


def _sort(call: RoutineCall) -> list[Step]:
    """Ranks are ignored. A descending sort is the mirror image of that of the mirrored rows."""
    (source, *_), (target,) = call.inputs, call.outputs
    positions, descending = call.options["positions"], call.options["descending"]
    *outer, place = at = _point(source)

    def mirrored(place: Size) -> Size:
        return source.shape[-1] - 1 - place if descending else place

    is_plain = positions and not descending
    keys = source if is_plain and source.kind != "argument" else _like(source, "keys")
    order = target if is_plain else dense_buffer("order", "temporary", I64, source.shape)
    steps: list[Step] = [RoutineCall("sort_rows", (keys,), (order,))]
    if keys is not source:
        steps.insert(0, _store(keys, at, _load(source, (*outer, mirrored(place)))))
    if order is not target:
        found = index("found", source.shape[-1])
        lookups = {found: _load(order, (*outer, mirrored(place)))}
        element = k.load(source, offset((*outer, mirrored(found)), source.strides), lookups)
        steps.append(
            _store(target, at, k.index_value(mirrored(found), lookups) if positions else element)
        )
    return with_scratch([x for x in (keys, order) if x not in (source, target)], steps)


def _repeat(values: Buffer, ends: Buffer, target: Buffer) -> list[Step]:
    """Each place searches for its run."""
    places, runs = (dense_buffer(x, "temporary", I64, target.shape) for x in ("places", "runs"))
    at, run = _point(target), index("run", *values.shape)
    element = k.load(values, offset((run,), values.strides), {run: _load(runs, at)})
    numbering = _store(places, at, k.index_value(at[0], {}))
    search = routines.search(ends, places, runs, right=True)
    return with_scratch([places, runs], [numbering, search, _store(target, at, element)])


def _like(x: Buffer, name: str) -> Buffer:
    return dense_buffer(name, "temporary", x.dtype, x.shape)


def _point(x: Buffer) -> Indices:
    return tuple(0 if size == 1 else index(f"i.{n}", size) for n, size in enumerate(x.shape))


def _load(x: Buffer, at: Indices) -> Node:
    return k.load(x, offset(at, x.strides), {})


def _store(x: Buffer, at: Indices, value: Node) -> Launch:
    return Launch(Kernel(k.axes_of(at), (Store(x, offset(at, x.strides), value),)))
