"""Calling an op from Python: pick the overload, describe the arguments, call, wrap the results.

Only the common case is native. Whatever needs converting or explaining goes to `aot.calls`.
"""

from __future__ import annotations

from functools import partial

from ...ir import dtypes
from ...ir.signature import MAX_OPERANDS
from .. import abi
from ..llvm import (
    BOOL,
    C128,
    I32,
    I64,
    PTR,
    Function,
    Module,
    Record,
    Struct,
    Value,
)
from . import arrays, context, numbers, signals
from .cpython import FASTCALL, KEYWORDS, METHOD, Python, define_method, fastcall

#: An op's table holds one of these for each overload, each followed by a word for each argument:
#: 0 for a tensor, -1 for one that is written, and the dtype's code for a scalar. An address of 0
#: ends the table. Unless `units` is -1, the tensors must have just so many axes of size 1, and each
#: number must be of its dtype's own kind.
_OVERLOAD = Struct(address=PTR, arguments=I64, results=I64, returns_tuple=I64, units=I64)


class Call:
    """One call on the CPU, while its overloads are tried. A GPU's is a subclass."""

    suffix = ""

    def __init__(self, b: Function, count: Value, outs: Value, device: Value) -> None:
        self.results = b.array(PTR, MAX_OPERANDS)
        self._context = context.new_context(b).set(outs=outs, results=self.results)

    def storage(self, object: Value) -> Value:
        """The array that `object` is or holds, or null if this kind of call cannot take it."""
        return arrays.storage(object)

    def is_writable(self, object: Value, array: Value) -> Value:
        return arrays.is_writable(object, array)

    def describe(self, n: Value, array: Value, tensor: Record) -> None:
        arrays.describe(array, tensor)

    def run(self, overload: Record, codes: Value, tensors: Record) -> Value:
        """Whether it matches. If it fails, `b` returns null."""
        b, ours = codes.b, self._context
        status = b.call_pointer(overload["address"], I32, ours.address, tensors.address)
        status = signals.finish(ours, status)
        with b.if_(status.ne(abi.OK) & status.ne(abi.MISMATCH), rare=True):
            drop(Python(b), self.results, overload["results"])
            context.raise_for(ours, status)
            b.return_(0)
        return status.eq(abi.OK)


def define_bind(module: Module, kind: type[Call] = Call) -> Function:
    """`bind((table, fallback))`: a builtin function that calls the op."""
    py, arguments, _ = fastcall(module, f"bind{kind.suffix}")
    method = METHOD.static(py.b, f"op_method{kind.suffix}")
    define_method(method, "op", _define_entry(module, kind), FASTCALL | KEYWORDS)
    py.b.return_(py("PyCFunction_NewEx", method.address, arguments[0], 0))
    return py.b


def define_run(module: Module, kind: type[Call] = Call) -> Function:
    """`run(table, outs, *arguments)`: the results, or NotImplemented if no overload matches.

    `run_cuda` takes a device before the arguments, or None for theirs.
    """
    py, arguments, count = fastcall(module, f"run{kind.suffix}")
    b, table = py.b, py.return_if_null(py("PyBytes_AsString", arguments[0]))
    first, null, none = 2 if kind is Call else 3, b.const(PTR, 0), py.object("_Py_NoneStruct")
    options = [b.select(arguments[n].eq(none), null, arguments[n]) for n in range(1, first)]
    result = _try_overloads(kind, table, arguments + first, count - first, *options)
    with b.if_(result.eq(no_match(py))):
        py.owned(result)
    b.return_(result)
    return b


def no_match(py: Python) -> Value:
    return py.object("_Py_NotImplementedStruct")


def _try_overloads(kind: type[Call], *arguments: Value) -> Value:
    """`_dispatch`, with null for the last of its arguments if they are left out."""
    b = arguments[0].b
    nulls = [b.const(PTR, 0)] * (5 - len(arguments))
    return b.helper(f"dispatch{kind.suffix}", PTR, partial(_dispatch, kind), *arguments, *nulls)


