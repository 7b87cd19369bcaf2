"""Calls from generated code into the NVIDIA driver, which is opened when it is first needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..llvm import I32, I64, PTR, Function, Operand, Type, Value

SUCCESS, OUT_OF_MEMORY, NOT_FOUND, NOT_READY = 0, 2, 500, 600
#: The handles of the default streams.
LEGACY, PER_THREAD = 1, 2
_NON_BLOCKING, _CAPTURE_ACTIVE, _RELAXED, _RTLD_NOW = 1, 1, 2, 2

_PARAMETERS: dict[str, tuple[Type, ...]] = {
    "cuCtxPopCurrent_v2": (PTR,),
    "cuCtxPushCurrent_v2": (PTR,),
    "cuGetErrorName": (I32, PTR),
    "cuLaunchKernel": (PTR, *[I32] * 7, PTR, PTR, PTR),
    "cuMemAllocFromPoolAsync": (PTR, I64, PTR, PTR),
    "cuMemAlloc_v2": (PTR, I64),
    "cuMemFreeAsync": (PTR, PTR),
    "cuMemcpyDtoDAsync_v2": (PTR, PTR, I64, PTR),
    "cuMemcpyDtoHAsync_v2": (PTR, PTR, I64, PTR),
    "cuMemcpyHtoDAsync_v2": (PTR, PTR, I64, PTR),
    "cuMemsetD8Async": (PTR, I32, I64, PTR),
    "cuModuleGetFunction": (PTR, PTR, PTR),
    "cuModuleLoadData": (PTR, PTR),
    "cuStreamCreate": (PTR, I32),
    "cuStreamDestroy_v2": (PTR,),
    "cuStreamGetCaptureInfo_v3": (PTR,) * 7,
    "cuStreamQuery": (PTR,),
    "cuStreamSynchronize": (PTR,),
    "cuThreadExchangeStreamCaptureMode": (PTR,),
}


def driver(b: Function, name: str, *arguments: Operand) -> Value:
    """Call a driver function, and give its result. With no driver, that is `NOT_FOUND`."""
    values = [b.coerce(x, type) for x, type in zip(arguments, _PARAMETERS[name], strict=True)]

    def call(b: Function, *values: Value) -> Value:
        kept = b.address(b.module.storage(f"{name}.address", 8), PTR)
        with b.if_(b.atomic_load(kept).eq(0), rare=True):
            library = b.libc("dlopen", b.string(b.module.system.cuda_driver), _RTLD_NOW)
            with b.if_(library.ne(0)):
                b.atomic("xchg", kept, b.libc("dlsym", library, b.string(name)))
            with b.if_(b.atomic_load(kept).eq(0)):
                b.return_(NOT_FOUND)
        return b.call_pointer(b.atomic_load(kept), I32, *values)

    return b.helper(f"call.{name}", I32, call, *values)


def error_name(result: Value) -> Value:
    b = result.b
    name = b.array(PTR, 1)
    name[0] = 0
    driver(b, "cuGetErrorName", result, name)
    return b.select(name[0].eq(0), b.string("no working NVIDIA driver"), name[0])


def attempt(result: Value) -> None:
    """In a function that gives the driver's result: return this one, if it is a failure."""
    with result.b.if_(result.ne(SUCCESS), rare=True):
        result.b.return_(result)


def capture(stream: Value) -> Value:
    """One more than the id of the capture that it is in; 0 for none, and -1 if it is unusable."""
    b = stream.b
    status, number = b.array(I32, 1), b.array(I64, 1)
    status[0], number[0] = 0, 0
    result = driver(b, "cuStreamGetCaptureInfo_v3", stream, status, number, 0, 0, 0, 0)
    outside = b.select(result.eq(SUCCESS) & status[0].eq(0), 0, -1)
    return b.select(status[0].eq(_CAPTURE_ACTIVE), number[0] + 1, outside)


@contextmanager
def beside_captures(b: Function) -> Iterator[None]:
    """For calls that no graph depends on, and that would spoil a capture on any stream."""
    mode = b.array(I32, 1)
    mode[0] = _RELAXED
    driver(b, "cuThreadExchangeStreamCaptureMode", mode)
    yield
    driver(b, "cuThreadExchangeStreamCaptureMode", mode)


def upload_aside(b: Function, target: Value, source: Value, size: Value) -> Value:
    """On a stream of its own, so it overtakes all queued work, and no graph captures it."""
    stream = b.array(PTR, 1)
    attempt(driver(b, "cuStreamCreate", stream, _NON_BLOCKING))
    result = b.variable(driver(b, "cuMemcpyHtoDAsync_v2", target, source, size, stream[0]))
    with b.if_(result.value.eq(SUCCESS)):
        result.value = driver(b, "cuStreamSynchronize", stream[0])
    driver(b, "cuStreamDestroy_v2", stream[0])
    return result.value
