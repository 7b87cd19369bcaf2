"""How the host makes an argument fit for kernels.

Every op needs this, and it takes as long to compile as a small op does. So it is an object file of
its own, which a compiling process makes once and links into each artifact.
"""

from __future__ import annotations

from ... import abi
from ...llvm import BOOL, I64, PTR, VOID, Module, Value
from . import strided

_NAME, _PARAMETERS = "opkiln.dense_rows", (PTR, PTR, I64, PTR, BOOL)
_BACK_NAME, _BACK_PARAMETERS = "opkiln.copy_back", (PTR, I64, PTR)


def dense_rows(
    context: Value, tensor: Value, itemsize: Value, strides: Value, rows: Value
) -> Value:
    """A tensor's data, or a copy if it is misaligned or, with `rows`, its last axis is not dense.

    Null if there is no memory for that. Writes the strides in elements: the dense ones where they
    cannot matter.
    """
    return context.b.extern(_NAME, PTR, _PARAMETERS, context, tensor, itemsize, strides, rows)


def copy_back(tensor: Value, itemsize: Value, copy: Value) -> None:
    tensor.b.extern(_BACK_NAME, VOID, _BACK_PARAMETERS, tensor, itemsize, copy)


def define_dense_rows(module: Module) -> None:
    _define_copy(module)
    b = module.function(_BACK_NAME, VOID, _BACK_PARAMETERS)
    b.share_within_library()
    (source, itemsize, copy), layout = b.arguments, strided.LAYOUT.local(b)
    strided.describe(layout, abi.TENSOR.at(source), itemsize, abi.TENSOR.at(source))
    strided.transfer(layout, copy, b.const(I64, 0), layout["count"], scatter=True)


def _define_copy(module: Module) -> None:
    b = module.function(_NAME, PTR, _PARAMETERS)
    b.share_within_library()
    context, source, itemsize, strides, rows = b.arguments
    tensor, rank = abi.TENSOR.at(source), abi.TENSOR.at(source)["rank"].to(I64)
    shift, strides = b.intrinsic("ctpop", itemsize - 1), strides.pointing_to(I64)

    def set_strides(keep: bool) -> tuple[Value, Value]:
        count, bits = b.variable(1), b.variable(tensor["data"].to(I64))
        with b.loop(rank) as back:
            size, own = tensor["shape"][rank - 1 - back], tensor["strides"][rank - 1 - back]
            matters = (size > 1) & keep
            strides[rank - 1 - back] = b.select(matters, own >> shift, count.value)
            bits.value |= b.select(matters, own, 0)
            count.value *= size
        return count.value, (bits.value & (itemsize - 1)).eq(0)

    count, aligned = set_strides(keep=True)
    last = b.variable(1)
    with b.if_(rank > 0):
        last.value = strides[rank - 1]
    with b.if_(count.eq(0) | (aligned & (last.value.eq(1) | ~rows))):
        b.return_(tensor["data"])
    set_strides(keep=False)
    copy = abi.allocate(abi.CONTEXT.at(context), count * itemsize)
    with b.if_(copy.ne(0)):
        layout = strided.LAYOUT.local(b)
        strided.describe(layout, tensor, itemsize, tensor)
        strided.copy_to_dense(abi.CONTEXT.at(context), layout, copy)
    b.return_(copy)
