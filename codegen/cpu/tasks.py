"""How work is cut into tasks for the thread pool, in compiled ops and in eager use alike.

A number of tasks depends on sizes alone, never on how many threads there are. Each formula is
written once over `Numbers`: the host emits it, and an explanation evaluates it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ...ir.expr import Size
from ..kernel_ir.text import counted

#: The work in one task, in additions: about ten microseconds, which dwarfs handing it over.
GRAIN = 1 << 17
#: The elements to sort or to search for, and the bytes to copy, that are about as much work.
KEYS_PER_TASK, BYTES_PER_TASK = 1 << 11, 1 << 17
MAX_TASKS = 256
#: An op can be stopped between tasks, so huge work gets more of them, each of about so many grains.
_LONG_TASK, _MAX_LONG_TASKS = 1 << 10, 1 << 16

#: A cost in additions: a weight for the product of each tuple of sizes.
Workload: TypeAlias = "Counter[tuple[Size, ...]]"
#: An LLVM value, or a Python number.
Number: TypeAlias = Any


class Numbers(NamedTuple):
    """All that a formula needs besides operators. The defaults are for Python's numbers."""

    size: Callable[[Size], Number]
    real: Callable[[Number], Number] = float
    whole: Callable[[Number], Number] = int
    min: Callable[[Number, Number], Number] = min
    max: Callable[[Number, Number], Number] = max


def tasks_for(work: Workload, n: Numbers) -> Number:
    grains = n.real(0)
    for sizes, weight in work.items():
        term = n.real(weight / GRAIN)
        for size in sizes:
            term *= n.real(n.size(size))
        grains += term
    tasks = n.min(n.max(grains, 1), MAX_TASKS)
    return n.whole(n.max(n.min(grains * (1 / _LONG_TASK), _MAX_LONG_TASKS), tasks))


def tasks_for_keys(keys: Number, n: Numbers) -> Number:
    return n.min(keys // KEYS_PER_TASK, MAX_TASKS)


def describe_threads(threads: int, tasks: int, parts: int) -> str:
    """For work that divides into no more than `parts`."""
    if tasks <= 1 or parts <= 1:
        return "1 thread, as " + (
            "the work does not divide" if tasks > 1 else "there is too little work for more"
        )
    return f"{counted(min(threads, tasks, parts), 'thread')} on {tasks} tasks"
