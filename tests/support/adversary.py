"""Compiles ops as if for the least forgiving caller that the C ABI allows.

Small tasks are over before a worker wakes, so they would nearly always run in order. And `malloc`
leaves room around a block, in which a stray load or store would do no harm.
"""

import ctypes
import mmap
import sys
from contextlib import contextmanager
from functools import cache
from unittest import mock

from opkiln.aot.building import worker
from opkiln.codegen import abi
from opkiln.codegen.cpu import tasks
from opkiln.codegen.llvm import I64, PTR, VOID, Function, Struct
from opkiln.codegen.nests import chunking

#: The plain function would be too slow over work that is really worth several tasks.
_GRAIN, _LIGHT_STEPS = 1 << 5, 3
_PAGE, _POISON = mmap.PAGESIZE, 0xA5
_IS_WINDOWS = sys.platform == "win32"
_COMMIT, _RELEASE, _NO_ACCESS, _READ_AND_WRITE = 0x3000, 0x8000, 1, 4
_JOB = Struct(task=PTR, data=PTR)
_libc, _run_tasks = Function.libc, abi._run_tasks
#: Routines are compiled once in a process, and those with guards must not meet the others.
_CACHES = {x.__name__: cache(x.__wrapped__) for x in (worker._shared_code, worker._instance_code)}


@contextmanager
def adversary():
    """Small work is threaded, last task first. Scratch memory is poisoned, between guard pages."""
    with (
        mock.patch.object(tasks, "GRAIN", _GRAIN),
        mock.patch.object(chunking, "_LIGHT_STEPS", _LIGHT_STEPS),
        mock.patch.multiple(abi, _run_tasks=_run_backwards, allocate=_allocate, release=_release),
        mock.patch.object(Function, "libc", _libc_with_guards),
        mock.patch.multiple(worker, **_CACHES),
    ):
        yield


def _run_backwards(b, context, task, data, count):
    mirror = b.module.function(f"{b.name}.mirror", VOID, abi.TASK_PARAMETERS)
    job, n, total = _JOB.at(mirror.arguments[0]), *mirror.arguments[1:]
    mirror.call_pointer(job["task"], VOID, job["data"], total - 1 - n, total)
    job = _JOB.local(b).set(task=task, data=data)
    _run_tasks(b, context, b.address(mirror), job.address, count)


def _libc_with_guards(b, name, *arguments):
    if replacement := {"malloc": _allocate, "free": _release}.get(name):
        return replacement(None, *arguments)
    return _libc(b, name, *arguments)


def _allocate(_, size):
    return size.b.helper("map_guarded", PTR, _map_guarded, size)


def _release(_, memory):
    memory.b.helper("unmap_guarded", VOID, _unmap_guarded, memory)


def _map_guarded(b, size):
    """Its pages are one with their total length, a guard, those that it ends, and a guard."""
    size = b.max(size, 1)
    room = (size + (_PAGE - 1)) & -_PAGE
    length = room + 3 * _PAGE
    if _IS_WINDOWS:
        start = _system(b, "VirtualAlloc", 0, length, _COMMIT, _READ_AND_WRITE)
    else:
        rights = mmap.PROT_READ | mmap.PROT_WRITE
        start = _system(b, "mmap", 0, length, rights, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    with b.if_(start.to(I64) <= 0):
        b.return_(0)
    start.pointing_to(I64).store(length)
    inside = start + 2 * _PAGE
    for guard in start + _PAGE, inside + room:
        if _IS_WINDOWS:
            _system(b, "VirtualProtect", guard, _PAGE, _NO_ACCESS, b.array(I64, 1))
        else:
            _system(b, "mprotect", guard, _PAGE, 0)
    b.libc("memset", inside, _POISON, room)
    return inside + (room - size)


def _unmap_guarded(b, memory):
    with b.if_(memory.ne(0)):
        start = ((memory.to(I64) & -_PAGE) - 2 * _PAGE).to(PTR)
        if _IS_WINDOWS:
            _system(b, "VirtualFree", start, 0, _RELEASE)
        else:
            _system(b, "munmap", start, start.pointing_to(I64).load())


def _system(b, name, *words):
    """Calls it at its address in this process, as an artifact imports only portable functions."""
    library = ctypes.CDLL("kernel32" if _IS_WINDOWS else None)
    address = ctypes.cast(library[name], ctypes.c_void_p).value
    values = (b.const(I64, x) if isinstance(x, int) else x for x in words)
    return b.call_pointer(b.const(I64, address).to(PTR), PTR, *values)
