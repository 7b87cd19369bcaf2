"""What fusion must know of the operands of windows and of products."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ...ir import dtypes
from ...ir.definition import Trait
from ...ir.dtypes import F32, F64
from ...ir.graph import Operation, Value
from ...ir.slices import slides_of
from ..kernel_ir.analysis import WIDENING_STEPS, typical
from ..layout.axes import innermost, made_by
from ..op_rules.kinds import Inline, Reducing
from ..op_rules.table import rule_of


def overlaps(operations: Sequence[Operation]) -> dict[Value, int]:
    """For a value under a window, in how many windows each element typically lies."""
    found: dict[Value, int] = {}
    for op in reversed(operations):
        if op.operands and isinstance(rule := rule_of(op), Inline) and rule.is_free:
            slides = slides_of(op.attributes) if op.name == "window" else ()
            times = math.prod(-(-typical(each.width) // each.step) for each in slides)
            x = op.operands[0]
            found[x] = max(found.get(x, 1), times * found.get(op.result, 1))
    return found


def terms(operations: Sequence[Operation]) -> set[Value]:
    """What is computed for a reduction or a product to read, perhaps through views."""
    read, found = set[Value](), set[Value]()
    for op in reversed(operations):
        is_view = isinstance(rule := rule_of(op), Inline) and rule.is_free
        is_read = not read.isdisjoint(op.results)
        if isinstance(rule, Reducing) or (is_view and is_read):
            read.update(op.operands)
        if is_read and not is_view:
            found.update(op.results)
    return found


def transpositions(operations: Sequence[Operation]) -> set[Value]:
    """Those that `layout/` has left in front of a window or a contraction, for their order."""
    operands = (x for op in operations if op.name in ("window", "contract") for x in op.operands)
    return {
        x
        for x in operands
        if (op := made_by(x, "permute"))
        and op["axes"][innermost(x.type.shape)] != innermost(op.operands[0].type.shape)
    }


def permuted_products(operations: Sequence[Operation]) -> set[Value]:
    """The reshapes that alone use a permuted matmul, as when attention joins its heads."""
    users = Counter(x for op in operations for x in op.inputs())
    return {
        op.result
        for op in operations
        if op.name == "reshape"
        and (permute := made_by(op.operands[0], "permute"))
        and (dot := made_by(permute.operands[0], "matmul"))
        and users[permute.result] == users[dot.result] == 1
        and permute["axes"][-1] == len(permute["axes"]) - 1
    }


def over_windows(operations: Sequence[Operation]) -> set[Value]:
    """The convolutions and pools, and what follows them up to the next reduction."""
    windows, found = set[Value](), set[Value]()
    for op in operations:
        if isinstance(rule := rule_of(op), Inline):
            if op.name == "window" or not windows.isdisjoint(op.operands):
                windows.add(op.result)
            if not found.isdisjoint(op.operands):
                found.add(op.result)
        elif isinstance(rule, Reducing) and not windows.isdisjoint(op.operands):
            found.add(op.result)
    return found


def widened_weights(operations: Sequence[Operation]) -> set[Value]:
    """What comes of narrow arguments and constants by a cast, a zero point and a scale.

    And any floats that meet one number, as attention's keys do, which packing can apply.
    """
    given, found = set[Value](), set[Value]()

    def is_given(x: Value) -> bool:
        return not x.producer or x.producer.has(Trait.CONSTANT) or x in given

    for op in operations:
        if op.name in ("slice", "permute", "reshape", "expand"):
            if op.operands[0] in found:
                found.add(op.result)
            elif is_given(op.operands[0]):
                given.add(op.result)
        elif op.name == "cast":
            (x,), narrow = op.operands, op.operands[0].type.dtype
            is_widened = narrow.itemsize < min(F32.itemsize, op["dtype"].itemsize)
            if x in found or (is_given(x) and is_widened and dtypes.kind(narrow) in "iuf"):
                found.add(op.result)
        elif op.name == "map" and op["fn"] in WIDENING_STEPS:
            whole = [x for x in op.operands if x.type.rank and not made_by(x, "expand")]
            is_scaled = op.result.type.dtype in (F32, F64) and not all(
                x.type.rank for x in op.operands
            )
            if len(whole) == 1 and (whole[0] in found or is_scaled):
                found.add(op.result)
    return found
