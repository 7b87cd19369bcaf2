"""The context that Python callers give to an op: our allocator, our pool, and NumPy's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .. import abi
from ..llvm import I32, I64, PTR, VOID, Function, Record, Struct, Type, Value, pointer
from . import allocator, arrays, pool, signals
from .cpython import Python

CONTEXT = Struct(
    **signals.FIELDS,
    # The result arrays, and a tuple of arrays (or Nones) to use for them where they fit, or null.
    results=pointer(PTR),
    outs=PTR,
    # Where the one result goes, for a caller that has the memory already.
    target=PTR,
)
RESULT_PARAMETERS = (PTR, I32, I32, I32, pointer(I64))


def new_context(b: Function, *, into_target: bool = False, threaded: bool = True) -> Record:
    def callback(body: Callable[..., None], returns: Type, parameters: Sequence[Type]) -> Value:
        name = f"context.{body.__name__.strip('_')}"
        if name not in b.module.functions:
            function = b.module.function(name, returns, parameters)
            body(function, CONTEXT.at(function.arguments[0]), *function.arguments[1:])
        return b.address(name)

    context = signals.begin(CONTEXT.local(b))
    if not threaded:
        context["poll"] = 0  # It serves a task, which may be on any thread.
    return context.set(
        cpu_level=arrays.state(b)["cpu_level"],
        threads=1,
        uncached=0,
        allocate=callback(_allocate, PTR, [PTR, I64]),
        release=callback(_release, VOID, [PTR, PTR]),
        clear=0 if into_target else callback(_clear, I32, [PTR, PTR, I64]),
        allocate_result=callback(_target if into_target else _result, PTR, RESULT_PARAMETERS),
        parallel_for=callback(_threaded if threaded else _serial, VOID, [PTR, PTR, PTR, I64]),
    )


def raise_for(context: Record, status: Value) -> None:
    """`status` is a failure that `signals.finish` gave."""
    b, py = status.b, Python(status.b)
    with b.if_(status.eq(abi.STOPPED)):
        signals.raise_again(context)
    with b.else_():
        exception = py.exception("RuntimeError")
        for name, code in abi.ERRORS.items():
            exception = b.select(status.eq(code), py.exception(name), exception)
        py.raise_(exception, context["message"])


def _allocate(b: Function, context: Record, size: Value) -> None:
    b.return_(allocator.acquire(size))


def _release(b: Function, context: Record, block: Value) -> None:
    allocator.give_back(block)


def _clear(b: Function, context: Record, block: Value, size: Value) -> None:
    """An array of the caller's could be a view of a file, whose pages would come back."""
    with b.if_(context["outs"].ne(0) | (size < allocator.BIG)):
        b.return_(0)
    b.return_(allocator.drop_pages(block, size).to(I32))


def _threaded(b: Function, context: Record, task: Value, data: Value, count: Value) -> None:
    """Work worth sharing is worth releasing the GIL for. We take it back only when we must."""
    signals.release_gil(context)
    shared = pool.SHARED.at(arrays.state(b)["pool"])
    context["threads"] = b.call_pointer(shared["set_threads"], I64, b.const(I64, 0)).to(I32)
    b.call_pointer(shared["parallel_for"], VOID, context.address, task, data, count)


def _serial(b: Function, context: Record, task: Value, data: Value, count: Value) -> None:
    pool.run_serially(task, data, count)


def _target(b: Function, context: Record, *_: Value) -> None:
    b.return_(context["target"])


def _result(
    b: Function, context: Record, index: Value, code: Value, rank: Value, shape: Value
) -> None:
    py = Python(b)
    signals.hold_gil(context)
    with b.if_(context["outs"].ne(0)):
        out = arrays.storage(py("PyTuple_GetItem", context["outs"], index.to(I64)))
        with (
            b.if_(out.ne(0)),
            b.if_(arrays.dtype_code(out).eq(code) & arrays.has_shape(out, rank, shape)),
        ):
            context["results"][index] = py.owned(out)
            b.return_(arrays.ARRAY.at(out)["data"])
    array = context["results"][index] = arrays.new_array(code, rank, shape)
    with b.if_(array.eq(0), rare=True):
        py("PyErr_Clear")  # The op's own message names the op and the shape.
        b.return_(0)
    b.return_(arrays.ARRAY.at(array)["data"])


def return_none_or_raise(py: Python, ours: Record, status: Value) -> None:
    """End a call from Python that has no result."""
    with py.b.if_((final := signals.finish(ours, status)).ne(abi.OK), rare=True):
        raise_for(ours, final)
        py.b.return_(0)
    py.b.return_(py.none())
