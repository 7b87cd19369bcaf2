"""Outer-loop vectorisation: neighbouring steps of a `prange` go through its body together.

That pays where each step walks down a column. A band of steps then reads whole rows. What differs
from step to step, or is varying, gets a lane for each; the rest is uniform, and is done once for
the band. Loops, indices and checks must be uniform. A varying branch becomes selects.

A check under such a branch may fail where no step would have reached it. So if there is one, no
check raises: it only marks the band, whose steps then run again one by one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...ir.dtypes import BOOL, DType
from ...ir.expr import Size, Symbol, index, loop_counter, symbol
from ...ir.facts import conjuncts
from ...ir.shapes import dense_strides
from ...ir.sizes import ceildiv, le, maximum, minimum, select, stride_of
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Buffer, Load, Loop, Node, State
from ..kernel_ir.plan import (
    Allocate,
    Branch,
    Check,
    Conditional,
    Independent,
    InOrder,
    Launch,
    Let,
    Plan,
    Read,
    Release,
    Repeat,
    Step,
    branch,
    flattened,
    with_scratch,
)
from .closing import throughout
from .dependence import has_own_part
from .effects import NEVER, Effect, Obstacle, Place, either
from .execution import Execution
from .proving import Site, each_of, with_inner_loops, with_loops
from .uniformity import Uniformity

#: The fewest steps that are worth lanes, and the most in a band, whose states should stay in cache.
_NARROWEST, _WIDEST = 8, 1024
#: A band's width is a multiple of this, so that only the last has a masked tail.
_UNIT = 32
#: Memory is fastest in long runs, so there are only about so many bands for the threads.
_BANDS = 8


def vectorise_outer_loops(plan: Plan) -> Plan:
    def outermost(loop: Repeat, site: Site) -> list[Step]:
        if isinstance(loop.order, Independent) and _goes_down_columns(loop):
            try:
                return _in_bands(loop, site)
            except Obstacle as cause:
                loop = replace(loop, obstacle=str(cause))
        return [with_inner_loops(loop, site, outermost)]

    return with_loops(plan, outermost)


def _goes_down_columns(loop: Repeat) -> bool:
    """Whether a step has loops of its own, and the next one touches the neighbouring elements."""
    kernels = [x.kernel for x in flattened(loop.body) if isinstance(x, Launch)]
    strides = {stride_of(offset, loop.counter) for x in kernels for _, offset in x.places()}
    has_loops = not loop.is_innermost or any(any(x.variables()) for x in kernels)
    return has_loops and strides - {0} == {1}


def _in_bands(loop: Repeat, site: Site) -> list[Step]:
    counter, (start, stop) = loop.counter, loop.span
    count = maximum(stop - start, 0)
    width, lanes = (symbol(f"{counter}.{x}", 1, _WIDEST) for x in ("width", "lanes"))
    number = loop_counter(f"{counter}.band", ceildiv(count, width))
    first = start + number * width
    band = replace(loop, part=(first, first + lanes), order=InOrder("it is one band of a prange"))
    steps = _Band(band, site, index(f"{counter}.lane", lanes), width).steps(le(_NARROWEST, count))
    body = [Let(lanes, minimum(width, stop - first)), *steps]
    bands = Repeat(body, number, loop.shared, (), Independent(), loop.location)
    return [Let(width, _width(count, site)), bands]


def _width(count: Size, site: Site) -> Size:
    """If the loop around it has steps enough for the threads, it need not be cut for them."""
    wide = _UNIT * ceildiv(count, _UNIT * _BANDS)
    if site.around and isinstance((outer := site.around[-1]).order, Independent):
        wide = select(le(_BANDS, outer.span[1]), count, wide)
    return select(le(_NARROWEST, count), minimum(wide, _WIDEST), 1)


class _Band:
    """The steps of `loop`, with one in each `lane`. Raises `Obstacle`."""

    def __init__(self, loop: Repeat, site: Site, lane: Symbol, width: Symbol) -> None:
        self.loop, self.site, self.uniformity = loop, site, Uniformity(loop)
        self._lane, self._width = lane, width
        #: For each varying temporary, its counterpart with a last axis for the lanes.
        self._wide: dict[Buffer, Buffer] = {}
        #: Where a varying symbol is kept from one kernel to the next.
        self.homes: dict[Symbol, Place] = {}
        self.failed = self.new_place("failed", BOOL)
        #: Whether a check may fail that no step would have failed, or not so soon.
        self.speculates = False

    def steps(self, is_wide: Size) -> list[Step]:
        """They run one by one unless it `is_wide`."""
        loop, body = self.loop, _Run(self, {}).block(self.loop.body)
        if not self.speculates:
            return branch(is_wide, _finished(body, loop.shared, None), [loop])
        self._check_restartable()
        clear, mark = (
            self.widened(Kernel((), (Store(*self.failed, k.const(BOOL, x)),)))
            for x in (False, True)
        )
        again = k.dense_buffer("again", "temporary", BOOL, ())
        marks = k.reduce("max", [self._lane], Place(*mark.kernel.stores[0][:2]).content)
        test, give_up = (
            Launch(Kernel((), (Store(again, 0, x),))) for x in (marks, k.const(BOOL, True))
        )
        fast = _finished([clear, Branch(1, body, []), test], (again, *loop.shared), mark)
        slow = Conditional(again, [loop], [], loop.shared)
        return with_scratch([again], [*branch(is_wide, fast, [give_up]), slow])

    def _check_restartable(self) -> None:
        steps = list(flattened(self.loop.body))
        kernels = [x.kernel for x in steps if isinstance(x, Launch)]
        written = {x.buffer for x in self.loop.writes()}
        if any(x.buffer in written for kernel in kernels for x in kernel.loads()):
            raise Obstacle("a check in it depends on what it writes")
        if any(isinstance(x, Repeat) and isinstance(x.control, Buffer) for x in steps) or any(
            isinstance(x, Loop) and x.stops for kernel in kernels for x in k.walk(kernel.roots)
        ):
            raise Obstacle("a while loop in it might not end after a failed check")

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
        """The lanes are its last axis, unless its others would then repeat a reduction."""
        lane, axes = self._lane, kernel.axes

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
        axes = (lane, *axes) if hoists else (*axes, lane)
        return Launch(replace(kernel, axes=axes, stores=stores))


class _Run(Execution):
    """Widens one block. Its varying scalar steps gather in an effect, for one kernel to store.

    Uniform steps overtake them, and so leave any varying branch that they are in.
    """

    def __init__(self, band: _Band, named: dict[Symbol, Node]) -> None:
        super().__init__(band.site.facts)
        self._band, self._varies, self._named = band, band.uniformity.varies, dict(named)
        self._done: list[Step] = []

    def block(self, steps: list[Step]) -> list[Step]:
        """It releases nothing, and allocates only arrays."""
        self.run(steps)
        self._flush()
        return self._done

    def step(self, step: Step) -> None:
        match step:
            case Allocate(buffer) | Release(buffer) if not buffer.shape:
                super().step(step)
            case Allocate(buffer):
                self._done.append(Allocate(self._band.wide(buffer)))
            case Release():
                pass
            case Launch(kernel) if any(kernel.variables()) or not kernel.is_parallel:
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


def _finished(steps: list[Step], outer: tuple[Buffer, ...], mark: Step | None) -> list[Step]:
    """With their memory, and no dead stores. A check that fails runs `mark`, if there is one."""
    while (fewer := _storing(steps, {*outer, *_read(steps)})) != steps:
        steps = fewer
    scalars = [x for x in _free(steps) if x.kind == "temporary" and x not in outer]
    return with_scratch(scalars, _scoped(steps, mark))


def _read(steps: list[Step]) -> Iterator[Buffer]:
    for step in flattened(steps):
        match step:
            case Conditional(Buffer() as flag) | Repeat(_, Buffer() as flag):
                yield flag
            case Launch() | Read():
                yield from (x.buffer for x in step.reads())


def _free(steps: list[Step]) -> tuple[Buffer, ...]:
    """The buffers that they use, and do not allocate."""
    inner = list(flattened(steps))
    own = {x.buffer for x in inner if isinstance(x, Allocate)}
    used = [*_read(steps), *(y for x in inner if isinstance(x, Launch) for y in x.buffers())]
    return tuple(x for x in dict.fromkeys(used) if x not in own)


def _storing(steps: list[Step], needed: set[Buffer]) -> list[Step]:
    new: list[Step] = []
    for step in steps:
        if not isinstance(step, Launch):
            new.append(step.with_blocks(lambda block: _storing(block, needed)))
        elif stores := tuple(x for x in step.kernel.stores if x.buffer in needed):
            new.append(Launch(replace(step.kernel, stores=stores)))
    return new


def _scoped(steps: list[Step], mark: Step | None) -> list[Step]:
    """An allocation or a check holds to the end of its block. A sure branch is just a block."""
    rest: list[Step] = []
    for step in reversed(steps):
        match step := step.with_blocks(lambda block: _scoped(block, mark)):
            case Allocate(buffer):
                rest = with_scratch([buffer], rest)
            case Check(condition) if mark:
                rest = [Branch(condition, rest, [mark], may_overflow=True)]
            case Branch(1, then):
                rest[:0] = then
            case Repeat():
                order = InOrder("it is within a band") if step.is_threaded else step.order
                rest.insert(0, replace(step, shared=_free([step]), order=order))
            case Conditional():
                rest.insert(0, replace(step, shared=_free([step])))
            case _:
                rest.insert(0, step)
    return rest
