"""How each op indexes, fuses and lowers. Passes ask this table."""

from __future__ import annotations

from functools import partial

from ...ir.graph import Operation
from ...ir.scalar import SCALAR_OPS
from ..kernel_ir import nodes as k
from ..kernel_ir import routines
from ..kernel_ir.plan import Let, Read, RoutineCall, Stride
from . import assembly, elements, index_maps, nests
from .kinds import (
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
    Rule,
)

_view = partial(Inline, element=elements.first_operand, cost=lambda op: 0, is_free=True)
_dot = partial(Reducing, fn=lambda op: "sum", term=partial(k.apply, "multiply"), is_dot=True)


def _sorting(positions: bool) -> Routine:
    def call(op: Operation, *buffers: k.Buffer) -> RoutineCall:
        descending = bool(op.attributes.get("descending"))
        return routines.sort(buffers[:-1], buffers[-1], positions, descending)

    return Routine(call, keys=0, direct_rank=2)


RULES: dict[str, Rule] = {
    "constant": Constant(),
    "iota": Inline(index_maps.identity, elements.position, is_free=True),
    "size": Inline(index_maps.identity, elements.size, is_free=True),
    "map": Inline(
        index_maps.identity,
        elements.scalar_op,
        cost=lambda op: SCALAR_OPS[op["fn"]].cost,
        broadcasts=lambda op: [x for x in op.operands if x.type.rank < op.result.type.rank],
    ),
    "cast": Inline(index_maps.identity, elements.conversion),
    "bitcast": Inline(index_maps.identity, elements.conversion),
    "detach": _view(index_maps.identity),
    "slice": _view(index_maps.sliced),
    "permute": _view(index_maps.permuted),
    "expand": _view(index_maps.expanded, broadcasts=lambda op: op.operands),
    "reshape": _view(index_maps.reshaped, flattens=True),
    "gather": Inline(index_maps.gathered, elements.first_operand),
    "window": Inline(index_maps.windowed, elements.tap, cost=lambda op: 0, is_free=True),
    "reduce": Reducing(index_maps.reduced, fn=lambda op: op["fn"], term=lambda x: x),
    "matmul": _dot(index_maps.multiplied),
    "contract": _dot(index_maps.contracted),
    "concat": Assembled(assembly.concat_pieces, assembly.concat_source),
    "insert": Assembled(assembly.insert_pieces, assembly.insert_source),
    "cumulative": Nest(lambda op: op.operands[0].type.shape, nests.same_point, nests.scan),
    "nonzero": Nest(lambda op: op.operands[0].type.shape, nests.same_point, nests.selection),
    "scatter": Nest(lambda op: op.operands[1].type.shape, nests.scatter_needs, nests.scatter),
    "sort": _sorting(positions=True),
    "order": _sorting(positions=True),
    "arrange": _sorting(positions=False),
    "search": Routine(
        lambda op, table, queries, places: routines.search(
            table, queries, places, op["side"] == "right"
        ),
        keys=1,
        direct_rank=1,
    ),
    "repeat": Routine(lambda op, *buffers: routines.repeat(*buffers), keys=0, direct_rank=1),
    "for": Looping(),
    "range": Looping(),
    "if": Branching(),
    "while": Looping(),
    "unsize": Resizing(),
    "measure": Resizing(),
    "splice": Resizing(),
    "read": Bookkeeping(lambda op, held: [Read(op["symbol"], held[op.operands[0]])]),
    "stride": Bookkeeping(
        lambda op, held: [Stride(op["symbol"], held[op.operands[0]], op["axis"])]
    ),
    "let": Bookkeeping(lambda op, held: [Let(op["name"], op["value"])]),
    "check": Bookkeeping(lambda op, held: []),  # It is among its `checks`, as for any op.
}


def rule_of(op: Operation) -> Rule:
    if op.name not in RULES:
        raise NotImplementedError(f"opkiln.{op.name} has no rule for fusion and lowering")
    return RULES[op.name]
