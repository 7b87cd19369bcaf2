"""Runs the recorded steps of an eager call again, with no Python. `pytensor.eager.tapes` records.

A program is 64-bit words. Each step is a count, a callable, and that many operands, and its result
takes the next register. The first registers hold each input and then its storage. An even operand
is the address of an object. An odd one is four times a register's number, and 2 more at its last
use. A count of -1 ends the program, and is followed by the register of the result.
"""

from __future__ import annotations

from ..llvm import BOOL, I32, I64, PTR, Function, Module, Record, Struct, Value
from . import arrays, call_keys, numbers
from .arrays import ARRAY
from .call_keys import KEY
from .cpython import FASTCALL, KEYWORDS, Python, fastcall

#: `pytensor.eager.tapes` keeps within these.
_REGISTERS, _OPERANDS = 256, 40

#: `programs` is a dict from keys to tuples that start with a program. `miss` takes any other call.
_CACHE = Struct(programs=PTR, miss=PTR)


def define_use_programs(module: Module) -> Function:
    """`use_programs(programs, miss)`. A miss calls `miss(key, inputs, function, args, kwargs)`."""
    py, arguments, _ = fastcall(module, "use_programs")
    _cache(py.b).set(programs=py.owned(arguments[0]), miss=py.owned(arguments[1]))
    py.b.return_(py.none())
    return py.b


def define_recording(module: Module) -> Function:
    """`recording(change)`: counts the recordings under way, during which no shortcut is taken.

    It gives the number of buffers that tensors have exported so far.
    """
    py, arguments, _ = fastcall(module, "recording")
    state = arrays.state(py.b)
    state["recordings"] += py("PyLong_AsLongLong", arguments[0])
    py.b.return_(py("PyLong_FromLongLong", state["exports"]))
    return py.b


def define_replay(module: Module) -> Function:
    """`replay(function, first_free, args, kwargs)`: what the function gives for those arguments."""
    py, arguments, _ = fastcall(module, "replay")
    b, (function, first_free, args, kwargs) = py.b, (arguments[n] for n in range(4))
    key, result = KEY.local(b).set(length=0, count=0), b.variable(0, PTR)
    plain, done = b.label(), b.label()
    with b.if_(arrays.state(b)["recordings"].ne(0), rare=True):
        b.goto(plain)
    count, free = py("PyTuple_Size", args), py("PyLong_AsLongLong", first_free)
    call_keys.push(key, function, count)
    with b.loop(count) as n, b.if_(~call_keys.add(key, py("PyTuple_GetItem", args, n), n >= free)):
        b.goto(plain)
    place, pair = b.array(I64, 1), b.array(PTR, 2)
    place[0] = 0
    with b.while_(lambda: py("PyDict_Next", kwargs, place, pair, pair + 1).ne(0)), b.loop(2) as n:
        with b.if_(~call_keys.add(key, pair[n], b.const(BOOL, False))):
            b.goto(plain)

    packed = py("PyBytes_FromStringAndSize", key.field("words"), 8 * key["length"])
    with b.if_(packed.eq(0), rare=True):
        b.goto(done)
    entry = py("PyDict_GetItem", _cache(b)["programs"], packed)
    with b.if_(entry.eq(0)):
        with b.if_((inputs := _as_tuple(key.field("inputs"), key["count"])).ne(0)):
            result.value = py.call(_cache(b)["miss"], packed, inputs, function, args, kwargs)
        py.release(inputs, packed)
        b.goto(done)
    program = py("PyBytes_AsString", py("PyTuple_GetItem", py.owned(entry), 0))
    result.value = b.helper("run_program", PTR, _run, program.pointing_to(I64), key.address)
    py.release(entry, packed)
    with b.if_(result.value.ne(py.object("_Py_FalseStruct"))):
        b.goto(done)
    py.release(result.value)
    b.place(plain)
    result.value = py("PyObject_Call", function, args, kwargs)
    b.place(done)
    with b.loop(key["count"]) as n:
        py.release(key.field("inputs")[n])
    b.return_(result.value)
    return b


