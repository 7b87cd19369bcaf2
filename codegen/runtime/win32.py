"""What generated code takes from Windows, and the functions of POSIX that we make of that."""

from __future__ import annotations

from ..llvm import I32, I64, PTR, VOID, Function, Module, Operand, Type, Value
from ..llvm.libc import LIBC

_KERNEL32: dict[str, tuple[Type, ...]] = {
    # name: the result's type, then the parameters'
    "AcquireSRWLockExclusive": (VOID, PTR),
    "CreateThread": (PTR, PTR, I64, PTR, PTR, I32, PTR),
    "GetActiveProcessorCount": (I32, I32),
    "GetModuleHandleExW": (I32, I32, PTR, PTR),
    "GetProcAddress": (PTR, PTR, PTR),
    "LoadLibraryExA": (PTR, PTR, PTR, I32),
    "QueryPerformanceCounter": (I32, PTR),
    "QueryPerformanceFrequency": (I32, PTR),
    "ReleaseSRWLockExclusive": (VOID, PTR),
    "SleepConditionVariableSRW": (I32, PTR, PTR, I32, I32),
    "SwitchToThread": (I32,),
    "WakeAllConditionVariable": (VOID, PTR),
}
_VSNPRINTF = "__stdio_common_vsprintf"
_UCRT = ("atoi", "fmod", "fmodf", "free", "getenv", "malloc", "memcpy", "memset", _VSNPRINTF)
#: The library of each. LLVM calls `__chkstk` to probe a frame of more than a page.
IMPORTS = {
    **dict.fromkeys(_KERNEL32, "kernel32.dll"),
    **dict.fromkeys(_UCRT, "ucrtbase.dll"),
    "__chkstk": "ntdll.dll",
}
_INFINITE, _ALL_GROUPS, _STACK_IS_A_RESERVATION = -1, 0xFFFF, 0x10000
_PIN_BY_ADDRESS, _SEARCH_DEFAULT_FOLDERS, _AS_IN_C99 = 5, 0x1000, 2
_SECOND = 1_000_000_000


def start_thread(body: Value, argument: Value, stack_bytes: int) -> Value:
    """Whether it started."""
    flags = _STACK_IS_A_RESERVATION
    return _call(body.b, "CreateThread", 0, stack_bytes, body, argument, flags, 0).ne(0)


def processor_count(b: Function) -> Value:
    return _call(b, "GetActiveProcessorCount", _ALL_GROUPS).to(I64)


def pin_library(b: Function) -> None:
    """From here on, `FreeLibrary` leaves it loaded."""
    _call(b, "GetModuleHandleExW", _PIN_BY_ADDRESS, b.address(b), b.array(PTR, 1))


def define_posix(module: Module) -> None:
    """Each does as much as our code asks of it. All zeros is a ready lock or condition here too."""

    def define(name: str) -> Function:
        returns, parameters, variadic = LIBC[name]
        b = module.function(name, returns, parameters)
        b.share_within_library()
        b.is_variadic = variadic
        return b

    def forward(name: str, to: str, *more: int) -> None:
        b = define(name)
        _call(b, to, *b.arguments, *more)
        b.return_(0)

    forward("pthread_mutex_lock", "AcquireSRWLockExclusive")
    forward("pthread_mutex_unlock", "ReleaseSRWLockExclusive")
    forward("pthread_cond_wait", "SleepConditionVariableSRW", _INFINITE, 0)
    forward("pthread_cond_broadcast", "WakeAllConditionVariable")
    forward("sched_yield", "SwitchToThread")
    b = define("dlopen")
    b.return_(_call(b, "LoadLibraryExA", b.arguments[0], 0, _SEARCH_DEFAULT_FOLDERS))
    b = define("dlsym")
    b.return_(_call(b, "GetProcAddress", *b.arguments))
    _clock_gettime(define("clock_gettime"))
    _snprintf(define("snprintf"))
    module.declare("_fltused", "@_fltused = constant i32 0")  # Any code with a float names it.


def _call(b: Function, name: str, *arguments: Operand) -> Value:
    returns, *parameters = _KERNEL32[name]
    return b.extern(name, returns, parameters, *arguments)


def _clock_gettime(b: Function) -> None:
    ticks, rate, time = b.array(I64, 1), b.array(I64, 1), b.arguments[1].pointing_to(I64)
    _call(b, "QueryPerformanceCounter", ticks)
    _call(b, "QueryPerformanceFrequency", rate)
    time[0], time[1] = ticks[0] // rate[0], ticks[0] % rate[0] * _SECOND // rate[0]
    b.return_(0)


def _snprintf(b: Function) -> None:
    b.extern("llvm.va_start.p0", VOID, [PTR], rest := b.array(PTR, 1))
    parameters = I64, PTR, I64, PTR, PTR, PTR
    b.return_(b.extern(_VSNPRINTF, I32, parameters, _AS_IN_C99, *b.arguments, 0, rest[0]))
