"""Whether the steps of a `prange` can keep its promise, or visibly depend on one another."""

from __future__ import annotations

from ...ir.expr import symbols_of
from ...ir.graph import Operation
from ..kernel_ir.kernel import Scatter
from ..kernel_ir.nodes import Buffer
from ..kernel_ir.plan import Accumulator, Independent, InOrder, Launch, Step, flattened
from ..loops.accumulating import accumulation


def order_of(
    loop: Operation, homes: list[Buffer], replaced: list[Buffer], body: list[Step]
) -> Independent | InOrder:
    """A step writes over the whole of each `replaced` buffer."""
    if not loop.attributes.get("independent"):
        return InOrder("it is not a prange")
    if any(home.is_unsized for home in homes):
        return InOrder("each step changes a length that the next one uses")
    rewritten = {*replaced, *_written_at_same_places(loop, body)}
    carried = {n: x for n, x in enumerate(homes[: len(loop.operands)]) if x in rewritten}
    if not carried:
        return Independent()
    totals = [Accumulator(x, *how) for n, x in carried.items() if (how := accumulation(loop, n))]
    if len(totals) == len(carried):
        return InOrder("it accumulates within another prange, or on a border", (*totals,))
    if any(home.shape for home in carried.values()):
        return InOrder("each step replaces a whole array that the next one uses")
    return InOrder("each step changes a number that the next one uses")


def _written_at_same_places(loop: Operation, body: list[Step]) -> list[Buffer]:
    """As by `v += x[i]` where `v` is a view. That is a reduction, not a false promise."""
    varying = {loop.symbol, *loop["body"].symbols()}
    kernels = (x.kernel for x in flattened(body) if isinstance(x, Launch))
    stores = (x for y in kernels if not isinstance(y.kind, Scatter) for x in y.stores)
    return [x.buffer for x in stores if x.buffer.shape and varying.isdisjoint(symbols_of(x.offset))]