def _define_entry(module: Module, kind: type[Call]) -> Function:
    b = module.function(f"op_entry{kind.suffix}", PTR, [PTR, PTR, I64, PTR])
    py, (bound, raw, count, names) = Python(b), b.arguments
    arguments = raw.pointing_to(PTR)
    with b.if_(names.eq(0)):
        table = py("PyBytes_AsString", py("PyTuple_GetItem", bound, 0))
        result = _try_overloads(kind, table, arguments, count)
        with b.if_(result.ne(no_match(py))):
            b.return_(result)
    positional, named = py("PyTuple_New", count), py("PyDict_New")
    result_slot, done = b.variable(0, PTR), b.label()
    with b.if_(positional.eq(0) | named.eq(0), rare=True):
        b.goto(done)
    with b.loop(count) as n:
        py("PyTuple_SetItem", positional, n, py.owned(arguments[n]))
    with b.if_(names.ne(0)), b.loop(py("PyTuple_Size", names)) as n:
        name = py("PyTuple_GetItem", names, n)
        with b.if_(py("PyDict_SetItem", named, name, arguments[count + n]) < 0, rare=True):
            b.goto(done)
    result_slot.value = py("PyObject_Call", py("PyTuple_GetItem", bound, 1), positional, named)
    b.place(done)
    py("Py_DecRef", positional)
    py("Py_DecRef", named)
    b.return_(result_slot.value)
    return b


def _dispatch(
    kind: type[Call],
    b: Function,
    table: Value,
    arguments: Value,
    count: Value,
    outs: Value,
    device: Value,
) -> Value:
    """A new reference, or null with an exception, or a borrowed NotImplemented."""
    py, tensors, scalars = Python(b), abi.TENSOR.local(b, MAX_OPERANDS), b.array(C128, MAX_OPERANDS)
    call, cursor = kind(b, count, outs, device), b.variable(table)
    with b.while_(lambda: _OVERLOAD.at(cursor.value)["address"].ne(0)):
        overload, skip = _OVERLOAD.at(cursor.value), b.label()
        codes = overload.sibling(1).address.pointing_to(I64)
        cursor.value = codes + overload["arguments"]
        with b.if_(overload["arguments"].ne(count)):
            b.goto(skip)
        gives_tensors, units = b.variable(False, BOOL), b.variable(0)
        is_strict = overload["units"] >= 0
        with b.loop(count) as n:
            with b.if_(codes[n] <= 0):
                array = call.storage(arguments[n])
                with b.if_(array.eq(0)):
                    b.goto(skip)
                with b.if_(codes[n] < 0, rare=True):
                    with b.if_(~call.is_writable(arguments[n], array), rare=True):
                        b.return_(no_match(py))
                call.describe(n, array, tensors.sibling(n))
                gives_tensors.value |= array.ne(arguments[n])
                with b.if_(is_strict), b.loop(tensors.sibling(n)["rank"].to(I64)) as axis:
                    units.value += tensors.sibling(n)["shape"][axis].eq(1).to(I64)
            with b.else_():
                with b.if_(is_strict), b.if_(~_is_own_kind(py, arguments[n], codes[n])):
                    b.goto(skip)
                slot = (scalars + n).pointing_to(I64)
                with b.if_(~numbers.convert(arguments[n], codes[n], slot)):
                    b.goto(skip)
                tensors.sibling(n).set(data=slot, rank=0, dtype=codes[n].to(I32))
        with b.if_(is_strict & units.value.ne(overload["units"])):
            b.goto(skip)
        with b.loop(overload["results"]) as n:
            call.results[n] = 0
        with b.if_(call.run(overload, codes, tensors)):
            as_tuple = overload["returns_tuple"].ne(0)
            b.return_(
                _package(py, call.results, overload["results"], gives_tensors.value, as_tuple)
            )
        b.place(skip)
    return no_match(py)


def _is_own_kind(py: Python, number: Value, code: Value) -> Value:
    kinds = {dtypes.BOOL: "Bool", dtypes.I64: "Long", dtypes.F64: "Float", dtypes.C128: "Complex"}
    found = py.b.const(BOOL, False)
    for dtype, name in kinds.items():
        found |= code.eq(dtypes.code(dtype)) & py.is_a(number, py.object(f"Py{name}_Type"))
    return found


def _package(py: Python, results: Value, count: Value, as_tensors: Value, as_tuple: Value) -> Value:
    b = py.b
    with b.if_(as_tensors), b.loop(count) as n:
        results[n] = arrays.wrap(results[n])
        with b.if_(results[n].eq(0), rare=True):
            drop(py, results, count)
            b.return_(0)
    with b.if_(~as_tuple):
        with b.if_(count.eq(0), rare=True):
            b.return_(py.none())
        b.return_(results[0])
    package = py("PyTuple_New", count)
    with b.if_(package.eq(0), rare=True):
        drop(py, results, count)
        b.return_(0)
    with b.loop(count) as n:
        py("PyTuple_SetItem", package, n, results[n])
    return package


def drop(py: Python, results: Value, count: Value) -> None:
    with py.b.loop(count) as n:
        py("Py_DecRef", results[n])
