"""Which traced tensors would share memory under NumPy, so that each sees the others' writes.

The IR has no memory. A write to a view gives its base a new value, and the base's other views are
taken afresh when they are next used.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ...ir.blobs import have_same_bits
from ...ir.expr import Size, Symbol, symbol, symbols_of
from ...ir.graph import Operation, Region, Value
from ...ir.patches import whole
from ...ir.sizes import all_of, substitute
from ..core.backend import clock
from . import layouts, patches
from .doubts import Doubt, Doubts, are_comparable, undecided
from .layouts import Assumption, Layout, Reshape

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .regions import RegionBuilder

CAPTURED = "an op cannot write to an array that it captured, or to a view of one; write to a copy"
_UNDECIDED = (
    "the write{line} may or may not reach an array that is used later, as a branch or a loop "
    "decides which array a name stands for; give that name a .copy(), or write in each branch"
)
_SAY_WHICH = "say which you mean, by a .copy() before it to get a view, or after it to get a copy"


@dataclass(eq=False, repr=False)
class Memory:
    #: Why it is not writable, if it is not.
    refusal: str = ""
    #: For a copy that a reshape made, the first memory that it might be a view of after all.
    origin: Memory | None = None
    is_argument: bool = False
    made: int = field(default_factory=clock.__next__)
    #: When it got its present value, or 0 for its first.
    version: int = 0
    #: When it or such a copy was last written, for each set of assumptions that a target had.
    writes: dict[frozenset[Assumption], int] = field(default_factory=dict)
    #: The tensor that is the whole of it.
    base: Alias = field(init=False)
    #: Whether it was made where paths meet, and stands for one of several others.
    is_choice: bool = False
    #: For a choice that is the whole of whichever it is: the number of that one, or else -1.
    identity: Value | None = None

    @property
    def family(self) -> Memory:
        """What it has in common with all that a reshape may or may not have copied."""
        return self.origin or self


class Captured(NamedTuple):
    """Part of an ndarray, which Python may yet write to, and the copy that the IR has of it."""

    original: NDArray[Any]
    snapshot: NDArray[Any]
    #: Whether the two have the axes of the tensor, which only slices keep.
    aligned: bool = True

    def has_changed(self) -> bool:
        return not have_same_bits(self.original, self.snapshot)

    def viewed(self, op: Operation) -> Captured:
        """Narrowed by a slice, so that going through a big array's rows compares each just once."""
        if not self.aligned or op.name != "slice" or op["step"] != 1 or [*op.sizes()]:
            return self._replace(aligned=False)
        key = (*[slice(None)] * op["axis"], slice(op["start"], op["start"] + op["size"]))
        return Captured(self.original[key], self.snapshot[key])


@dataclass(eq=False, repr=False)
class Alias:
    """One tensor's reference to its memory."""

    value: Value
    #: None if we cannot tell what NumPy's would be.
    layout: Layout | None
    memory: Memory = field(default_factory=Memory)
    #: For a view: what it was taken from, and how.
    parent: Alias | None = None
    op: Operation | None = None
    #: The version of the memory that its value reflects.
    version: int = 0
    read_only: bool = False
    captured: Captured | None = None
    #: Those of the reshapes that lead to it.
    assumptions: frozenset[Assumption] = frozenset()
    made: int = field(default_factory=clock.__next__)

    def __post_init__(self) -> None:
        if not self.parent:
            self.memory.base = self

    @property
    def is_whole(self) -> bool:
        return self.memory.family.base is self

    def view_chain(self) -> Iterator[Alias]:
        """Itself, and each tensor that it is a view of, up to the base."""
        alias: Alias | None = self
        while alias:
            yield alias
            alias = alias.parent

    def may_share_memory_made_before(self, time: int) -> bool:
        first = self.memory.family
        return first.made < time or bool(first.refusal)

    def is_same_view(self, other: Alias) -> bool:
        return self.memory is other.memory and self._view_ops() == other._view_ops()

    def _view_ops(self) -> list[object]:
        return [(x.op.name, x.op.operands[1:], x.op.attributes) for x in self.view_chain() if x.op]


