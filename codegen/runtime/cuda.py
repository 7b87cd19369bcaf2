"""Calling an op on a GPU, on the thread's stream and with memory from a stream-ordered pool.

Python runs only to name the stream, and where some memory was last used on another.
"""

from __future__ import annotations

from ...ir.signature import MAX_OPERANDS
from .. import abi
from ..cuda import driver as cu
from ..cuda.driver import OUT_OF_MEMORY, SUCCESS, driver
from ..llvm import BOOL, I32, I64, PTR, U8, VOID, Function, Module, Record, Struct, Value, Variable
from . import arrays, device_arrays, entry, signals
from .context import RESULT_PARAMETERS, raise_for
from .cpython import Python, fastcall
from .device_arrays import ARRAY, LAYOUT_WORDS, state

#: It starts with the memory that the caller offers for a result of that type, if any.
_RESULT = Struct(tensor=(I64, abi.TENSOR.size // 8), layout=(I64, LAYOUT_WORDS), memory=I64)
_CONTEXT = Struct(**signals.FIELDS, pool=PTR, results=PTR, failure=I32)
#: One overload and all that it is given. A code is -1 for an array that it writes, and 0 for any
#: other. `outs` is a tuple or null. With a `like`, the results take that descriptor's shape.
_REQUEST = Struct(
    **dict.fromkeys(("op", "device", "tensors", "arrays", "codes", "outs", "like", "results"), PTR),
    count=I64,
    result_count=I64,
)
_RAISED = 1
#: Which memory a result has.
_NONE, _OFFERED, _NEW = range(3)


class GpuCall(entry.Call):
    suffix = "_cuda"

    def __init__(self, b: Function, count: Value, outs: Value, device: Value) -> None:
        self.results, self._arrays = b.array(PTR, MAX_OPERANDS), b.array(PTR, MAX_OPERANDS)
        self._layouts = b.scratch(I64, b.min(count, MAX_OPERANDS) * LAYOUT_WORDS)
        self._request = _REQUEST.local(b).set(
            device=device, arrays=self._arrays, outs=outs, like=0, results=self.results, count=count
        )

    def storage(self, object: Value) -> Value:
        return device_arrays.storage(object)

    def is_writable(self, object: Value, array: Value) -> Value:
        return ARRAY.at(array)["writeable"].ne(0) & ~arrays.is_scalar(object, array)

    def describe(self, n: Value, array: Value, tensor: Record) -> None:
        self._arrays[n] = array
        device_arrays.describe(array, tensor, self._layouts + n * LAYOUT_WORDS)

    def run(self, overload: Record, codes: Value, tensors: Record) -> Value:
        request = self._request.set(op=overload["address"], result_count=overload["results"])
        return _matches(request.set(codes=codes, tensors=tensors.address))


def define_operate_cuda(module: Module) -> Function:
    """`operate_cuda(kernel, left, right)`: a 1-D kernel on two dense Tensors of one shape.

    It gives NotImplemented for any others, and for 0-d ones.
    """
    py, arguments, _ = fastcall(module, "operate_cuda")
    b, operands, codes = py.b, py.b.array(PTR, 2), py.b.array(I64, 2)
    whole, flat, length = abi.TENSOR.local(b, 2), abi.TENSOR.local(b, 2), b.array(I64, 1)

    def guard(condition: Value) -> None:
        with b.if_(~condition):
            b.return_(py.owned(entry.no_match(py)))

    for n in range(2):
        array = device_arrays.storage(arguments[1 + n])
        guard(array.ne(0))
        operands[n], codes[n] = array, 0
        device_arrays.describe(array, tensor := whole.sibling(n), b.array(I64, LAYOUT_WORDS))
        rank, code = tensor["rank"], tensor["dtype"]
        guard((rank > 0) & rank.eq(whole["rank"]))
        length[0] = 1
        with b.loop(rank.to(I64)) as step:
            size, stride = (tensor[x][rank.to(I64) - 1 - step] for x in ("shape", "strides"))
            guard(size.eq(whole["shape"][rank.to(I64) - 1 - step]))
            guard(size.eq(1) | stride.eq(length[0] * arrays.itemsize(code)))
            length[0] *= size
        flat.sibling(n).set(data=tensor["data"], shape=length, rank=1, dtype=code)
        flat.sibling(n)["strides"] = arrays.dense_stride(code)
    results = b.array(PTR, 1)
    results[0] = 0
    request = _REQUEST.local(b).set(op=py("PyLong_AsLongLong", arguments[0]).to(PTR), device=0)
    request.set(tensors=flat.address, arrays=operands, codes=codes, count=2, like=whole.address)
    guard(_matches(request.set(outs=0, results=results, result_count=1)))
    b.return_(arrays.wrap(results[0]))
    return b


def _matches(request: Record) -> Value:
    """Make the call. If it fails, `b` returns null."""
    b = request.address.b
    status = b.helper("call_cuda", I32, _call, request.address)
    with b.if_(status.eq(_RAISED), rare=True):
        entry.drop(Python(b), request["results"].pointing_to(PTR), request["result_count"])
        b.return_(0)
    return status.eq(abi.OK)


def _call(b: Function, address: Value) -> Value:
    """OK, MISMATCH or `_RAISED`. The results are the caller's to drop, even after a failure."""
    py, request = Python(b), _REQUEST.at(address)
    operands = b.scratch(PTR, request["count"] + request["result_count"])
    writes, count = b.scratch(U8, request["count"] + request["result_count"]), b.variable(0)

    def note(array: Value, is_written: Value) -> None:
        operands[count.value], writes[count.value] = array, is_written.to(U8)
        count.value += 1

    with b.loop(request["count"]) as n:
        with b.if_((code := request["codes"].pointing_to(I64)[n]) <= 0):
            note(request["arrays"].pointing_to(PTR)[n], code < 0)
    reports = _RESULT.at(b.scratch(U8, request["result_count"] * _RESULT.size))
    with b.loop(request["result_count"]) as n:
        report = reports.sibling(n).set(memory=_NONE)
        tensor = abi.TENSOR.at(report.address).set(data=0, shape=report.field("layout"))
        with b.if_(request["outs"].ne(0)):
            out = device_arrays.storage(py("PyTuple_GetItem", request["outs"], n))
            with b.if_(out.ne(0)):
                device_arrays.describe(out, tensor, report.field("layout"))
                note(out, b.const(BOOL, True))
    device = _one_device(request["device"], operands, count.value)
    with b.if_((stream := py.call(state(b)["current"], device)).eq(0), rare=True):
        b.return_(_RAISED)
    is_ready, give_back = b.variable(True, BOOL), b.variable(0, PTR)
    with b.loop(count.value) as n:
        is_ready.value &= device_arrays.is_ready(operands[n], stream, writes[n].ne(0))
    with b.if_(~is_ready.value):
        give_back.value = b.helper("take_memory", PTR, _take, stream, operands, writes, count.value)
        with b.if_(give_back.value.eq(0), rare=True):
            py.release(stream)
            b.return_(_RAISED)
    context, status, capture = _launch(request, stream, reports)
    is_sound = _collect(request, reports, device, stream, capture)
    with b.if_(give_back.value.ne(0) & is_sound.value):
        py.release(outcome := py.call(give_back.value))
        is_sound.value = outcome.ne(0)
    py.release(stream, give_back.value)
    failure = b.select(status.eq(abi.STOPPED), SUCCESS, context["failure"])
    with b.if_(failure.ne(SUCCESS) & (failure.ne(OUT_OF_MEMORY) | (status <= abi.OK)), rare=True):
        text = "the CUDA driver failed: %s"
        py.raise_formatted(py.exception("RuntimeError"), text, cu.error_name(failure))
        b.return_(_RAISED)
    with b.if_(status > abi.OK, rare=True):
        raise_for(context, status)
        b.return_(_RAISED)
    return b.select(is_sound.value, status, _RAISED)


def _one_device(given: Value, operands: Value, count: Value) -> Value:
    """Unless there is just one, `b` returns MISMATCH."""
    b, device = given.b, given.b.variable(given)
    with b.loop(count) as n:
        own = ARRAY.at(operands[n])["device"]
        with b.if_(device.value.ne(0) & device.value.ne(own), rare=True):
            b.return_(abi.MISMATCH)
        device.value = own
    with b.if_(device.value.eq(0)):
        b.return_(abi.MISMATCH)
    return device.value


def _take(b: Function, stream: Value, operands: Value, writes: Value, count: Value) -> Value:
    """What `aot.cuda.memory.take` gives, or null."""
    py = Python(b)
    read, written = (py.return_if_null(py("PyList_New", 0)) for _ in range(2))
    with b.loop(count) as n:
        memories = b.select(writes[n].ne(0), written, read)
        with b.if_(py("PyList_Append", memories, ARRAY.at(operands[n])["memory"]) < 0, rare=True):
            py.release(read, written)
            b.return_(0)
    give_back = py.call(state(b)["take"], stream, read, written)
    py.release(read, written)
    return give_back


def _launch(request: Record, stream: Value, reports: Record) -> tuple[Record, Value, Value]:
    """Run the op without the GIL. Gives its context, its status, and the capture that it was in."""
    b = stream.b
    native = device_arrays.native_stream(stream)
    allocate, release, allocate_result = map(b.address, _define_callbacks(b.module))
    context = signals.begin(_CONTEXT.local(b)).set(
        allocate=allocate,
        release=release,
        allocate_result=allocate_result,
        stream=native["handle"],
        device=native["device"].to(I32),
        pool=native["pool"],
        results=reports.address,
    )
    status, capture, current = b.variable(abi.OK, I32), b.variable(0), native["context"]
    signals.release_gil(context)
    context["failure"] = driver(b, "cuCtxPushCurrent_v2", current)
    with b.if_(context["failure"].eq(SUCCESS)):
        with b.if_(context["stream"].to(I64).ne(cu.LEGACY)):
            capture.value = cu.capture(context["stream"])
        status.value = b.call_pointer(request["op"], I32, context.address, request["tensors"])
        driver(b, "cuCtxPopCurrent_v2", b.array(PTR, 1))
    return context, signals.finish(context, status.value), capture.value


def _collect(
    request: Record, reports: Record, device: Value, stream: Value, capture: Value
) -> Variable:
    """Give each result its array. Says whether that has raised nothing."""
    b, results = stream.b, request["results"].pointing_to(PTR)
    py, is_sound = Python(b), b.variable(True, BOOL)
    with b.loop(request["result_count"]) as n:
        report = reports.sibling(n)
        tensor = abi.TENSOR.at(report.address)
        with b.if_(report["memory"].eq(_OFFERED)):
            results[n] = py.owned(py("PyTuple_GetItem", request["outs"], n))
        with b.if_(report["memory"].eq(_NEW) & is_sound.value):
            shaped = abi.TENSOR.at(b.select(request["like"].ne(0), request["like"], tensor.address))
            type = tensor["dtype"], shaped["rank"].to(I64), shaped["shape"]
            arguments = device, stream, capture, tensor["data"], *type
            results[n] = b.helper("new_device_array", PTR, device_arrays.new_array, *arguments)
            is_sound.value = results[n].ne(0)
    return is_sound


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
    tensor = abi.TENSOR.at(report.address)
    with b.if_(tensor["data"].ne(0)):
        fits = b.variable(tensor["dtype"].eq(code) & tensor["rank"].eq(rank))
        with b.loop(b.select(fits.value, rank.to(I64), 0)) as axis:
            fits.value &= tensor["shape"][axis].eq(shape[axis])
        with b.if_(fits.value):
            report["memory"] = _OFFERED
            b.return_(tensor["data"])
    b.libc("memcpy", tensor["shape"], shape, rank.to(I64) * 8)
    size = arrays.element_count(rank, shape) * arrays.itemsize(code)
    memory = b.call(allocate, context.address, size)
    tensor.set(data=memory, dtype=code, rank=rank)
    report["memory"] = b.select(memory.ne(0), _NEW, _NONE)
    b.return_(memory)
    return allocate, release, allocate_result
