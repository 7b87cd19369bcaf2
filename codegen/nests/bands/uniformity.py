"""Which values in a loop's body are uniform, or the same at every step, and which are varying."""

from __future__ import annotations

from collections.abc import Iterable

from ....ir.expr import Size, Symbol, symbols_of
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Parallel, Scatter, Selection, Store
from ...kernel_ir.nodes import Buffer, Indexed, Load, Node, limit
from ...kernel_ir.plan import (
    Allocate,
    Branch,
    Check,
    Conditional,
    Launch,
    Let,
    Read,
    Release,
    Repeat,
    Step,
    flattened,
)
from ..effects import Obstacle

_DEPENDS_ON_DATA = "an index or a size in it depends on its data"


class Uniformity:
    """Raises `Obstacle` unless all steps have the same loops, and indices that move together."""

    def __init__(self, loop: Repeat, varying: Iterable[Buffer] = ()) -> None:
        """Some temporaries may be taken to be `varying`, though they are not."""
        self._loop = loop
        #: The symbols, and the temporaries of the body.
        self._varying: set[Symbol | Buffer] = {loop.counter, *varying}
        known = 0
        while known < len(self._varying):
            known = len(self._varying)
            self._spread(loop.body, is_masked=False)
        for step in flattened(loop.body):
            self._check(step)

    def add(self, buffer: Buffer) -> None:
        self._varying.add(buffer)

    def varies(self, x: Size | Buffer) -> bool:
        return not self._varying.isdisjoint([x] if isinstance(x, Buffer) else symbols_of(x))

    def store_varies(self, store: Store) -> bool:
        return store.buffer in self._loop.shared or self.varies(store.buffer)

    def _nodes_vary(self, roots: Iterable[Node]) -> bool:
        return any(
            self.varies(x.index) or (isinstance(x, Load) and self.varies(x.buffer))
            for x in k.walk(roots)
            if isinstance(x, Indexed)
        )

    def _spread(self, steps: list[Step], is_masked: bool) -> None:
        """In a block that only some steps take, all is varying that outlives it."""
        local = {x.buffer for x in steps if isinstance(x, Allocate)}
        for step in steps:
            if isinstance(step, Read) and self.varies(step.buffer):
                self._varying.add(step.symbol)
            for part in _parts(step.kernel) if isinstance(step, Launch) else ():
                if self._nodes_vary(part.roots) or any(
                    self.store_varies(x)
                    or self.varies(x.offset)
                    or (is_masked and x.buffer not in local)
                    for x in part.stores
                ):
                    self._varying |= {x.buffer for x in part.stores}.difference(self._loop.shared)
            diverges = isinstance(step, Conditional) and self.varies(step.condition)
            for block in step.blocks():
                self._spread(block, is_masked or diverges)

    def _check(self, step: Step) -> None:
        uniform: list[Size | Buffer] = []
        match step:
            case Check() | Read() | Release() | Conditional():
                pass
            case Allocate(buffer) if not buffer.is_unsized:
                uniform += buffer.shape
            case Let(_, size) | Branch(size):
                uniform.append(size)
            case Repeat(_, control) if not step.rotations:
                uniform += [control] if isinstance(control, Buffer) else step.span
            case Launch(kernel) if not isinstance(kernel.kind, Selection):
                self._check_indices(kernel)
                uniform += map(limit, kernel.variables())
            case _:
                raise Obstacle("a step sorts, selects, replaces a whole array or changes a length")
        if any(map(self.varies, uniform)):
            raise Obstacle("a loop or a size in it changes from step to step")

    def _check_indices(self, kernel: Kernel) -> None:
        counter = self._loop.counter
        offsets = [offset for _, offset in kernel.places()]
        if any(map(self.varies, symbols_of(*offsets) - {counter})):
            raise Obstacle(_DEPENDS_ON_DATA)
        if isinstance(kernel.kind, Scatter) and self._nodes_vary(kernel.kind.roots):
            raise Obstacle(_DEPENDS_ON_DATA)
        shared = (x.offset for x in kernel.stores if x.buffer in self._loop.shared)
        if not all(counter in symbols_of(x) for x in shared):
            raise Obstacle("one step may touch an element that another writes")


def _parts(kernel: Kernel) -> list[Kernel]:
    """Each store of a scalar kernel can be made alone."""
    is_scalar = isinstance(kernel.kind, Parallel) and kernel.is_scalar
    return [Kernel((), (x,)) for x in kernel.stores] if is_scalar else [kernel]
