"""What a device gets at its first use. Each puts it at `kept`, and gives the driver's result."""

from __future__ import annotations

from ..llvm import I32, PTR, Function, Value
from .driver import NOT_FOUND, SUCCESS, beside_captures, driver, upload_aside
from .geometry import KERNEL_NAME


def load_kernel(b: Function, kept: Value, images: Value, count: Value) -> Value:
    """From the first of the `images` that the device can run. Lazy loading may tell that late."""
    result, found = b.variable(NOT_FOUND, I32), b.array(PTR, 1)
    with beside_captures(b), b.loop(count) as n, b.if_(result.value.ne(SUCCESS)):
        result.value = driver(b, "cuModuleLoadData", found, images[n])
        with b.if_(result.value.eq(SUCCESS)):
            result.value = driver(b, "cuModuleGetFunction", found, found[0], b.string(KERNEL_NAME))
    return _keep(kept, found, result.value)


def load_constant(b: Function, kept: Value, data: Value, size: Value) -> Value:
    place = b.array(PTR, 1)
    with beside_captures(b):
        result = b.variable(driver(b, "cuMemAlloc_v2", place, size))
        with b.if_(result.value.eq(SUCCESS)):
            result.value = b.helper("upload_aside", I32, upload_aside, place[0], data, size)
    return _keep(kept, place, result.value)


def _keep(kept: Value, found: Value, result: Value) -> Value:
    with kept.b.if_(result.eq(SUCCESS)):
        kept.b.atomic("xchg", kept, found[0])
    return result
