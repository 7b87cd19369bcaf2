"""Gathers from a constant's panels, so that a tied embedding is not stored a second time."""

from __future__ import annotations

from math import prod

from ....ir.sizes import floordiv, mod
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Buffer, Load, Node
from ...kernel_ir.plan import Launch, Plan, flattened
from . import matmul
from .arithmetic import Arithmetic
from .panels import Weights, packed, place_in_panels

#: A gather from panels reads more cache lines, which only a big table's room makes up for.
_MIN_BYTES = 4 << 20


def gather_from_panels(plan: Plan) -> Plan:
    if not (tied := _tied(plan)):
        return plan

    def moved(x: Node) -> Node:
        if not (isinstance(x, Load) and x.lookups and x.buffer in tied):
            return x
        weights, arithmetic = tied[x.buffer]
        axes = zip(weights.strides, weights.shape, strict=True)
        row, column = (mod(floordiv(x.index, stride), size) for stride, size in axes)
        place = place_in_panels(row, column, panels := packed(weights, arithmetic), arithmetic)
        return k.load(panels, place, dict(zip(x.lookups, x.operands, strict=True)))

    return plan.with_kernels(lambda kernel: [Launch(kernel.rewritten(k.rewriting(moved)))])


def _tied(plan: Plan) -> dict[Buffer, tuple[Weights, Arithmetic]]:
    """The big constants that will be packed whole, and are otherwise only gathered from."""
    found: dict[Buffer, tuple[Weights, Arithmetic]] = {}
    gathered, read_in_order = set[Buffer](), set[Buffer]()
    for step in flattened(plan.steps):
        if isinstance(step, Launch):
            loads = [x for x in step.kernel.loads() if _is_big_constant(x.buffer)]
            operands = _packed_whole(step.kernel) if loads else {}
            found |= {x.buffer: operands[x] for x in loads if x in operands}
            gathered |= {x.buffer for x in loads if x.lookups}
            read_in_order |= {x.buffer for x in loads if not x.lookups and x not in operands}
        elif not step.blocks():
            read_in_order.update(step.buffers())
    return {x: found[x] for x in found.keys() & gathered - read_in_order}


def _is_big_constant(x: Buffer) -> bool:
    return x.data is not None and x.data.nbytes >= _MIN_BYTES and x.dtype.kind != "c"


def _packed_whole(kernel: Kernel) -> dict[Node, tuple[Weights, Arithmetic]]:
    """Its right operands that are all of a constant, as a matrix or as its transpose."""
    operands = {}
    if (product := matmul.find_product(kernel)) and product.is_prepacked:
        for dot in product.dots:
            factors, weights = product.factors(dot), product.weights(dot)
            match weights:
                case Weights(source, 0, (rows, columns), strides, batch_rank=0) if (
                    rows * columns == prod(source.shape) and strides in ((columns, 1), (1, rows))
                ):
                    operands[factors.right] = weights, factors.arithmetic
    return operands
