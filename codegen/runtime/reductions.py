"""Runs a prebuilt reduction over a view whose other axes do not collapse, as a gufunc's loop does.

Each call of the kernel gives one run of results whose inputs are evenly spaced, so nothing is
copied, and the library needs no kernel for each rank.
"""

from __future__ import annotations

from ...ir.shapes import MAX_RANK
from .. import abi
from ..cpu import memory
from ..cpu.levels import CACHES
from ..cpu.routines import strided
from ..cpu.tasks import GRAIN, MAX_TASKS
from ..llvm import I32, I64, PTR, VOID, Function, Module, Record, Struct, Value
from . import arrays, context
from .cpython import fastcall

#: A task gets at least this many results, or a whole run, as kernels vectorise across them.
_MIN_RESULTS = 128
#: The hardware's prefetcher starts anew at each run, too late for one of up to this many bytes.
_SHORT_RUN = 8192

#: `kept` is the layout of the axes that remain. `length` and `stride` are the reduced axis's.
_JOB = Struct(
    kernel=PTR, kept=PTR, length=I64, stride=I64, code=I32, out=PTR, status=I32, message=PTR
)


def define_reduce(module: Module) -> Function:
    """`reduce(kernel, out, view)`, along the view's last axis."""
    py, arguments, _ = fastcall(module, "reduce")
    b, kernel = py.b, py("PyLong_AsLongLong", arguments[0]).to(PTR)
    out, view = (arrays.describe(arguments[n], abi.TENSOR.local(b)) for n in (1, 2))
    ours = context.new_context(b)
    context.return_none_or_raise(py, ours, _reduce_last_axis(ours, kernel, view, out))
    return b


def _reduce_last_axis(ours: Record, kernel: Value, source: Record, out: Record) -> Value:
    """Gives the status. `out` is dense, and neither tensor is empty.

    The kernel takes (outer, n) if the last axis is dense, and otherwise (outer, n, inner).
    """
    b, last = kernel.b, out["rank"].to(I64)
    job, kept = _JOB.local(b), strided.LAYOUT.local(b)
    job.set(kernel=kernel, kept=kept.address, code=source["dtype"], out=out.address, status=abi.OK)
    job.set(length=source["shape"][last], stride=source["strides"][last])
    strided.describe(kept, source.set(rank=out["rank"]), arrays.itemsize(source["dtype"]), out)
    results = kept["count"]
    most = b.min(results // b.min(kept["shape"], _MIN_RESULTS), MAX_TASKS)
    tasks = b.min(results * job["length"] // (GRAIN // 2), most)
    abi.run_tasks(b, ours, b.address(_define_task(b.module)), job.address, tasks)
    with b.if_(job["status"].ne(abi.OK), rare=True):
        ours["message"] = job["message"]
    return job["status"]


def _define_task(module: Module) -> Function:
    b = module.function("reduce_task", VOID, abi.TASK_PARAMETERS)
    job, indices = _JOB.at(b.arguments[0]), b.array(I64, MAX_RANK)
    kept, out = strided.LAYOUT.at(job["kept"]), abi.TENSOR.at(job["out"])
    begin, end = abi.share(kept["count"], *b.arguments[1:])

    shape, strides, by_rows = b.array(I64, 3), b.array(I64, 3), job["stride"].eq(kept["itemsize"])
    argument = abi.TENSOR.local(b).set(shape=shape, strides=strides, dtype=job["code"])
    argument["rank"] = b.select(by_rows, 2, 3).to(I32)
    run_axis = b.select(by_rows, 0, 2)
    shape[0], strides[0] = 1, 0
    shape[1], strides[1] = job["length"], job["stride"]
    strides[run_axis] = kept["strides"]

    own, position = context.new_context(b, into_target=True, threaded=False), b.variable(begin)
    result_size = arrays.itemsize(out["dtype"])
    address = b.variable(strided.locate(kept, begin, indices))
    with b.while_(lambda: position.value < end):
        run = shape[run_axis] = b.min(end - position.value, kept["shape"] - indices[0])
        argument["data"], own["target"] = address.value, out["data"] + position.value * result_size
        address.value = strided.locate(kept, position.value + run, indices)
        _prefetch(address.value, shape + run_axis // 2, strides + run_axis // 2)
        status = b.call_pointer(job["kernel"], I32, own.address, argument.address)
        with b.if_(status.ne(abi.OK), rare=True):
            job.set(status=status, message=own["message"])
            b.return_()
        position.value += run
    return b


def _prefetch(first: Value, shape: Value, strides: Value) -> None:
    """Fetch a matrix with dense rows, if it is small."""
    b, width, line = first.b, shape[1] * strides[1], CACHES.line_bytes
    with b.if_(shape[0] * width <= _SHORT_RUN), b.loop(shape[0]) as n:
        row = first + n * strides[0]
        with b.loop(width + (row.to(I64) & line - 1), step=line) as offset:
            memory.prefetch(row + offset)
