"""Copies between dense memory and a tensor of any rank, strides and alignment."""

from __future__ import annotations

from ....ir.shapes import MAX_RANK
from ... import abi
from ...llvm import BOOL, I64, PTR, VOID, Function, Record, Struct, Value
from ..levels import CACHES
from ..tasks import BYTES_PER_TASK, MAX_TASKS
from . import matrices
from .matrices import Matrix

#: A tensor's axes, innermost first, with neighbours merged where one stride walks both.
LAYOUT = Struct(
    data=PTR, itemsize=I64, count=I64, rank=I64, shape=(I64, MAX_RANK), strides=(I64, MAX_RANK)
)
_COPY = Struct(layout=PTR, dense=PTR)
_FEW = 4


def describe(layout: Record, tensor: Record, itemsize: Value, shape_of: Record) -> None:
    """Fill `layout` from `tensor`, broadcast to the shape of the tensor `shape_of`."""
    arguments = (layout.address, tensor.address, itemsize, shape_of.address)
    itemsize.b.helper("describe", VOID, _describe, *arguments)


def _describe(b: Function, into: Value, source: Value, itemsize: Value, shape_of: Value) -> None:
    layout, tensor, whole = LAYOUT.at(into), abi.TENSOR.at(source), abi.TENSOR.at(shape_of)
    shape, strides = layout.field("shape"), layout.field("strides")
    shape[0], strides[0] = 1, itemsize
    last, count = b.variable(0), b.variable(1)
    with b.loop(whole["rank"].to(I64)) as back:
        size, own = (
            whole["shape"][whole["rank"].to(I64) - 1 - back],
            tensor["rank"].to(I64) - 1 - back,
        )
        stride = b.variable(0)
        with b.if_(own >= 0):
            stride.value = b.select(tensor["shape"][own].eq(1), 0, tensor["strides"][own])
        with b.if_(size.ne(1)):
            at = last.value
            with b.if_(count.value.ne(1) & stride.value.eq(strides[at] * shape[at])):
                shape[at] *= size
            with b.else_():
                last.value = at + count.value.ne(1).to(I64)
                shape[last.value], strides[last.value] = size, stride.value
        count.value *= size
    layout.set(data=tensor["data"], itemsize=itemsize, count=count.value, rank=last.value + 1)


def is_misaligned(layout: Record) -> Value:
    b = layout.address.b
    bits = b.variable(layout["data"].to(I64))
    with b.loop(layout["rank"]) as axis:
        bits.value |= layout.field("strides")[axis]
    return (bits.value & (layout["itemsize"] - 1)).ne(0)


def locate(layout: Record, position: Value, indices: Value) -> Value:
    """The address of the element at a row-major `position`. Writes its index on each axis."""
    b, outermost = position.b, layout["rank"] - 1
    address, rest = b.variable(layout["data"]), b.variable(position)
    with b.loop(outermost) as axis:
        size = layout.field("shape")[axis]
        indices[axis] = rest.value % size
        address.value += indices[axis] * layout.field("strides")[axis]
        rest.value //= size
    indices[outermost] = rest.value
    return address.value + rest.value * layout.field("strides")[outermost]


def transfer(layout: Record, dense: Value, begin: Value, count: Value, *, scatter: bool) -> None:
    """Copy `count` elements from row-major position `begin` to `dense`, or with `scatter` back."""
    b = dense.b
    b.helper(
        "transfer", VOID, _transfer, layout.address, dense, begin, count, b.const(BOOL, scatter)
    )


