"""Fills of zeros that the caller's allocator can do instead, by giving up the pages."""

from __future__ import annotations

import numpy as np

from ....ir.expr import Size, product
from ....ir.shapes import dense_strides
from ....ir.sizes import le
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Const, limit
from ...kernel_ir.plan import Launch, Plan, Work, flattened
from ...nests.fills import is_whole

#: In bytes. To fault a page in costs far more than to fill it. So a buffer that other work goes on
#: to use must be so big that `calloc` too would map it afresh.
_IF_USED, _IF_RETURNED = 1 << 25, 1 << 18


def cleared_buffers(kernel: Kernel) -> list[Buffer]:
    """Those of the op's own that it fills whole with zero bytes, if it does nothing else."""
    only_clears = kernel.is_parallel and all(
        isinstance(store.value, Const)
        and not any(np.array(store.value.value, store.value.dtype).tobytes())
        and store.buffer.kind in ("result", "temporary")
        and _covers(store, kernel)
        for store in kernel.stores
    )
    return [store.buffer for store in kernel.stores] if only_clears else []


def _covers(store: Store, kernel: Kernel) -> bool:
    """Its axes may have been merged into one."""
    buffer, extents = store.buffer, {axis: limit(axis) for axis in kernel.axes}
    is_dense = not buffer.storage and buffer.strides == dense_strides(buffer.shape)
    return is_whole(store, extents) or (
        is_dense and [*extents.items()] == [(store.offset, product(buffer.shape))]
    )


def size_in_bytes(buffer: Buffer) -> Size:
    return product(buffer.shape) * buffer.dtype.itemsize


def pays(buffer: Buffer, plan: Plan) -> Size:
    users = [x for x in flattened(plan.steps) if isinstance(x, Work) and buffer in x.buffers()]
    is_used = any(not isinstance(x, Launch) or not cleared_buffers(x.kernel) for x in users)
    return le(_IF_USED if is_used else _IF_RETURNED, size_in_bytes(buffer))
