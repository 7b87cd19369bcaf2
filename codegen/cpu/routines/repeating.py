"""The routine of `repeat`.

A run is stored in whole strips, and the next overwrites its excess. So short runs of any lengths
take the same branches.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir.expr import Size
from ... import abi
from ...kernel_ir.plan import Execution
from ...llvm import I64, VOID, Function, Module, Type, pointer
from ...scalar.ordering import bisect
from ..levels import Level
from ..tasks import BYTES_PER_TASK, MAX_TASKS, Number, Numbers, describe_threads
from .calls import CpuCall, Runner

_STRIP_ELEMENTS, _LEAST_STRIP_BYTES = 16, 64


class Runs(CpuCall):
    def run(self, host: Runner) -> None:
        (values, _), (target,) = self.inputs, self.outputs
        sizes = map(host.numbers.size, (*values.shape, *target.shape))
        task = partial(_task, itemsize=values.dtype.itemsize)
        host.run_best(task, [*map(host.pointer, self.buffers()), *sizes], self._tasks(host.numbers))

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        tasks, width = self._tasks(Numbers(size)), _strip(self.outputs[0].dtype.itemsize)
        return Execution(f"vector width {width}", describe_threads(threads, tasks, tasks))

    def _tasks(self, n: Numbers) -> Number:
        (target,) = self.outputs
        return n.min(n.size(*target.shape) // (BYTES_PER_TASK // target.dtype.itemsize), MAX_TASKS)


def _strip(itemsize: int) -> int:
    return max(_STRIP_ELEMENTS, _LEAST_STRIP_BYTES // itemsize)


def _task(module: Module, _: str, level: Level, itemsize: int) -> Function:
    """Its data is the context, the buffers, and the sizes of the values and of the target."""
    if (name := f"repeat.{itemsize}.{level.name}") in module.functions:
        return module.functions[name]
    b = module.function(name, VOID, abi.TASK_PARAMETERS, cpu=level.name)
    *buffers, count, size = (b.arguments[0].pointing_to(I64)[n] for n in range(1, 6))
    word, width = Type("uint", 8 * min(itemsize, 8)), _strip(itemsize)
    parts = itemsize // word.size
    values, ends, target = (
        x.to(pointer(t)) for x, t in zip(buffers, [word, I64, word], strict=True)
    )
    (begin, end), last = abi.share(size, *b.arguments[1:]), count - 1
    run, at = (
        b.variable(bisect(b, last.like(0), last, lambda i: ends[i] <= begin)),
        b.variable(begin),
    )
    with b.while_(lambda: at.value < end):
        stop = b.select(run.value < last, b.min(b.max(ends[run.value], at.value), end), end)
        value = (values + run.value * parts).load(parts)
        strip = value.shuffle([*range(parts)] * width) if parts > 1 else value.splat(width)
        # The excess must not reach another task's share.
        whole = b.min(stop, end - (width - 1))
        with b.loop(whole, start=at.value, step=width) as i:
            (target + i * parts).store(strip)
        with b.loop(stop, start=b.max(whole, at.value)) as i:
            (target + i * parts).store(value)
        run.value, at.value = run.value + 1, stop
    return b