def _transfer(
    b: Function, at: Value, start: Value, begin: Value, count: Value, scatter: Value
) -> None:
    """Each step takes as many whole slabs as there are, or else rows, or what is left of a row."""
    layout, indices = LAYOUT.at(at), b.array(I64, MAX_RANK)
    shape, strides, itemsize = layout.field("shape"), layout.field("strides"), layout["itemsize"]
    (tall_axis, slab), width, done = _slabs(layout), shape[0], b.variable(0)
    with b.while_(lambda: done.value < count):
        position, left = begin + done.value, count - done.value
        first = b.variable(locate(layout, position, indices))
        rows, columns = b.variable(1), b.variable(b.min(left, width - indices[0]))
        axis, pitch = b.variable(0), b.variable(columns.value)
        with b.if_(columns.value.eq(width) & (layout["rank"] > 1)):
            has_slabs = (left >= slab) & (position % slab).eq(0)
            axis.value = b.select(has_slabs, tall_axis, 1)
            pitch.value = b.select(has_slabs, slab, width)
            rows.value = b.min(left // pitch.value, shape[axis.value] - indices[axis.value])
        with b.loop(pitch.value, step=columns.value) as inside:
            with b.if_(inside > 0):
                first.value = locate(layout, position + inside, indices)
            ends = (
                Matrix(start + (done.value + inside) * itemsize, pitch.value * itemsize, itemsize),
                Matrix(first.value, strides[axis.value], strides[0]),
            )
            to, of = (
                Matrix(*(b.select(scatter, x, y) for x, y in zip(*pair, strict=True)))
                for pair in (ends[::-1], ends)
            )
            matrices.copy(to, of, rows.value, columns.value, itemsize)
        done.value += rows.value * pitch.value


def _slabs(layout: Record) -> tuple[Value, Value]:
    """The axis that matrices go down, and the elements in one step of it.

    That is a dense axis, for a transpose; or a long one, where the inner two are short.
    """
    b, shape = layout.address.b, layout.field("shape")
    found, slab, inside = b.variable(1), b.variable(shape[0]), b.variable(shape[0])
    with b.loop(layout["rank"], start=1) as axis:
        is_dense = layout.field("strides")[axis].eq(layout["itemsize"]) & (shape[axis] >= _FEW)
        with b.if_(is_dense | (inside.value < _FEW * _FEW) & (shape[axis] > shape[found.value])):
            found.value, slab.value = axis, inside.value
        inside.value *= shape[axis]
    return found.value, slab.value


def band(layout: Record) -> Value:
    """How many elements to transfer at once if the tensor is transposed, and otherwise 0."""
    b, (axis, slab), itemsize = layout.address.b, _slabs(layout), layout["itemsize"]
    is_across = (layout["rank"] > 1) & (abs(layout["strides"]) > itemsize)
    is_transposed = is_across & layout.field("strides")[axis].eq(itemsize)
    rows = b.const(I64, matrices.COLUMN_BYTES) // b.max(itemsize, 4)
    return b.select(is_transposed, slab * b.min(rows, layout.field("shape")[axis]), 0)


def share(count: Value, unit: Value, task: Value, tasks: Value) -> tuple[Value, Value]:
    """`abi.share`, in whole units."""
    begin, end = abi.share((count + unit - 1) // unit, task, tasks)
    return count.b.min(begin * unit, count), count.b.min(end * unit, count)


def unit_of_work(count: Value, band: Value) -> Value:
    """Tasks begin on a cache line, and take whole bands if there are enough of those."""
    return count.b.select((band > 0) & (band <= count >> 2), band, CACHES.line_bytes)


def copy_to_dense(context: Record, layout: Record, dense: Value) -> None:
    """Copy the whole of a tensor that has elements, on several threads if it is big."""
    b = dense.b
    if "copy_task" not in b.module.functions:
        task = b.module.function("copy_task", VOID, abi.TASK_PARAMETERS)
        job = _COPY.at(task.arguments[0])
        source = LAYOUT.at(job["layout"])
        unit = unit_of_work(source["count"], band(source))
        begin, end = share(source["count"], unit, *task.arguments[1:])
        transfer(
            source, job["dense"] + begin * source["itemsize"], begin, end - begin, scatter=False
        )
    job = _COPY.local(b).set(layout=layout.address, dense=dense)
    tasks = b.min(layout["count"] * layout["itemsize"] // BYTES_PER_TASK, MAX_TASKS)
    abi.run_tasks(b, context, b.address("copy_task"), job.address, tasks)
