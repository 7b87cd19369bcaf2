"""How kernels lie on the GPU: one-dimensional grids of equal blocks, and threads with vectors."""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.expr import Size, Symbol
from ...ir.sizes import all_of, any_of, lt, maximum
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import lane_stride
from ..kernel_ir.kernel import Kernel
from ..kernel_ir.nodes import Load, Node, limit

KERNEL_NAME = "kernel"
WARP = 32
BLOCK = 256
#: Those of an H100. Work that can be is cut into at least so many blocks.
MULTIPROCESSORS = 132
#: What a block may declare.
SHARED_BYTES = 48 << 10
#: A reduction of at most so many terms is unrolled.
LONGEST_UNROLLED = 8
ACCESS_BYTES = 16
#: The vectors that each thread of a group should have, so that combining them is the lesser cost.
_STEPS = 4


def is_adjacent(node: Node, axis: Symbol) -> bool:
    """Whether a load walks `axis` element by element, if the arguments' last axes are dense."""
    if not isinstance(node, Load):
        return False
    return lane_stride(node, axis) in (1, *node.buffer.strides[-1:])


def adjacent_loads(roots: Iterable[Node], axis: Symbol) -> list[Node]:
    return [node for node in k.walk(roots) if axis in node.variables and is_adjacent(node, axis)]


def vector_width(accessed: Iterable[Node], axis: Symbol) -> int:
    """The elements that make a 128-bit access to the widest of these loads and stored values."""
    width = ACCESS_BYTES // max((node.dtype.itemsize for node in accessed), default=ACCESS_BYTES)
    size = limit(axis)
    while isinstance(size, int) and size % width and size < 8 * width:
        width //= 2
    return width


def store_width(kernel: Kernel, axis: Symbol) -> int:
    stored = [store.value for store in kernel.stores]
    return vector_width([*stored, *adjacent_loads(kernel.roots, axis)], axis)


def group_width(vectors: Size, rows: Size) -> Size:
    """The threads that share a row of this many vectors: a power of two, up to a block.

    If the rows are too few to fill the GPU, a thread may have just one vector.
    """

    def is_needed(width: int) -> Size:
        is_idle = all_of(lt(width // 2, vectors), lt(rows * (width // 2), MULTIPROCESSORS * BLOCK))
        return any_of(lt(_STEPS * width // 2, vectors), is_idle)

    return maximum(1, *(is_needed(1 << n) * (1 << n) for n in range(1, BLOCK.bit_length())))