def define_view(module: Module) -> Function:
    """`view(array, dtype, layout)`. That has words: the offset, flags, rank, shape and strides."""
    py, arguments, _ = fastcall(module, "view")
    words = py("PyBytes_AsString", arguments[2]).pointing_to(I64)
    data, flags, rank = ARRAY.at(arguments[0])["data"] + words[0], words[1].to(I32), words[2]
    layout = rank.to(I32), words + 3, words + 3 + rank, data, flags
    py.b.return_(arrays.new_view(arguments[0], arguments[1], *layout))
    return py.b


def define_number(module: Module) -> Function:
    """`number(x, code)`: a Python number as a 0-d ndarray, or False if it does not fit."""
    py, arguments, _ = fastcall(module, "number")
    b, code = py.b, py("PyLong_AsLongLong", arguments[1]).to(I32)
    array = py.return_if_null(arrays.new_array(code, b.const(I32, 0), b.array(I64, 1)))
    with b.if_(numbers.store(arguments[0], array)):
        b.return_(array)
    py.release(array)
    b.return_(py.owned(py.object("_Py_FalseStruct")))
    return b


def _cache(b: Function) -> Record:
    return _CACHE.static(b, "programs")


def _run(b: Function, program: Value, key_at: Value) -> Value:
    """A step that gives False is a guard that has failed, and that is then the result."""
    py, key = Python(b), KEY.at(key_at)
    registers, operands = b.array(PTR, _REGISTERS), b.array(PTR, _OPERANDS)
    with b.loop(key["count"]) as n:
        x = key.field("inputs")[n]
        registers[2 * n], registers[2 * n + 1] = py.owned(x), py.owned(arrays.storage(x))
    step, used, result = b.variable(program), b.variable(2 * key["count"]), b.variable(0, PTR)
    with b.forever() as end:
        count, words = step.value[0], step.value + 2
        with b.if_(count < 0):
            result.value = py.owned(registers[step.value[1]])
            b.goto(end)
        with b.loop(count) as n:
            operands[n] = words[n].to(PTR)
            with b.if_((words[n] & 1).ne(0)):
                operands[n] = registers[words[n] >> 2]
        result.value = _call(step.value[1].to(PTR), operands, count)
        with b.if_(result.value.eq(0) | result.value.eq(py.object("_Py_FalseStruct")), rare=True):
            b.goto(end)
        with b.loop(count) as n, b.if_((words[n] & 3).eq(3)):
            py.release(registers[words[n] >> 2])
            registers[words[n] >> 2] = 0
        registers[used.value] = result.value
        step.value, used.value = words + count, used.value + 1
    with b.loop(used.value) as n:
        py.release(registers[n])
    return result.value


def _call(callee: Value, operands: Value, count: Value) -> Value:
    b, py = callee.b, Python(callee.b)
    result, is_fast = b.variable(0, PTR), b.variable(False, BOOL)
    with b.if_(py.is_a(callee, py.object("PyCFunction_Type"))):
        is_fast.value = (py("PyCFunction_GetFlags", callee) | KEYWORDS).eq(FASTCALL | KEYWORDS)
    with b.if_(is_fast.value):
        function, owner = (py(f"PyCFunction_Get{part}", callee) for part in ("Function", "Self"))
        result.value = b.call_pointer(function, PTR, owner, operands, count, b.const(PTR, 0))
    with b.else_(), b.if_((args := _as_tuple(operands, count)).ne(0)):
        result.value = py("PyObject_Call", callee, args, 0)
        py.release(args)
    return result.value


def _as_tuple(items: Value, count: Value) -> Value:
    b, py = items.b, Python(items.b)
    with b.if_((made := py("PyTuple_New", count)).ne(0)), b.loop(count) as n:
        py("PyTuple_SetItem", made, n, py.owned(items[n]))
    return made
