"""Calling an op on a GPU, with memory from a stream-ordered pool. `aot.cuda_calls` prepares it."""

from __future__ import annotations

from ...ir.shapes import MAX_RANK
from .. import abi
from ..cuda.driver import OUT_OF_MEMORY, SUCCESS, driver, error_name
from ..llvm import I32, I64, PTR, VOID, Function, Module, Record, Struct, Value
from . import arrays, signals
from .context import RESULT_PARAMETERS, raise_for
from .cpython import fastcall

#: Where each result is reported. The caller may offer memory here for a result of that shape.
#: Any other memory found here afterwards is the caller's to free, even after a failure.
_RESULT = Struct(data=PTR, shape=(I64, MAX_RANK))
_CONTEXT = Struct(**signals.FIELDS, pool=PTR, results=PTR, failure=I32)


def define_run_cuda(module: Module) -> Function:
    """`run_cuda(op, device, cuda_context, pool, tensors, results)`: 0 if it does not match.

    All are integers. Work goes to the legacy default stream.
    """
    py, arguments, _ = fastcall(module, "run_cuda")
    b = py.b
    op, device, current, pool, tensors, results = (
        py("PyLong_AsLongLong", arguments[n]) for n in range(6)
    )
    allocate, release, allocate_result = _define_callbacks(module)
    context = signals.begin(_CONTEXT.local(b)).set(
        allocate=b.address(allocate),
        release=b.address(release),
        allocate_result=b.address(allocate_result),
        stream=0,
        device=device.to(I32),
        pool=pool.to(PTR),
        results=results.to(PTR),
    )
    status = b.variable(abi.OK, I32)
    signals.release_gil(context)
    context["failure"] = driver(b, "cuCtxPushCurrent_v2", current.to(PTR))
    with b.if_(context["failure"].eq(SUCCESS)):
        status.value = b.call_pointer(op.to(PTR), I32, context.address, tensors.to(PTR))
        driver(b, "cuCtxPopCurrent_v2", b.array(PTR, 1))
    status.value = signals.finish(context, status.value)
    failure = b.select(status.value.eq(abi.STOPPED), SUCCESS, context["failure"])
    with b.if_(failure.ne(SUCCESS) & failure.ne(OUT_OF_MEMORY), rare=True):
        text, template = context.field("text"), b.string("the CUDA driver failed: %s")
        b.libc("snprintf", text, abi.MESSAGE_SIZE, template, error_name(failure))
        py.raise_(py.exception("RuntimeError"), text)
        b.return_(0)
    with b.if_(status.value > abi.OK, rare=True):
        raise_for(context, status.value)
        b.return_(0)
    b.return_(py("PyLong_FromLongLong", (status.value.eq(abi.OK) & failure.eq(SUCCESS)).to(I64)))
    return b


def _define_callbacks(module: Module) -> tuple[Function, Function, Function]:
    def start(b: Function) -> tuple[Function, Record, list[Value]]:
        return b, _CONTEXT.at(b.arguments[0]), b.arguments[1:]

    b, context, (size,) = start(allocate := module.function("cuda.allocate", PTR, [PTR, I64]))
    place, pool = b.array(PTR, 1), context["pool"]
    result = driver(b, "cuMemAllocFromPoolAsync", place, b.max(size, 1), pool, context["stream"])
    context["failure"] = result
    b.return_(b.select(result.eq(SUCCESS), place[0], 0))

    b, context, (memory,) = start(release := module.function("cuda.release", VOID, [PTR, PTR]))
    driver(b, "cuMemFreeAsync", memory, context["stream"])

    b, context, (index, code, rank, shape) = start(
        allocate_result := module.function("cuda.result", PTR, RESULT_PARAMETERS)
    )
    report = _RESULT.at(context["results"], index.to(I64))
    fits = b.variable(report["data"].ne(0))
    with b.loop(rank.to(I64)) as axis:
        fits.value &= report.field("shape")[axis].eq(shape[axis])
    with b.if_(fits.value):
        b.return_(report["data"])
    b.libc("memcpy", report.field("shape"), shape, rank.to(I64) * 8)
    size = arrays.element_count(rank, shape) * arrays.itemsize(code)
    report["data"] = b.call(allocate, context.address, size)
    b.return_(report["data"])
    return allocate, release, allocate_result
