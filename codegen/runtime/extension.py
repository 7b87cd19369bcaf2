"""Puts the parts of the runtime together as an extension module: opkiln's, or a standalone one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ...ir.shapes import MAX_RANK
from ..cpu.cpuid import cpu_level
from ..llvm import I32, I64, PTR, Function, Module, Struct, Value
from . import (
    arrays,
    borrowing,
    cuda,
    device_arrays,
    elementwise,
    entry,
    pool,
    reductions,
    replay,
    signals,
    subscripts,
    tensor,
)
from .cpython import METHOD, Python, define_method, fastcall

NAME = "libopkiln"
_MODULE = Struct(
    references=I64, head=(I64, 4), name=PTR, doc=PTR, size=I64, methods=PTR, rest=(PTR, 4)
)
_STABLE_ABI, _FILE = 3, 257
_NUMPY_ABI = 0x02000000
#: The name of the capsule through which modules share a pool. Another signature needs another name.
_POOL = "opkiln.pool.1"


def define_runtime(module: Module) -> None:
    b = module.function(f"PyInit_{NAME}", PTR, [], exported=True)
    _refuse_free_threading(py := Python(b), "opkiln")
    b.return_(_create_runtime(py, eager=True))


def define_standalone(module: Module, name: str, script: str, symbols: Sequence[str]) -> None:
    """A module whose import runs `script`, with a runtime of its own and the addresses of ops."""
    b = module.function(f"PyInit_{name}", PTR, [], exported=True)
    py, addresses = Python(b), b.array(PTR, len(symbols))
    _refuse_free_threading(py, f"{name}, which opkiln built,")
    for n, symbol in enumerate(symbols):
        addresses[n] = b.address(module.declare(symbol, f'declare i32 @"{symbol}"(ptr, ptr)'))
    native, created = _create_runtime(py, eager=False), _create_module(py, name, "module", [])
    packed = py.return_if_null(py("PyBytes_FromStringAndSize", addresses, 8 * len(symbols)))
    names = py.return_if_null(py("PyDict_New"))
    for key, value in {"_module": created, "_native": native, "_addresses": packed}.items():
        with b.if_(py("PyDict_SetItemString", names, b.string(key), value) < 0):
            b.return_(0)
    code = py.return_if_null(py("Py_CompileString", b.string(script), b.string("<opkiln>"), _FILE))
    py.return_if_null(py("PyEval_EvalCode", code, names, names))
    b.return_(created)


def _refuse_free_threading(py: Python, what: str) -> None:
    """Its objects have another layout, and yet it loads abi3 modules. So this must come first."""
    b, flags = py.b, py("PySys_GetObject", py.b.string("abiflags"))
    with b.if_(flags.ne(0)), b.if_(py("PyUnicode_FindChar", flags, ord("t"), 0, 64, 1) >= 0):
        text = f"{what} does not support free-threaded Python; use a build of Python with the GIL"
        py.raise_(py.exception("ImportError"), b.string(text))
        b.return_(0)


def _refuse_other_numpy(py: Python, capsule: Value) -> None:
    """The first function of NumPy's table gives its ABI version, in every version."""
    b, table = py.b, py.return_if_null(py("PyCapsule_GetPointer", capsule, 0)).pointing_to(PTR)
    version = b.call_pointer(table[0], I32)
    with b.if_(version.ne(_NUMPY_ABI)):
        text = (
            f"opkiln's native code needs NumPy 2, whose ABI version is {_NUMPY_ABI:#x}, "
            "and this NumPy's is 0x%x"
        )
        py.raise_formatted(py.exception("ImportError"), text, version)
        b.return_(0)


def _create_runtime(py: Python, eager: bool) -> Value:
    """Without `eager`, it has only what compiled ops need on the CPU."""
    b = py.b
    definitions: list[Callable[[Module], Function]] = [_define_start]
    definitions += [entry.define_bind, entry.define_run]
    if eager:
        definitions += [
            _define_empty,
            _define_set_threads,
            elementwise.define_apply,
            reductions.define_reduce,
        ]
        definitions += [
            partial(x, kind=cuda.GpuCall) for x in (entry.define_bind, entry.define_run)
        ]
        definitions += [device_arrays.define_adopt_cuda, cuda.define_operate_cuda]
        definitions += [tensor.define_adopt, tensor.define_learn, tensor.define_wrap]
        definitions += [replay.define_use_programs, replay.define_recording, replay.define_replay]
        definitions += [replay.define_view, replay.define_number, borrowing.define_borrow]
        definitions += [subscripts.define_get_item, subscripts.define_set_item]
    created = _create_module(py, NAME, "runtime", [define(b.module) for define in definitions])
    capsule = py("PyCapsule_New", pool.shareable(b).address, b.string(_POOL), 0)
    objects = {"POOL": capsule, "TensorBase": tensor.create_type(py)}
    for name, value in (objects | (device_arrays.create_types(py) if eager else {})).items():
        with b.if_(py("PyModule_AddObjectRef", created, b.string(name), value) < 0):
            b.return_(0)
    pool.survive_forks(b)
    signals.find_main_thread(b)
    return created


def _create_module(py: Python, name: str, role: str, functions: Sequence[Function]) -> Value:
    b = py.b
    methods = METHOD.static(b, f"{role}.methods", len(functions) + 1)
    for n, function in enumerate(functions):
        define_method(methods.sibling(n), function.name, function)
    definition = _MODULE.static(b, f"{role}.definition")
    definition.set(references=1, name=b.string(name), size=-1, methods=methods.address)
    return py.return_if_null(py("PyModule_Create2", definition.address, _STABLE_ABI))


def _define_start(module: Module) -> Function:
    """`start(numpy_api, threads, highest_level, pool)`: the level that kernels will use."""
    py, arguments, _ = fastcall(module, "start")
    b = py.b
    _refuse_other_numpy(py, arguments[0])
    arrays.import_numpy(py, arguments[0])
    shared = py("PyCapsule_GetPointer", arguments[3], b.string(_POOL))
    arrays.state(b)["pool"] = py.return_if_null(shared)
    pool.thread_limit(b).store(py("PyLong_AsLongLong", arguments[1]))
    level = b.min(cpu_level(b), py("PyLong_AsLongLong", arguments[2]).to(I32))
    arrays.state(b)["cpu_level"] = level
    b.return_(py("PyLong_FromLongLong", level.to(I64)))
    return b


def _define_set_threads(module: Module) -> Function:
    """`set_threads(count)`: the number from before. A count of 0 changes nothing."""
    py, arguments, _ = fastcall(module, "set_threads")
    b, count = py.b, py("PyLong_AsLongLong", arguments[0])
    before = b.call_pointer(pool.SHARED.at(arrays.state(b)["pool"])["set_threads"], I64, count)
    b.return_(py("PyLong_FromLongLong", before))
    return b


def _define_empty(module: Module) -> Function:
    """`empty(code, *shape)`: an uninitialised ndarray."""
    py, arguments, count = fastcall(module, "empty")
    b = py.b
    shape, rank = b.array(I64, MAX_RANK), b.min(count - 1, MAX_RANK)
    with b.loop(rank) as axis:
        shape[axis] = py("PyLong_AsLongLong", arguments[1 + axis])
    with b.if_(py("PyErr_Occurred").ne(0), rare=True):
        py.raise_(py.exception("ValueError"), b.string("a size overflows 64 bits"))
        b.return_(0)
    b.return_(arrays.new_array(py("PyLong_AsLongLong", arguments[0]).to(I32), rank.to(I32), shape))
    return b
