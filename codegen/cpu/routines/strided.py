"""Copies between dense memory and a tensor of any rank, strides and alignment."""

from __future__ import annotations

from ....ir.shapes import MAX_RANK
from ... import abi
from ...llvm import BOOL, I64, PTR, VOID, Function, Record, Struct, Value
from ..tasks import BYTES_PER_TASK, MAX_TASKS

#: A tensor's axes, innermost first, with neighbours merged where one stride walks both.
LAYOUT = Struct(
    data=PTR, itemsize=I64, count=I64, rank=I64, shape=(I64, MAX_RANK), strides=(I64, MAX_RANK)
)
_COPY = Struct(layout=PTR, dense=PTR)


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
    layout, indices = LAYOUT.at(at), b.array(I64, MAX_RANK)
    shape, strides, itemsize = layout.field("shape"), layout.field("strides"), layout["itemsize"]
    address, dense, left = (
        b.variable(locate(layout, begin, indices)),
        b.variable(start),
        b.variable(count),
    )
    with b.forever():
        run = b.min(left.value, shape[0] - indices[0])
        ends = [(dense.value, itemsize), (address.value, strides[0])]
        target, source = (
            [b.select(scatter, x, y) for x, y in zip(*pair, strict=True)]
            for pair in (ends[::-1], ends)
        )
        _copy_run(b, target, source, run, itemsize)
        dense.value += run * itemsize
        left.value -= run
        with b.if_(left.value <= 0):
            b.return_()
        # Step to the next row, as an odometer would. Some axis has room, since elements are left.
        axis = b.variable(0)
        with b.forever() as stepped:
            address.value -= indices[axis.value] * strides[axis.value]
            indices[axis.value] = 0
            axis.value += 1
            with b.if_(indices[axis.value] + 1 < shape[axis.value]):
                indices[axis.value] += 1
                address.value += strides[axis.value]
                b.goto(stepped)


def _copy_run(b: Function, target: list[Value], source: list[Value], n: Value, size: Value) -> None:
    (to, to_step), (of, of_step), done = target, source, b.label()
    with b.if_(to_step.eq(size) & of_step.eq(size)):
        b.libc("memcpy", to, of, n * size)
        b.goto(done)
    for width in (1, 2, 4, 8, 16):
        # Elements move as vectors of bytes, because these addresses need not be aligned.
        with b.if_(size.eq(width)):
            filled, lanes = b.variable(0), 32 // width
            with b.if_(to_step.eq(size) & of_step.eq(0)):
                element = of.load(width)
                repeated = (
                    element.shuffle([*range(width)] * lanes) if width > 1 else element.splat(32)
                )
                filled.value = n & -lanes
                with b.loop(filled.value, step=lanes) as i:
                    (to + i * width).store(repeated)
            with b.loop(n, start=filled.value) as i:
                (to + i * to_step).store((of + i * of_step).load(width))
    b.place(done)


def copy_to_dense(context: Record, layout: Record, dense: Value) -> None:
    """Copy the whole of a tensor that has elements, on several threads if it is big."""
    b = dense.b
    if "copy_task" not in b.module.functions:
        task = b.module.function("copy_task", VOID, abi.TASK_PARAMETERS)
        job = _COPY.at(task.arguments[0])
        source = LAYOUT.at(job["layout"])
        begin, end = abi.share(source["count"], *task.arguments[1:])
        transfer(
            source, job["dense"] + begin * source["itemsize"], begin, end - begin, scatter=False
        )
    job = _COPY.local(b).set(layout=layout.address, dense=dense)
    tasks = b.min(layout["count"] * layout["itemsize"] // BYTES_PER_TASK, MAX_TASKS)
    abi.run_tasks(b, context, b.address("copy_task"), job.address, tasks)
