"""All that generated code may take from the C library. The linker refuses any other symbol."""

from __future__ import annotations

from typing import NamedTuple

from .types import F32, F64, I32, I64, PTR, VOID, Type


class Symbol(NamedTuple):
    returns: Type
    parameters: tuple[Type, ...]
    library: str = "libc.so.6"
    #: An unversioned reference would bind to glibc's oldest version, which may be another ABI.
    #: This is x86-64's. On aarch64, all are in the first version there, GLIBC_2.17.
    version: str = "GLIBC_2.2.5"
    variadic: bool = False


_THREADS, _MATH, _LOADER = "libpthread.so.0", "libm.so.6", "libdl.so.2"

LIBC = {
    "atoi": Symbol(I32, (PTR,)),
    "getenv": Symbol(PTR, (PTR,)),
    "getpid": Symbol(I32, ()),
    "sched_getaffinity": Symbol(I32, (I32, I64, PTR), version="GLIBC_2.3.4"),
    "free": Symbol(VOID, (PTR,)),
    "madvise": Symbol(I32, (PTR, I64, I32)),
    "malloc": Symbol(PTR, (I64,)),
    "memcpy": Symbol(PTR, (PTR, PTR, I64), version="GLIBC_2.14"),
    "memset": Symbol(PTR, (PTR, I32, I64)),
    "sched_yield": Symbol(I32, ()),
    "sigfillset": Symbol(I32, (PTR,)),
    "snprintf": Symbol(I32, (PTR, I64, PTR), variadic=True),
    "clock_gettime": Symbol(I32, (I32, PTR), version="GLIBC_2.17"),
    "__cxa_finalize": Symbol(VOID, (PTR,)),
    "__register_atfork": Symbol(I32, (PTR, PTR, PTR, PTR), version="GLIBC_2.3.2"),
    "pthread_cond_broadcast": Symbol(I32, (PTR,), _THREADS, "GLIBC_2.3.2"),
    "pthread_cond_wait": Symbol(I32, (PTR, PTR), _THREADS, "GLIBC_2.3.2"),
    "pthread_create": Symbol(I32, (PTR, PTR, PTR, PTR), _THREADS),
    "pthread_join": Symbol(I32, (I64, PTR), _THREADS),
    "pthread_mutex_lock": Symbol(I32, (PTR,), _THREADS),
    "pthread_mutex_unlock": Symbol(I32, (PTR,), _THREADS),
    "pthread_sigmask": Symbol(I32, (I32, PTR, PTR), _THREADS),
    "dlopen": Symbol(PTR, (PTR, I32), _LOADER),
    "dlsym": Symbol(PTR, (PTR, PTR), _LOADER),
    "fmod": Symbol(F64, (F64, F64), _MATH),
    "fmodf": Symbol(F32, (F32, F32), _MATH),
}
