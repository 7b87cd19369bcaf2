"""Calls from generated code into the NVIDIA driver, which is opened when it is first needed."""

from __future__ import annotations

from ..llvm import I32, I64, PTR, Function, Operand, Type, Value

SUCCESS, OUT_OF_MEMORY, NOT_FOUND, NOT_READY = 0, 2, 500, 600
#: The flag of a stream that does not wait for the legacy default one.
NON_BLOCKING = 1
_RTLD_NOW = 2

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
    "cuStreamQuery": (PTR,),
    "cuStreamSynchronize": (PTR,),
}


def driver(b: Function, name: str, *arguments: Operand) -> Value:
    """Call a driver function, and give its result. With no driver, that is `NOT_FOUND`."""
    values = [b.coerce(x, type) for x, type in zip(arguments, _PARAMETERS[name], strict=True)]

    def call(b: Function, *values: Value) -> Value:
        kept = b.address(b.module.storage(f"{name}.address", 8), PTR)
        with b.if_(b.atomic_load(kept).eq(0), rare=True):
            library = b.libc("dlopen", b.string("libcuda.so.1"), _RTLD_NOW)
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
