"""The checks that the IR states, and those that it leaves to the host."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir import shapes
from ...ir.definition import Trait
from ...ir.expr import MAX_SIZE, Size, call, may_overflow, product
from ...ir.graph import Operation
from ...ir.sizes import all_of, le
from ..kernel_ir.plan import Check


def new_checks(op: Operation, checked: set[Size]) -> Iterator[Check]:
    """Those whose conditions are not in `checked`, to which they are added."""
    for check in *size_checks(op), *bounds_checks(op):
        if check.condition not in checked:
            checked.add(check.condition)
            yield check


def size_checks(op: Operation) -> list[Check]:
    """That a result's size leaves room for arithmetic on its indices."""
    if not op.has(Trait.GROWS):
        return []
    shape = op.result.type.shape
    fits = all_of(*(le(size, MAX_SIZE) for size in (*shape, product(shape))))
    return [Check(fits, "ValueError", f"a tensor of shape {shapes.holes(shape)} is too big", shape)]


def bounds_checks(op: Operation) -> list[Check]:
    checks: list[Check] = []
    if not op.has(Trait.EFFECT):  # A condition that overflows fails by itself.
        checks += (_fits_64_bits(size) for size in _sizes(op) if may_overflow(size))

    def require(condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        checks.append(Check(condition, error.__name__, text, sizes))

    if op.has(Trait.EFFECT | Trait.HOST_CHECKED):
        op.definition.type_rule(require, *(x.type for x in op.operands), **op.attributes)
    return checks


def _sizes(op: Operation) -> list[Size]:
    """The symbolic ones, and those that are just integers."""
    whole = (op[key] for key, kind in op.definition.attributes.items() if kind == "size")
    return [*op.sizes(), *(size for size in whole if isinstance(size, int))]


def _fits_64_bits(size: Size) -> Check:
    """The condition is kept from the prover, so that the host evaluates all of it."""
    condition = call("le", (size, 2**63 - 1), 0, 1)
    return Check(condition, "OverflowError", f"computing {size} overflows 64 bits")
