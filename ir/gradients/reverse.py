"""The reverse sweep: from the cotangents of a block's outputs to those of its inputs."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from ..builder import Builder
from ..definition import Trait
from ..graph import Operation, Value
from ..patches import Patch, whole
from ..terms import Term
from .activity import active_values
from .cotangents import Cotangents
from .counting import as_counted
from .regions import no_gradient, reverse_branch, reverse_loop


def pull_back(
    builder: Builder,
    operations: Sequence[Operation],
    inputs: Sequence[Value],
    seeds: Sequence[tuple[Value, Value]],
) -> list[Value]:
    """Appends what gives the gradient of each input. `seeds` pairs outputs with their cotangents.

    `operations` must be in scope. Their loops and branches gain the results that this needs.
    """
    cotangents = Cotangents(builder, active_values(operations, inputs, (x for x, _ in seeds)))
    locate, at = builder.locate, builder.locate()
    try:
        for x, cotangent in seeds:
            cotangents.add(x, _widened(builder, cotangent))
        _sweep(cotangents, operations)
        builder.locate = lambda: at
        return [cotangents.take(x).cast(x.type.dtype).value for x in inputs]
    finally:
        builder.locate = locate


def _sweep(cotangents: Cotangents, operations: Sequence[Operation]) -> None:
    for op in reversed(operations):
        if any(x in cotangents.shares for x in op.results):
            cotangents.builder.locate = lambda at=op.location: at  # type: ignore[misc]
            _check(op, [x for x in (*op.inputs(), *op.results) if x in cotangents.active])
            _reverse(cotangents, op)


def _check(op: Operation, active: Sequence[Value]) -> None:
    for x in active:
        if x.type.dtype.kind == "c":
            raise no_gradient(op, "complex numbers")
        if x.type.dtype.kind in "iu" or op.name == "bitcast":
            raise no_gradient(op, "the bits of a float")


def _reverse(cotangents: Cotangents, op: Operation) -> None:
    builder = cotangents.builder
    if op.has(Trait.MASKED):
        _sweep(cotangents, as_counted(cotangents, op))
    elif op.has(Trait.LOOP):
        reverse_loop(cotangents, op, _sweep)
    elif op.has(Trait.BRANCHES):
        reverse_branch(cotangents, op, _sweep)
    elif op.has(Trait.VIEW):
        _reverse_view(cotangents, op)
    elif rule := op.definition.gradient:
        terms = [_widened(builder, x) for x in (op.result, *op.operands)]
        shares = rule(cotangents.take(op.result), *terms, **op.attributes)
        for x, share in zip(op.operands, shares, strict=False):
            cotangents.add(x, share)
    else:
        raise no_gradient(op, "this op")


def _reverse_view(cotangents: Cotangents, op: Operation) -> None:
    """Patches stay patches, so that no zeros are made for `x[i]` in `x[i][j]`."""
    shares, zeros = cotangents.shares[op.result], cotangents.zeros(op.result).value
    patches = [share for share in shares if isinstance(share, Patch)]
    if len(patches) < len(shares):
        patches = [whole(cotangents.take(op.result).value)]
    for patch in patches:
        cotangents.add(op.operands[0], patch.through(cotangents.builder, op, zeros))


def _widened(builder: Builder, x: Value) -> Term:
    """Nothing computes with a vector of size ?, so that stays as it is."""
    return Term(builder, x).cast(
        x.type.dtype if x.type.is_unsized else dtypes.working(x.type.dtype)
    )
