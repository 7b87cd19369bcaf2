"""A call's key: all that decides what it does, but for its arrays' elements and its free numbers.

Two calls with one key make the same steps, so `replay` can run those of one for the other.
"""

from __future__ import annotations

from ...ir.shapes import MAX_RANK
from ..llvm import BOOL, I64, PTR, U8, Function, Record, Struct, Value
from . import arrays
from .arrays import ARRAY, TENSOR_OBJECT
from .cpython import OBJECT, Python

MAX_INPUTS = 16
_MAX_WORDS = 256
#: One object adds no more than an array of the highest rank that overlaps all the others.
_SPARE_WORDS = 2 + 2 * MAX_RANK + 2 * MAX_INPUTS
#: The inputs are the arrays and the free numbers, each with the range of addresses that it spans.
KEY = Struct(
    length=I64,
    count=I64,
    inputs=(PTR, MAX_INPUTS),
    lows=(I64, MAX_INPUTS),
    highs=(I64, MAX_INPUTS),
    words=(I64, _MAX_WORDS + _SPARE_WORDS),
)
#: Python shares these integers, so no recording could tell an argument from a literal.
_SHARED_INTEGERS = -5, 256


def push(key: Record, *words: Value | int) -> None:
    length = key["length"]
    for n, word in enumerate(words):
        key.field("words")[length + n] = word.to(I64) if isinstance(word, Value) else word
    key["length"] = length + len(words)


def add(key: Record, argument: Value, is_free: Value) -> Value:
    """False if no key can stand for it. If it `is_free`, a number's value is left out."""
    return argument.b.helper("add_to_key", BOOL, _add, key.address, argument, is_free)


def _add(b: Function, address: Value, x: Value, is_free: Value) -> Value:
    py, key, type = Python(b), KEY.at(address), OBJECT.at(x)["type"]

    def is_a(name: str) -> Value:
        return type.eq(py.object(f"Py{name}_Type"))

    def unless_it_raised() -> None:
        with b.if_(py("PyErr_Occurred").ne(0), rare=True):
            py("PyErr_Clear")
            b.return_(False)

    with b.if_((key["length"] >= _MAX_WORDS) | key["count"].eq(MAX_INPUTS), rare=True):
        b.return_(False)
    push(key, type)
    with b.if_((array := arrays.storage(x)).ne(0)):
        b.return_(_add_array(key, x, array))
    with b.if_(is_a("Long")):
        whole, (least, most) = py("PyLong_AsLongLong", x), _SHARED_INTEGERS
        unless_it_raised()
        magnitude = whole ^ whole >> 63
        zeros = b.extern("llvm.ctlz.i64", I64, [I64, BOOL], magnitude, False)
        is_own = (whole < least) | (whole > most)
        _add_number(key, x, is_free & is_own, whole, zeros ^ whole >> 63)
        b.return_(True)
    with b.if_(is_a("Float")):
        real = py("PyFloat_AsDouble", x)
        _add_number(key, x, is_free & real.ne(0), real.bitcast(I64), b.const(I64, 0))
        b.return_(True)
    for name in ("Tuple", "List"):
        with b.if_(is_a(name)):
            push(key, size := py(f"Py{name}_Size", x))
            with b.loop(size) as n:
                # A slice's `__index__` may have shortened a list.
                with b.if_(n >= py(f"Py{name}_Size", x), rare=True):
                    b.return_(False)
                with b.if_(~add(key, py(f"Py{name}_GetItem", x, n), b.const(BOOL, False))):
                    b.return_(False)
            b.return_(True)
    numbers = b.array(I64, 4)
    numbers.store(b.const(I64.vector(4), 0))
    with b.if_(is_a("Slice")):
        py("PySlice_Unpack", x, numbers, numbers + 1, numbers + 2)
        unless_it_raised()
        push(key, *(numbers[n] for n in range(3)))
        b.return_(True)
    # These never change, and a recording keeps them alive.
    is_singleton = x.eq(py.object("_Py_NoneStruct")) | x.eq(py.object("_Py_EllipsisObject"))
    with b.if_(is_singleton | is_a("Bool") | is_a("Unicode") | is_a("Type") | arrays.is_dtype(x)):
        push(key, x)
        b.return_(True)
    with b.if_(arrays.is_numpy_scalar(x, "number")):
        arrays.read_numpy_scalar(x, numbers)
        push(key, *(numbers[n] for n in range(4)))
        b.return_(True)
    return b.const(BOOL, False)


def _add_number(key: Record, x: Value, is_free: Value, bits: Value, kind: Value) -> None:
    """Of a free integer, `kind` keeps the sign and the width, which promotion looks at."""
    b = x.b
    push(key, is_free, b.select(is_free, kind, bits))
    with b.if_(is_free):
        _add_input(key, x, 0, 0)


def _add_array(key: Record, x: Value, array: Value) -> Value:
    """Its layout, and how it lies to each earlier array that it may overlap."""
    b, fields, code = x.b, ARRAY.at(array), arrays.dtype_code(array)
    rank, data, is_scalar = fields["rank"].to(I64), fields["data"].to(I64), b.variable(0, U8)
    with b.if_(code.eq(0) | (rank > MAX_RANK), rare=True):
        b.return_(False)
    with b.if_(array.ne(x)):
        is_scalar.value = TENSOR_OBJECT.at(x)["is_scalar"]
    state = (fields["flags"] & arrays.WRITEABLE).to(I64) | is_scalar.value.to(I64) << 4
    push(key, code.to(I64) << 32 | rank << 16 | state | data & arrays.itemsize(code) - 1)
    low, high = b.variable(data), b.variable(data + arrays.itemsize(code))
    with b.loop(rank) as axis:
        size, stride = fields["shape"][axis], fields["strides"][axis]
        with b.if_(size.eq(0), rare=True):
            b.return_(False)
        push(key, size, stride)
        low.value += b.min((size - 1) * stride, 0)
        high.value += b.max((size - 1) * stride, 0)
    with b.loop(key["count"]) as n:
        other, start = key.field("inputs")[n], key.field("lows")[n]
        with b.if_((start < high.value) & (low.value < key.field("highs")[n])):
            push(key, n << 1 | other.eq(x).to(I64), low.value - start)
    _add_input(key, x, low.value, high.value)
    return b.const(BOOL, True)


def _add_input(key: Record, x: Value, low: Value | int, high: Value | int) -> None:
    n = key["count"]
    key.field("inputs")[n], key.field("lows")[n], key.field("highs")[n] = (
        Python(x.b).owned(x),
        low,
        high,
    )
    key["count"] = n + 1
