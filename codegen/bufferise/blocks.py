"""Bufferises one block: a function's, a loop's body, or one side of a branch.

The IR is pure, so a write gives a new value. If nothing needs the old one afterwards, the write is
made in its buffer, and so are the steps of a loop and the sides of a branch that carry it. Each of
those is a barrier: what is needed after it is stored before it, and the ops between barriers fuse.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from ...ir.definition import Trait
from ...ir.graph import Operation, Region, Value
from ..fusion.fusion import Outputs
from ..kernel_ir.nodes import Buffer, Placement
from ..kernel_ir.plan import (
    Conditional,
    Length,
    Repeat,
    Resize,
    Step,
)
from ..loops.forms import OnHost, form_of
from ..op_rules.checks import new_checks
from ..op_rules.kinds import Assembled, Constant, Inline
from ..op_rules.table import rule_of
from .chains import chain, origin
from .growing import exchanges, new_storage, view_for
from .ordering import order_of
from .rotating import rotate
from .segments import Segments

_OUTLIVES = "it is needed in or after a loop, a branch or a write in place"
_CHOSEN = "a branch chooses it"


def lower_block(
    operations: list[Operation], segments: Segments, outputs: Outputs, owned: set[Buffer]
) -> list[Step]:
    """It may write over the `owned` buffers. Any other place in `outputs` holds nothing yet."""
    return list(_Block(operations, segments, outputs, owned).steps())


class _Block:
    def __init__(
        self, operations: list[Operation], segments: Segments, outputs: Outputs, owned: set[Buffer]
    ) -> None:
        self.operations, self.segments, self.outputs = operations, segments, outputs
        self.stored, self.owned = segments.stored, set(owned)
        self.last_use = {x: n for n, op in enumerate(operations) for x in op.inputs()}
        self.last_use |= {x: len(operations) for x, _ in outputs}
        #: For the values that lead to an output, its buffer. The first to be stored takes it.
        self.destinations = {
            x: place.buffer
            for output, place in reversed(outputs)
            if place == Placement.whole(place.buffer) and place.buffer not in owned
            if place.buffer.kind != "argument" and not place.buffer.is_unsized
            for x in self._dying(chain(output, operations))
            if x.type.shape == output.type.shape
        }
        #: The values so far that may be needed and are not stored, and the effects still to come.
        self.unstored = [x for x in self.last_use if x in segments.makers and x not in self.stored]
        self.effects: list[Operation] = []
        self.position = 0

    def _dying(self, links: Iterable[tuple[Value, int]]) -> Iterator[Value]:
        """As far back as each value is last used in making the next."""
        for x, user in links:
            if self.last_use[x] != user:
                return
            yield x

    def steps(self) -> Iterator[Step]:
        for position, op in enumerate(self.operations):
            self.position = position
            self.segments.meet(op)
            if op.has(Trait.BRANCHES):
                yield from self._branch(op)
            elif op.has(Trait.LOOP) and isinstance(form := form_of(op), OnHost):
                yield from self._loop(op, form.reason)
            elif op.has(Trait.UPDATES) and self._can_overwrite(op.operands[0]):
                yield from self._update(op)
            elif op.has(Trait.RESIZES):
                yield from self._resize(op)
            else:
                self.unstored += op.results
                if not op.results or op.has(Trait.READS_DATA):
                    self.effects.append(op)
        moved = (to.buffer for x, to in self.outputs if not self.segments.lies_in(x, to))
        self.segments.replaced.extend(moved)
        sized = [(x, to) for x, to in self.outputs if not x.type.is_unsized]
        yield from self.segments.overwrite(sized, self.effects)
        yield from exchanges(
            {to.buffer: self.stored[x] for x, to in self.outputs if x.type.is_unsized}
        )

    # Barriers

    def _update(self, op: Operation) -> Iterator[Step]:
        base, *others = op.operands
        buffer, rule = self.stored[base], rule_of(op)
        if isinstance(rule, Assembled):
            pieces = rule.pieces(op, Placement.whole(buffer))
            yield from self._flush({buffer}, first=self._scalars_from(buffer, others), later=others)
            yield from new_checks(op, self.segments.checked)
            yield from self.segments.overwrite(pieces)
        else:  # A scatter's places depend on data, so it must read none of them.
            sources = self.segments.sources
            staged = {x: self._new(x) for x in others if buffer in sources([x]).values()}
            later = [x for x in others if x not in staged]
            yield from self._flush({buffer}, later=later, copies=_whole(staged.items()))
            yield from self.segments.inner(staged).compute(_whole([(op.result, buffer)]))
        self.stored[op.result] = buffer

    def _scalars_from(self, buffer: Buffer, values: Sequence[Value]) -> list[Value]:
        """Those behind `values` that read `buffer`, as the pivot does in `a[i] /= a[i, i]`."""
        used = [
            *values,
            *(x for op in self.segments.cone(values) if _has_axes(op) for x in op.operands),
        ]
        scalars = (x for x in used if not x.type.shape)
        return [x for x in scalars if buffer in self.segments.sources([x]).values()]

    def _resize(self, op: Operation) -> Iterator[Step]:
        x, *tails = op.operands
        if x.type.is_unsized:
            measured = self.stored[op.result] = view_for(op.result, self.stored[x])
            self.owned.add(measured)
            yield Length(op["symbol"], measured.memory)
            return
        view = self.stored[x] if self._can_resize(x) else None
        yield from self._flush([view] if view else (), held=tails, later=() if view else [x])
        if not view:
            view = view_for(x, new_storage(x, self.segments))
            yield Resize(view, 0)
            yield from self.segments.compute(_whole([(x, view)]))
        result = view_for(op.result, view.memory) if tails else view.memory
        self.stored[op.result] = result
        self.owned |= {result, view.memory}
        for tail in tails:
            yield from new_checks(op, self.segments.checked)
            yield Resize(result, op["keep"])
            yield from self.segments.compute([(tail, Placement(result, op["keep"], (1,)))])

    def _can_resize(self, x: Value) -> bool:
        return self._can_overwrite(x) and self.stored[x].storage in self.owned

    def _loop(self, op: Operation, reason: str) -> Iterator[Step]:
        """Each state lives in one buffer, its home, and so does each stack."""
        body, states = op["body"], len(op.operands)
        captures, homes, copies = body.captures(), list[Buffer](), []
        for first, x in zip(op.operands, op.results, strict=False):
            if (
                self._can_overwrite(first)
                and first not in captures
                and self.stored[first] not in homes
            ):
                homes.append(self.stored[first])
            else:
                homes.append(self._home(x, reason))
                copies.append((first, homes[-1]))
        homes += (self._home(x, reason) for x in op.results[states:])
        yield from self._flush({*homes}, held=captures, copies=_whole(copies))
        yield from new_checks(op, self.segments.checked)

        def spare(x: Value) -> Buffer:
            return replace(self.segments.temporary(x, reason), name="next")

        targets, rotations = rotate(body, homes, spare)
        outputs = _whole(zip(body.results, targets, strict=False))
        rotated = [x for rotation in rotations for move in rotation.moves for x in move]
        stacks = zip(
            body.results[states:], homes[states:], op.attributes.get("axes", ()), strict=True
        )
        outputs += [(y, _at_step(op, stack, axis)) for y, stack, axis in stacks]
        inner = self.segments.inner(dict(zip(body.arguments, homes, strict=False)))
        replaced, before = self.segments.replaced, len(self.segments.replaced)
        replaced.extend(rotated)
        steps = lower_block(body.operations, inner, outputs, {*homes[:states]})
        shared = self._shared([*homes, *rotated], steps)
        control = homes[0] if op.has(Trait.MASKED) else op["counter"]
        order = order_of(op, homes, replaced[before:], steps)
        yield Repeat(
            steps, control, shared, (*rotations,), order, op.location, op.has(Trait.REORDERS)
        )
        self.stored |= zip(op.results, homes, strict=True)

    def _branch(self, op: Operation) -> Iterator[Step]:
        (condition,), regions = op.operands, [*op.regions.values()]
        homes, reused = list[Buffer](), set[Buffer]()
        for n, x in enumerate(op.results):
            origins = (origin(region.results[n], region.operations) for region in regions)
            free = (self.stored[y] for y in origins if self._can_become(y, x))
            if home := next((buffer for buffer in free if buffer not in reused), None):
                reused.add(home)
                reused.add(home := home.memory if x.type.is_unsized else home)
            homes.append(home or self._home(x, _CHOSEN))
        captures = [x for region in regions for x in region.captures()]
        yield from self._flush(reused, first=[condition], kept=captures)

        def side(region: Region) -> list[Step]:
            outputs = _whole(zip(region.results, homes, strict=True))
            return lower_block(region.operations, self.segments.inner({}), outputs, reused)

        then, otherwise = map(side, regions)
        yield Conditional(
            self.stored[condition], then, otherwise, self._shared(homes, then + otherwise)
        )
        self.stored |= zip(op.results, homes, strict=True)

    def _can_become(self, old: Value, new: Value) -> bool:
        if new.type.is_unsized:
            return self._can_resize(old)
        return self._can_overwrite(old) and old.type == new.type

    def _shared(self, own: list[Buffer], steps: list[Step]) -> tuple[Buffer, ...]:
        outer = set(self.stored.values())
        used = (x for step in steps for x in step.buffers() if x in outer)
        return tuple(dict.fromkeys([*own, *used]))

    # What is stored before a barrier

    def _flush(
        self,
        overwritten: Collection[Buffer],
        first: Sequence[Value] = (),
        held: Sequence[Value] = (),
        kept: Sequence[Value] = (),
        later: Sequence[Value] = (),
        copies: Outputs | None = None,
    ) -> list[Step]:
        """Run the effects so far, store `first` and `copies`, and preserve all that is live.

        The barrier needs `held` while it writes, and `kept` until it does. It computes `later`
        itself. A view is taken again where it is used, unless its memory is `overwritten` by then.
        """
        live = [x for x in self.unstored if self.last_use.get(x, -1) > self.position]
        wanted = dict.fromkeys(first)
        for x in *live, *held:
            bases = self._bases(x)
            is_lost = any(self.stored.get(base) in overwritten for base in bases)
            wanted |= dict.fromkeys([x] if is_lost else bases)
        wanted |= dict.fromkeys(base for x in kept for base in self._bases(x))
        copies = copies or []
        if later:  # No value is computed twice, so it has the same bits wherever it is used.
            now = {*self.segments.cone([*wanted, *(x for x, _ in copies)], self.effects)}
            rest = (op for op in self.segments.cone(later) if op not in now)
            used = [*later, *(x for op in rest for x in op.inputs())]
            shared = (x for x in used if self.segments.makers.get(x) in now)
            wanted |= dict.fromkeys(base for x in shared for base in self._bases(x))
        homes = {x: self._home(x, _OUTLIVES) for x in wanted if x not in self.stored}
        steps = self.segments.compute([*_whole(homes.items()), *copies], self.effects)
        self.stored |= homes
        self.unstored, self.effects = [x for x in live if x not in self.stored], []
        return steps

    def _bases(self, x: Value) -> list[Value]:
        """What must be in memory for `x` to be free: itself, unless it is a view or a constant.

        An element is no view. It is loaded once, and then lives in a register.
        """
        if x in self.stored:
            return [x]
        match rule_of(op := self.segments.makers[x]):
            case Constant():
                return []
            case Inline(is_free=True) if x.type.shape or not op.operands:
                return [base for y in op.operands for base in self._bases(y)]
        return [x]

    def _can_overwrite(self, x: Value) -> bool:
        """Whether it lies in a buffer of ours, and nothing needs it after this op."""
        is_ours = self.stored.get(x) in self.owned
        return is_ours and bool(x.type.shape) and self.last_use[x] == self.position

    def _home(self, x: Value, reason: str) -> Buffer:
        buffer = self.destinations.get(x)
        if not buffer or buffer in self.owned:
            buffer = self.segments.temporary(x, reason)
        buffer.origin, buffer.reason = buffer.origin or x.producer, buffer.reason or reason
        self.owned.add(buffer)
        return buffer

    def _new(self, x: Value) -> Buffer:
        return self.segments.temporary(x, "it is computed from the memory that a scatter writes")


def _whole(pairs: Iterable[tuple[Value, Buffer]]) -> Outputs:
    return [(x, Placement.whole(buffer)) for x, buffer in pairs]


def _has_axes(op: Operation) -> bool:
    return any(x.type.shape for x in op.results)


def _at_step(loop: Operation, stack: Buffer, axis: int) -> Placement:
    strides = list(stack.strides)
    return Placement(stack, loop["counter"] * strides.pop(axis), tuple(strides))
