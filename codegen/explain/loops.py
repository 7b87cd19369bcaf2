"""What has become of each of the user's loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ...ir.definition import Trait
from ...ir.errors import Location
from ...ir.graph import Operation, nested
from ..cuda.loops.launch import PlacedLoop
from ..kernel_ir.nodes import Load
from ..kernel_ir.plan import Branch, Check, InOrder, Launch, Plan, Repeat, Step, Work, Wrap
from ..kernel_ir.text import counted
from .sizes import Sizes
from .words import place_of, type_of


class LoopReport:
    def __init__(
        self, plan: Plan, sizes: Sizes, kernels: Mapping[int, list[Operation]], has_threads: bool
    ) -> None:
        """`plan` is as the target runs it, and `kernels` has the ops of each by its number."""
        self._sizes, self._kernels, self._has_threads = sizes, kernels, has_threads
        self._loops: dict[Location | None, list[Repeat]] = {}
        self._note(plan.steps)

    def _note(self, steps: Iterable[Step]) -> None:
        for step in self._taken(steps):
            if isinstance(step, Repeat) and step.shared and not step.is_fallback:
                self._loops.setdefault(step.location, []).append(step)
                self._note(step.body)

    def lines(self, operations: list[Operation], in_threads: bool = False) -> Iterator[str]:
        """Those of an inner loop are indented below its outer one."""
        for op in operations:
            if not op.has(Trait.LOOP):
                for region in op.regions.values():
                    yield from self.lines(region.operations, in_threads)
                continue
            loops = self._loops.get(op.location, [])
            first, *notes = self._on_host(loops, in_threads) if loops else [self._in_kernels(op)]
            place = f"{place_of(op.location)}  "
            yield place + first
            yield from (" " * len(place) + note for note in notes)
            is_shared = in_threads or any(not isinstance(x.order, InOrder) for x in loops)
            yield from (f"  {x}" for x in self.lines(op["body"].operations, is_shared))

    def _in_kernels(self, loop: Operation) -> str:
        places = {op.location for op in nested([loop]) if op.results}
        numbers = [n for n, ops in self._kernels.items() if any(x.location in places for x in ops)]
        if not numbers:
            return "no work of it is left at these sizes"
        kernels = f"kernel{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
        return f"has the vectors and threads of {kernels}"

    def _on_host(self, loops: list[Repeat], in_threads: bool) -> Iterator[str]:
        """There are two for a loop that runs in chunks."""
        outer, inner = loops[0], loops[-1]
        steps = list(self._taken(inner.body))
        yield self._order(outer, in_threads)
        if inner.obstacle:
            yield f"not vectorised, as {inner.obstacle}"
        elif inner.is_innermost and self._has_threads:
            yield "left to LLVM's vectoriser, as it is a plain row inside another loop"
        tests = (x.check if isinstance(x, Wrap) else x for x in steps)
        checks = [x.error for x in tests if isinstance(x, Check)]
        errors = " and ".join(dict.fromkeys(checks))
        yield (
            f"{counted(len(checks), 'check')} at each step, for {errors}" if checks else "no checks"
        )
        kernels = (y.kernel for x in steps for y in _parts(x) if y.kernel.axes)
        for buffer, _, value in (store for kernel in kernels for store in kernel.stores):
            if isinstance(value, Load) and buffer.kind == "temporary" and not value.lookups:
                yield f"copies from {value.buffer.name} to {buffer.name}: {type_of(buffer)}"

    def _order(self, loop: Repeat, in_threads: bool) -> str:
        if isinstance(loop, PlacedLoop):
            return loop.placement
        if isinstance(loop.order, InOrder):
            return f"in order, as {loop.order.reason}"
        if self._has_threads and not in_threads:
            return "threads share its steps, if there is enough work"
        return "in order, as only an outermost prange has threads"

    def _taken(self, steps: Iterable[Step]) -> Iterator[Step]:
        """Those that may run at these sizes, but for the insides of loops."""
        for step in steps:
            if isinstance(step, Branch):
                yield from self._taken(self._sizes.side_of(step))
            elif step.blocks() and not isinstance(step, Repeat):
                yield from self._taken(x for block in step.blocks() for x in block)
            else:
                yield step


def _parts(step: Step) -> list[Launch]:
    return [x for x in step.parts() if isinstance(x, Launch)] if isinstance(step, Work) else []
