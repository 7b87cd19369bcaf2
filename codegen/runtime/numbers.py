"""Converts Python's numbers to elements."""

from __future__ import annotations

from ...ir import dtypes
from ..llvm import BF16, BOOL, C64, C128, F16, F32, F64, I64, U64, Function, Value, packed
from . import arrays
from .cpython import Python

_INT, _UINT = (dtypes.code(dtype) & 255 for dtype in (dtypes.I64, dtypes.U64))
#: Smaller floats overflow neither f16 nor, for the second, bf16 and f32.
_HALF_END, _SINGLE_END = 65520.0, 3.38e38
_FLOATS = {
    dtypes.BF16_CODE: BF16,
    dtypes.code(dtypes.F16): F16,
    dtypes.code(dtypes.F32): F32,
    dtypes.code(dtypes.F64): F64,
}
_COMPLEXES = {dtypes.code(dtypes.C64): C64, dtypes.code(dtypes.C128): C128}


def convert(number: Value, code: Value, slot: Value) -> Value:
    """To the dtype `code`, in 16 bytes at `slot`. False if it is of another kind or range."""
    return number.b.helper("scalar", BOOL, _scalar, number, code, slot)


def store(number: Value, array: Value) -> Value:
    """As `convert`, to the first element of an ndarray. A float must stay finite if it is."""
    b, code = number.b, arrays.dtype_code(array).to(I64)
    py, slot, size = Python(b), b.array(I64, 2), arrays.itemsize(code)
    fits = b.variable(convert(number, code, slot))
    with b.if_(py.is_a(number, py.object("PyComplex_Type"))):
        fits.value = False
    with b.if_(fits.value & ~is_integer(code)):
        real = abs(py("PyFloat_AsDouble", number))
        is_half = code.eq(dtypes.code(dtypes.F16))
        fits.value = ~(real >= b.select(is_half, b.const(F64, _HALF_END), _SINGLE_END))
        fits.value |= real.eq(float("inf")) | code.eq(dtypes.code(dtypes.F64))
    with b.if_(fits.value):
        b.libc("memcpy", arrays.ARRAY.at(array)["data"], slot, size)
    return fits.value


def is_integer(code: Value) -> Value:
    return (code & 255).eq(_INT) | (code & 255).eq(_UINT)


def _scalar(b: Function, number: Value, code: Value, slot: Value) -> Value:
    py, kind, bits = Python(b), code & 255, code >> 8
    is_bool = py.is_a(number, py.object("PyBool_Type"))
    is_int = is_bool | py.is_a(number, py.object("PyLong_Type"))
    is_real = is_int | py.is_a(number, py.object("PyFloat_Type"))
    fits = b.variable(False, BOOL)
    for own, type in _FLOATS.items():
        with b.if_(code.eq(own) & is_real):
            slot.pointing_to(type).store(py("PyFloat_AsDouble", number).to(type))
            fits.value = True
    for own, type in _COMPLEXES.items():
        with b.if_(code.eq(own) & (is_real | py.is_a(number, py.object("PyComplex_Type")))):
            parts = (py(f"PyComplex_{part}AsDouble", number) for part in ("Real", "Imag"))
            slot.pointing_to(type).store(packed.from_parts(*parts).to(type))
            fits.value = True
    with b.if_(kind.eq(_INT) & is_int):
        signed = slot[0] = py("PyLong_AsLongLong", number)
        fits.value = ((signed << (64 - bits)) >> (64 - bits)).eq(signed)
    with b.if_((kind.eq(_UINT) & is_int) | (code.eq(dtypes.code(dtypes.BOOL)) & is_bool)):
        unsigned = slot[0] = py("PyLong_AsUnsignedLongLong", number)
        fits.value = (unsigned.to(U64) >> (bits - 1).to(U64)) <= 1
    with b.if_(py("PyErr_Occurred").ne(0), rare=True):
        py("PyErr_Clear")
        fits.value = False
    return fits.value
