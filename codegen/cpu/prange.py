"""Threads share the steps of a loop whose steps are independent.

Its body is outlined as a host of its own, which runs a range of the steps. If several ranges fail,
the caller gets the error of the earliest, as it would with one thread. If there are more tasks than
steps, and a step is just another such loop, several tasks share each step.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from ...ir.expr import LoopCounter, Size, Symbol, symbols_of
from ...ir.sizes import substitute
from .. import abi
from ..host import entry_point
from ..kernel_ir.nodes import Buffer
from ..kernel_ir.plan import Check, Independent, Let, Plan, Repeat
from ..llvm import I32, I64, PTR, U8, VOID, Function, Module, Struct, Value
from .host import allowed_level
from .levels import Level
from .native import NativeHost
from .planning.loop_cost import loop_work
from .tasks import tasks_for

#: The earliest task that has failed so far. `lock` guards the rest.
_FAILURE = Struct(lock=I64, task=I64, status=I32, text=(U8, abi.MESSAGE_SIZE))


def emit_native(module: Module, plan: Plan, symbol: str, levels: Sequence[Level]) -> None:
    """Export a function that calls the best host that the CPU can run, or else the lowest."""
    b = entry_point(module, symbol)
    allowed = allowed_level(abi.CONTEXT.at(b.arguments[0]), levels)
    for level in reversed(levels):
        host = _Outer(entry_point(module, f"{symbol}.v{level.number}", level.name), plan, level)
        host.emit()
        with b.if_((allowed >= level.number) | (level is levels[0])):
            b.return_(b.call(host.b, *b.arguments))


class _Outer(NativeHost):
    def __init__(self, b: Function, plan: Plan, level: Level) -> None:
        super().__init__(b, plan, level)
        self._numbers = count()

    def repeat(self, step: Repeat) -> None:
        if not isinstance(step.order, Independent):
            super().repeat(step)
            return
        b, steps, symbols = self.b, self.size(step.span[1] - step.span[0]), [*self.symbols]
        buffers = [x for x in step.shared if x.kind != "constant" and not x.is_unsized]
        wanted, steps = tasks_for(loop_work(step, symbols), self.numbers), b.max(steps, 1)
        tasks = b.min(wanted, steps)
        if inner := _sole_loop(step):
            tasks *= b.max(b.min(wanted // steps, self.size(inner.steps)), 1)
        failure = _FAILURE.local(b).set(lock=0, task=tasks, status=abi.OK)
        name = f"{b.name}.steps{next(self._numbers)}"
        body = b.module.function(name, I32, [PTR, PTR, PTR, I64, I64], cpu=b.cpu)
        _Steps(body, self.plan, self.level).emit_range(step, buffers, symbols)
        words = [failure.address, *map(self.shared, buffers), *self.symbols.values()]
        self.run_tasks(b.address(_task(body)), words, tasks)
        with b.if_(failure["status"].ne(abi.OK), rare=True):
            self.report["message"] = self.report.field("text")
            b.libc("memcpy", self.report.field("text"), failure.field("text"), abi.MESSAGE_SIZE)
            self.leave(failure["status"])
        self.countdown.spend(tasks)


class _Inner(NamedTuple):
    loop: Repeat
    #: In sizes from outside the loop around it.
    steps: Size


def _sole_loop(outer: Repeat) -> _Inner | None:
    """The independent loop that is all of its body, but for what any task may do again."""
    loop = outer.body[-1] if outer.body else None
    if not isinstance(loop, Repeat) or not isinstance(loop.order, Independent):
        return None
    steps = loop.span[1] - loop.span[0]
    for step in reversed(outer.body[:-1]):
        if isinstance(step, Let):
            steps = substitute(steps, {step.symbol: step.value})
        elif not isinstance(step, Check):
            return None
    return None if outer.counter in symbols_of(steps) else _Inner(loop, steps)


def _task(body: Function) -> Function:
    """Its data is the context, the `_FAILURE`, and then what `body` reads."""
    b = body.module.function(f"{body.name}.task", VOID, abi.TASK_PARAMETERS, cpu=body.cpu)
    (data, task, tasks), report = b.arguments, abi.CONTEXT.local(b)
    words = data.pointing_to(PTR)
    status = b.call(body, words[0], report.address, words + 2, task, tasks)
    with b.if_(status.ne(abi.OK), rare=True):
        failure = _FAILURE.at(words[1])
        with b.while_(lambda: b.atomic("xchg", failure.field("lock"), 1).ne(0)):
            b.libc("sched_yield")
        with b.if_(task < failure["task"]):
            failure.set(task=task, status=status)
            text = failure.field("text")
            b.libc("snprintf", text, abi.MESSAGE_SIZE, b.string("%s"), report["message"])
        b.atomic("xchg", failure.field("lock"), 0)
    return b


class _Steps(NativeHost):
    """`int32 (context, report, words, task, tasks)`.

    A context's allocator and pool need not be safe on other threads. So this takes memory from
    `malloc`, and uses the pool only if it is the one task.
    """

    #: An inner loop of which this task runs only a part: which one, and of how many.
    _share: tuple[Repeat, Value, Value] | None = None

    def emit_range(self, step: Repeat, buffers: list[Buffer], symbols: list[Symbol]) -> None:
        b, counter, (_, report, data, task, tasks) = self.b, step.control, self.b.arguments
        assert isinstance(counter, LoopCounter)
        self.report, self._is_alone = abi.CONTEXT.at(report), tasks.eq(1)
        with self.frame():
            words = (data.pointing_to(I64)[n] for n in count())
            self.pointers |= {x: next(words).to(PTR) for x in buffers}
            self.pointers |= {x: self.shared(x) for x in buffers}
            self.symbols |= {x: next(words) for x in symbols}
            start, stop = self.span(step)
            steps = b.max(stop - start, 0)
            if inner := _sole_loop(step):
                ways = b.max(tasks // b.max(steps, 1), 1)
                self._share = inner.loop, task % ways, ways
                task, tasks = task // ways, tasks // ways
            begin, end = abi.share(steps, task, tasks)
            with self.keeping_memory(), self.counted(step, counter, start + begin, start + end):
                self.block(step.body)
        self.tune()

    def span(self, step: Repeat) -> tuple[Value, Value]:
        start, stop = super().span(step)
        if not self._share or self._share[0] is not step:
            return start, stop
        begin, end = abi.share(self.b.max(stop - start, 0), *self._share[1:])
        return start + begin, start + end

    def acquire(self, size: Value) -> Value:
        return self.b.libc("malloc", self.b.max(size, 1))

    def give_back(self, memory: Value) -> None:
        self.b.libc("free", memory)

    def may_use_pool(self) -> Value:
        return self._is_alone

    def distribute(self, task: Value, data: Value, tasks: Value) -> None:
        with self.b.if_(self._is_alone):
            super().distribute(task, data, tasks)
        with self.b.else_():
            with self.b.loop(number := self.b.max(tasks, 1)) as n:
                self.b.call_pointer(task, VOID, data, n, number)
                with self.b.if_(number > 1):
                    self.poll()
