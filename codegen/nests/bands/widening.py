"""Widens the body of a loop: what is varying gets a lane for each step, and the rest is done once.

Loops and indices must be uniform. A varying branch becomes selects.
"""

from __future__ import annotations

from dataclasses import replace

from ....ir.dtypes import BOOL, DType
from ....ir.expr import Size, Symbol
from ....ir.facts import conjuncts
from ....ir.shapes import dense_strides
from ....ir.sizes import stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Load, Node, State
from ...kernel_ir.plan import (
    Allocate,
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
from ..closing import throughout
from ..dependence import has_own_part
from ..effects import NEVER, Effect, Obstacle, Place, either
from ..execution import Execution
from ..proving import Site, each_of
from .tidying import without_dead_stores
from .uniformity import Uniformity


class Band:
    """The steps of `loop`, with one in each `lane`. Raises `Obstacle`."""

    def __init__(
        self, loop: Repeat, site: Site, lane: Symbol, width: Symbol, uniformity: Uniformity
    ) -> None:
        self.loop, self.site, self.uniformity = loop, site, uniformity
        self.lane, self._width = lane, width
        #: For each varying temporary, its counterpart with a last axis for the lanes.
        self._wide: dict[Buffer, Buffer] = {}
        #: Where a varying symbol is kept from one kernel to the next.
        self.homes: dict[Symbol, Place] = {}
        self.failed = self.new_place("failed", BOOL)
        #: Whether a check may fail that no step would have failed, or not so soon.
        self.speculates = False

    def body(self) -> list[Step]:
        """It releases nothing, and allocates only arrays."""
        return _Run(self, {}).block(self.loop.body)

    def check_speculative_store(self, buffer: Buffer) -> None:
        loops = [self.loop, *(x for x in self.site.around if x.is_threaded)]
        if buffer in self.loop.shared and not all(has_own_part(buffer, x) for x in loops):
            raise Obstacle("it writes only some elements, and other threads may write the rest")

    def new_place(self, name: str, dtype: DType) -> Place:
        """For a varying scalar."""
        self.uniformity.add(buffer := k.dense_buffer(name, "temporary", dtype, ()))
        return Place(buffer, 0)

    def wide(self, buffer: Buffer) -> Buffer:
        if not self.uniformity.varies(buffer):
            return buffer
        shape = (*buffer.shape, self._width)
        new = replace(buffer, shape=shape, strides=dense_strides(shape))
        return self._wide.setdefault(buffer, new)

    def widened(self, kernel: Kernel) -> Launch:
        """The lanes go last, unless they are far apart or a reduction would then be repeated."""
        lane, axes = self.lane, kernel.axes

        def place(buffer: Buffer, offset: Size) -> Place:
            is_wide = self.uniformity.varies(buffer)
            return Place(self.wide(buffer), offset * self._width + lane if is_wide else offset)

        def widen(x: Node) -> Node:
            if isinstance(x, Load):
                lookups = dict(zip(x.lookups, x.operands, strict=True))
                return k.load(*place(x.buffer, x.index), lookups)
            return k.rebuilt(x, (), x.index + lane) if isinstance(x, State) else x

        outermost = k.reductions(k.outside_reductions(kernel.roots))
        hoists = kernel.is_parallel and any(not x.variables >= {*axes} for x in outermost)
        kernel = kernel.substituted({self.loop.counter: self.loop.span[0] + lane})
        kernel = kernel.rewritten(k.rewriting(widen))
        stores = tuple(Store(*place(x.buffer, x.offset), x.value) for x in kernel.stores)
        is_apart = kernel.is_parallel and any(stride_of(x.offset, lane) != 1 for x in stores)
        axes = (lane, *axes) if hoists or is_apart else (*axes, lane)
        return Launch(replace(kernel, axes=axes, stores=stores))


class _Run(Execution):
    """Widens one block. Its varying scalar steps gather in an effect, for one kernel to store.

    Uniform steps overtake them, and so leave any varying branch that they are in.
    """

    def __init__(self, band: Band, named: dict[Symbol, Node]) -> None:
        super().__init__(band.site.facts)
        self._band, self._varies, self._named = band, band.uniformity.varies, dict(named)
        self._done: list[Step] = []

    def block(self, steps: list[Step]) -> list[Step]:
        band, outer = self._band, {*self._named}
        self.run(steps)
        self._flush()
        local = [x.buffer for x in flattened(steps) if isinstance(x, Allocate)]
        local += (band.homes[name].buffer for name in self._named if name not in outer)
        return without_dead_stores(self._done, {*map(band.wide, local)})

    def step(self, step: Step) -> None:
        match step:
            case Allocate(buffer) | Release(buffer) if not buffer.shape:
                super().step(step)
            case Allocate(buffer):
                self._done.append(Allocate(self._band.wide(buffer)))
            case Release():
                pass
            case Launch(kernel) if not kernel.is_scalar or not kernel.is_parallel:
                self._flush()
                self._done.append(self._array_statement(kernel))
            case Launch(kernel):
                self._scalar_statement(kernel)
            case Check():
                self._check_in_lanes(step)
            case Read(_, buffer) if self._varies(buffer):
                super().step(step)
            case Read() | Let():
                self._done.append(step)
            case Conditional(condition) if self._branches or self._varies(condition):
                self._gather(step)
            case _:
                self._flush()
                self._done.append(
                    step.with_blocks(lambda x: _Run(self._band, self._named).block(x))
                )

    def _check_in_lanes(self, check: Check) -> None:
        band, uniform = self._band, list[Size]()
        band.speculates |= bool(self._branches) or self._varies(check.condition)
        for part in conjuncts(check.condition):
            if self._is_data(part):
                super().step(replace(check, condition=part))
            else:
                uniform += throughout(part, band.loop, self._facts)
        if (condition := each_of(uniform)) != 1:
            self._done.append(replace(check, condition=condition))
        band.speculates |= any(map(self._varies, check.sizes))

    def _array_statement(self, kernel: Kernel) -> Launch:
        if not any(map(self._band.uniformity.store_varies, kernel.stores)):
            return Launch(kernel)
        return self._band.widened(kernel.rewritten(k.rewriting(self._resolved)))

    def _scalar_statement(self, kernel: Kernel) -> None:
        varying = tuple(filter(self._band.uniformity.store_varies, kernel.stores))
        if varying:
            self._gather(Launch(replace(kernel, stores=varying)))
        if uniform := tuple(x for x in kernel.stores if x not in varying):
            pending = [*self.effect.nodes(), *k.walk(self._named.values())]
            if {x.buffer for x in pending if isinstance(x, Load)} & {x.buffer for x in uniform}:
                self._flush()
            self._done.append(Launch(replace(kernel, stores=uniform)))

    def _gather(self, step: Launch | Conditional) -> None:
        """Two places in one array may turn out to be the same, so they get a kernel each."""
        kernels = [x.kernel for x in flattened([step]) if isinstance(x, Launch)]
        places = {Place(*x) for kernel in kernels for x in kernel.places()}
        written = self.effect.writes
        others = {x.buffer for x in places if x not in written}
        if not self._branches and any(x.buffer in others for x in written):
            self._flush()
        super().step(step)

    def _flush(self) -> None:
        band, effect = self._band, self.effect
        if self._branches:
            raise Obstacle("a branch in it holds a loop or an array statement")
        for place in (x for x, write in effect.writes.items() if write.is_speculative):
            band.check_speculative_store(place.buffer)
        values = {place: write.value for place, write in effect.writes.items()}
        for name, value in self._named.items():
            if name not in band.homes:
                band.homes[name] = band.new_place(name.text, value.dtype)
            if value is not (home := band.homes[name]).content:
                values[home], self._named[name] = value, home.content
        if effect.fails is not NEVER:
            values[band.failed] = either(band.failed.content, effect.fails)
        if stores := tuple(Store(*place, value) for place, value in values.items()):
            self._done.append(band.widened(Kernel((), stores, ops=effect.ops)))
        self.effect = Effect()