class Scope:
    """A region's writes to memory from outside it, which take effect only as its results."""

    def __init__(self, is_statement: bool = True) -> None:
        self.start = next(clock)
        #: Whether it is part of one of Python's statements, and not the body of a loop function.
        self.is_statement = is_statement
        #: The other value and version of each such base: the outer one while the region is open,
        #: and the inner one while it is not.
        self.swapped: dict[Alias, tuple[Value, int]] = {}
        #: The bases that it writes, in order. It may only have been given the others.
        self.written: dict[Alias, None] = {}

    def value_of(self, base: Alias) -> Value:
        """At the end of the region, once that is closed."""
        return self.swapped[base][0] if base in self.swapped else base.value

    def swap(self) -> None:
        for base, (value, version) in self.swapped.items():
            self.swapped[base] = base.value, base.version
            base.value, base.version, base.memory.version = value, version, version


class Aliases:
    """Those of one trace."""

    def __init__(self, builder: RegionBuilder) -> None:
        self._builder = builder
        #: That of the innermost open region.
        self.scope = Scope()
        self.doubts = Doubts({}, {})
        #: When the body of the innermost open loop function began.
        self._fence = -1
        self._numbers: dict[Memory, int] = {}
        #: For the symbol of each stride: its argument and axis, and its value if C-contiguous.
        self._strides: dict[Symbol, tuple[Value, int]] = {}
        self._as_if: dict[Symbol, Size] = {}

    def argument(self, x: Value) -> Alias:
        names = (f"stride {len(self._strides) + axis}" for axis in range(x.type.rank))
        strides = [symbol(name, -(2**63), 2**63 - 1) for name in names]
        self._strides.update((stride, (x, axis)) for axis, stride in enumerate(strides))
        self._as_if.update(zip(strides, layouts.dense(x.type).strides, strict=True))
        return Alias(x, layouts.of_argument(x.type, strides), Memory(is_argument=True))

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outside, self.scope = (self.scope, self._fence), scope
        self._fence = self._fence if scope.is_statement else scope.start
        scope.swap()
        try:
            yield
        finally:
            scope.swap()
            self.scope, self._fence = outside

    def carry(self, base: Alias, value: Value) -> None:
        """Give `base` the value that a step of a loop starts with."""
        if base.memory.made < self.scope.start:
            self.scope.swapped.setdefault(base, (base.value, base.version))
        base.value = value
        base.version = base.memory.version = next(clock)

    def replace(self, base: Alias, value: Value) -> None:
        """Give `base` the value that it has been written to have."""
        self.carry(base, value)
        if base in self.scope.swapped:
            self.scope.written[base] = None

    def view(self, source: Alias, op: Operation, layout: Layout | None) -> Alias:
        """For the result of `op`, whose first operand is the current value of `source`."""
        view = Alias(op.result, layout, source.memory, source, op, source.memory.version)
        view.read_only, view.assumptions = source.read_only, source.assumptions
        view.captured = source.captured and source.captured.viewed(op)
        return view

    def reshaped(self, source: Alias, op: Operation, packed: bool, must_view: bool) -> Alias:
        """A view where NumPy's reshape gives one, or if `packed` its `ascontiguousarray`."""
        shape, at = source.value.type.shape, op.location
        reshape = Reshape(shape, source.layout, op.result.type, packed, self._as_if)
        assumed = frozenset([] if reshape.is_certain else [reshape.assumption(at)])
        if reshape.is_view:
            result = self.view(source, op, reshape.layout(assumed))
        else:
            if must_view and source.layout:
                self._require(reshape.condition(), "reshape: copy=False, but this needs a copy")
            memory = Memory(origin=source.memory.family)
            result = Alias(op.result, reshape.layout(assumed), memory)
            result.captured = None if source.layout else source.captured
        result.assumptions = source.assumptions | assumed
        return result

    def read(self, alias: Alias) -> Value:
        """Its value now, for an op that uses its elements."""
        if alias.captured and alias.captured.has_changed():
            raise TypeError(
                "this is a view of an ndarray that has been written to since, which an op cannot "
                "follow; take the view after the write, or make the array with pt.zeros or the like"
            )
        return self.current(alias)

    def current(self, alias: Alias) -> Value:
        doubt = self.doubts.spoiled.get(alias.memory.family)
        if doubt and not self.settle(alias.memory.family):
            raise undecided(doubt.why)
        for assumed, time in alias.memory.family.writes.items():
            if time > alias.made:
                self._check(assumed ^ alias.assumptions)
        stale = []
        while alias.version != alias.memory.version:
            assert alias.parent
            stale.append(alias)
            alias = alias.parent
        value = alias.value
        self._builder.check_in_scope([value])
        for view in reversed(stale):
            assert view.op
            value = self._builder.value(
                view.op.name, value, *view.op.operands[1:], **view.op.attributes
            )
            if view.made > self.scope.start:  # Or it would outlive its value.
                view.value, view.version = value, view.memory.version
        return value

    def check_writable(self, alias: Alias) -> None:
        if alias.memory.refusal:
            raise TypeError(alias.memory.refusal)
        if alias.read_only:
            raise ValueError("cannot write to a read-only tensor; write to a copy")
        first = alias.memory.family
        if first.is_argument or first.refusal or first.made < self.scope.start:
            self._check(alias.assumptions)  # Those who hold it will look at it again.

    def write(self, target: Alias, view: Alias, piece: Value) -> None:
        """Give `view`, which is `target` or a view of it, the value `piece`."""
        view_chain, memory = list(view.view_chain()), view.memory
        before = [self.current(alias) for alias in reversed(view_chain)][::-1]
        patch, updated = whole(piece), {}
        for n, alias in enumerate(view_chain):
            # The target gets its own insert, so that a base which is never used again is dropped.
            # An argument is never dropped, and that insert would copy the target.
            if (alias is target and not memory.is_argument) or not alias.op:
                updated[alias] = patch.applied(self._builder, before[n])
            if alias.op:
                patch = patches.through(patch, self._builder, alias.op, before[n], before[n + 1])
        self.replace(view_chain[-1], updated[view_chain[-1]])
        memory.family.writes[target.assumptions] = next(clock)
        if target in updated and target.made > self.scope.start:
            target.value, target.version = updated[target], memory.version
        self._spoil_peers(memory, is_traceable=memory is memory.family)

    def resize(self, base: Alias, value: Value) -> None:
        """Give a list's memory a value of another length."""
        self.replace(base, value)
        self._spoil_peers(base.memory, is_traceable=False)

    def _spoil_peers(self, memory: Memory, is_traceable: bool) -> None:
        peers = self.doubts.peers.get(memory.family, frozenset())
        for other in self.doubts.held_by(peers):
            self.settle(other)
        for peer in sorted(peers, key=lambda x: x.made):
            at = self._builder.locate()
            holders = (memory,) if is_traceable and are_comparable(memory, peer) else None
            why = _UNDECIDED.format(line=f" on line {at.line}" if at else "")
            self.doubts.add(peer, Doubt(why, holders))

    def settle(self, memory: Memory) -> bool:
        """Gives a spoiled memory the value of the holder that it is, if any. False if it cannot."""
        holders, builder = self.doubts.spoiled[memory].holders, self._builder
        if holders is None or memory.made < self._fence:
            return False
        is_in_scope = builder.is_in_scope(x.base.value for x in (memory, *holders))
        if not is_in_scope or any(x in self.doubts.spoiled for x in holders):
            return False
        value = memory.base.value
        for holder in holders:
            is_same, held = self.is_same(memory, holder), self.current(holder.base)
            with builder.region(()) as then:
                then.results = (builder.reshaped(held, value.type.shape),)
            value = builder.value("if", is_same, then=then, otherwise=Region((), results=(value,)))
        del self.doubts.spoiled[memory]
        self.replace(memory.base, value)
        memory.writes[frozenset()] = next(clock)
        return True

    def identity(self, memory: Memory) -> Value:
        if memory.identity:
            return memory.identity
        return self._builder.value(
            "size", value=self._numbers.setdefault(memory, len(self._numbers))
        )

    def is_same(self, a: Memory, b: Memory) -> Value:
        return self._builder.value("map", self.identity(a), self.identity(b), fn="equal")

    def _check(self, assumptions: frozenset[Assumption]) -> None:
        for assumption in sorted(assumptions, key=lambda x: x.made):
            line = f" on line {assumption.at.line}" if assumption.at else ""
            text = f"the result depends on whether the reshape{line} gives a view or a copy"
            conditions = [x.condition for x in assumption.with_premises()]
            if None in conditions:
                raise TypeError(f"{text}, which an op cannot tell here; {_SAY_WHICH}")
            self._require(
                all_of(*(condition() for condition in conditions if condition)),
                f"{text}, which these arguments' sizes or memory order may change; {_SAY_WHICH}",
            )

    def _require(self, condition: Size, text: str) -> None:
        named: dict[Symbol, Size] = {}
        used = symbols_of(condition)
        for stride, (x, axis) in self._strides.items():
            if stride in used:
                named[stride] = self._builder.new_symbol("stride", x.type)
                self._builder.create("stride", x, axis=axis, symbol=named[stride])
        self._builder.require(substitute(condition, named), ValueError, text)
