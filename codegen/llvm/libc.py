"""All that generated code may take from the C library. The linker refuses any other symbol."""

from __future__ import annotations

from typing import NamedTuple

from .types import F32, F64, I32, I64, PTR, VOID, Type


class Prototype(NamedTuple):
    returns: Type
    parameters: tuple[Type, ...]
    variadic: bool = False


LIBC = {
    "atoi": Prototype(I32, (PTR,)),
    "getenv": Prototype(PTR, (PTR,)),
    "getpid": Prototype(I32, ()),
    "sched_getaffinity": Prototype(I32, (I32, I64, PTR)),
    "free": Prototype(VOID, (PTR,)),
    "madvise": Prototype(I32, (PTR, I64, I32)),
    "malloc": Prototype(PTR, (I64,)),
    "memcpy": Prototype(PTR, (PTR, PTR, I64)),
    "memset": Prototype(PTR, (PTR, I32, I64)),
    "sched_getcpu": Prototype(I32, ()),
    "sched_setaffinity": Prototype(I32, (I32, I64, PTR)),
    "sched_yield": Prototype(I32, ()),
    "sigfillset": Prototype(I32, (PTR,)),
    "snprintf": Prototype(I32, (PTR, I64, PTR), variadic=True),
    "clock_gettime": Prototype(I32, (I32, PTR)),
    "__cxa_finalize": Prototype(VOID, (PTR,)),
    "__register_atfork": Prototype(I32, (PTR, PTR, PTR, PTR)),
    "pthread_atfork": Prototype(I32, (PTR, PTR, PTR)),
    "pthread_attr_init": Prototype(I32, (PTR,)),
    "pthread_attr_setstacksize": Prototype(I32, (PTR, I64)),
    "pthread_cond_broadcast": Prototype(I32, (PTR,)),
    "pthread_cond_wait": Prototype(I32, (PTR, PTR)),
    "pthread_create": Prototype(I32, (PTR, PTR, PTR, PTR)),
    "pthread_join": Prototype(I32, (I64, PTR)),
    "pthread_mutex_lock": Prototype(I32, (PTR,)),
    "pthread_mutex_unlock": Prototype(I32, (PTR,)),
    "pthread_sigmask": Prototype(I32, (I32, PTR, PTR)),
    "dlopen": Prototype(PTR, (PTR, I32)),
    "dlsym": Prototype(PTR, (PTR, PTR)),
    "fmod": Prototype(F64, (F64, F64)),
    "fmodf": Prototype(F32, (F32, F32)),
}
