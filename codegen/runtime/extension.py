"""Puts the parts of the runtime together as one extension module."""

from __future__ import annotations

from ...ir.shapes import MAX_RANK
from ..cpu.cpuid import cpu_level
from ..llvm import I32, I64, PTR, Function, Module, Struct
from . import arrays, cuda, elementwise, entry, pool, tensor
from .cpython import METHOD, Python, define_method, fastcall

NAME = "libopkiln"
_MODULE = Struct(
    references=I64, head=(I64, 4), name=PTR, doc=PTR, size=I64, methods=PTR, rest=(PTR, 4)
)
_STABLE_ABI = 3


def generate_runtime() -> Module:
    module = Module()
    functions = [
        _define_start(module),
        _define_empty(module),
        entry.define_bind(module),
        entry.define_run(module),
        elementwise.define_apply(module),
        cuda.define_run_cuda(module),
        tensor.define_adopt(module),
        tensor.define_learn(module),
        tensor.define_wrap(module),
    ]
    b = module.function(f"PyInit_{NAME}", PTR, [], exported=True)
    py, methods = Python(b), METHOD.static(b, "methods", len(functions) + 1)
    for n, function in enumerate(functions):
        define_method(methods.sibling(n), function.name, function)
    definition = _MODULE.static(b, "definition")
    definition.set(references=1, name=b.string(NAME), size=-1, methods=methods.address)
    created = py.return_if_null(py("PyModule_Create2", definition.address, _STABLE_ABI))
    base = py.return_if_null(tensor.create_type(py))
    with b.if_(py("PyModule_AddObjectRef", created, b.string("TensorBase"), base) < 0):
        b.return_(0)
    pool.survive_forks(b)
    b.return_(created)
    return module


def _define_start(module: Module) -> Function:
    """`start(numpy_api, threads, highest_level)`: the x86-64 level that kernels will use."""
    py, arguments, _ = fastcall(module, "start")
    b = py.b
    arrays.import_numpy(py, arguments[0])
    pool.thread_limit(b).store(py("PyLong_AsLongLong", arguments[1]))
    level = b.min(cpu_level(b), py("PyLong_AsLongLong", arguments[2]).to(I32))
    arrays.state(b)["cpu_level"] = level
    b.return_(py("PyLong_FromLongLong", level.to(I64)))
    return b


def _define_empty(module: Module) -> Function:
    """`empty(code, *shape)`: an uninitialised ndarray."""
    py, arguments, count = fastcall(module, "empty")
    b = py.b
    shape, rank = b.array(I64, MAX_RANK), b.min(count - 1, MAX_RANK)
    with b.loop(rank) as axis:
        shape[axis] = py("PyLong_AsLongLong", arguments[1 + axis])
    with b.if_(py("PyErr_Occurred").ne(0), rare=True):
        b.return_(0)
    b.return_(arrays.new_array(py("PyLong_AsLongLong", arguments[0]).to(I32), rank.to(I32), shape))
    return b
