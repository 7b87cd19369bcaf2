"""What a variable is where paths meet, and how it crosses a region's edge as tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....ir import dtypes
from ....ir.dtypes import BOOL, C128, F64, I64, U64, DType
from ....ir.expr import Expr, Size
from ....ir.shapes import Shape
from ....ir.types import UNSIZED, TensorType
from ...core import operands
from ...core.array import Array, Either
from ...core.number import Number, SymbolicList
from ..tracer import Trace, Traced
from . import births
from .session import Retrace, active, trace

_DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}
HOLDS = "a list that changes at run time holds numbers, tuples of numbers, or arrays"


class Absent(Enum):
    #: Nothing reads the variable on this path.
    UNUSED = 0
    UNBOUND = 1


UNUSED, UNBOUND = Absent


@dataclass(eq=False)
class Partial:
    """The value of a variable that only some paths have bound."""

    is_bound: Any
    value: Any


@dataclass(frozen=True)
class Conflict:
    """The form and the value of a variable that paths disagree on. Reading it is an error."""

    why: str


@dataclass(eq=False)
class Same:
    """One object on every path, which needs no result."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and _same(self.value, other.value)


@dataclass
class Weak:
    """A Python number."""

    kind: type
    #: The number that it is, or that a loop starts with, if that may choose a dtype.
    first: Any = field(default=None, compare=False)
    #: What stands for it in the step of a loop that was last traced.
    state: State | None = field(default=None, compare=False)


@dataclass
class Strong:
    """A tensor, or one of NumPy's scalars. A size that differs from path to path is `UNSIZED`."""

    type: TensorType
    is_scalar: bool
    either: Either | None = field(default=None, compare=False)

    @property
    def measured_axes(self) -> list[int]:
        """Such a tensor crosses an edge flattened, after its sizes along these."""
        shape = self.type.shape
        return [n for n, size in enumerate(shape) if size is UNSIZED and len(shape) > 1]


@dataclass
class Group:
    kind: type
    items: list[Form]


@dataclass
class Maybe:
    form: Form


class Items(NamedTuple):
    """The type of a list's items."""

    #: Of numbers, or of tuples of those. An array is the tuple of its place and its sizes.
    form: Form
    #: That of `np.array` of the list, for which a Python number has 64 bits.
    dtype: DType
    #: If they are arrays: the sizes that are known, and `UNSIZED` for the others.
    shape: Shape = ()

    @property
    def columns(self) -> list[Leaf]:
        return list(leaves(self.form, UNUSED))

    @property
    def dtypes(self) -> list[DType]:
        """Of the list's vectors."""
        return [x.type.dtype for x in self.columns] + [self.dtype] * bool(self.shape)


@dataclass
class Listed:
    kind: type[Columns]
    #: None if it never has any.
    items: Items | None
    #: The keys in `Lessons.items` of the lists that it may be.
    sites: frozenset[Hashable]


class Columns(SymbolicList):
    """A list as it is traced: one vector for each number in an item.

    A list of arrays has one more, the arena, with the elements of all that it has ever held.
    """

    def __init__(self, form: Listed, vectors: list[Traced]) -> None:
        self._form, self._vectors = form, vectors
        self._arena = vectors[-1] if form.items and form.items.shape else None
        self._columns = vectors if self._arena is None else vectors[:-1]


Form: TypeAlias = Same | Weak | Strong | Group | Listed | Maybe | Conflict


class Leaf(NamedTuple):
    form: Weak | Strong
    value: Any

    @property
    def type(self) -> TensorType:
        form = self.form
        return form.type if isinstance(form, Strong) else TensorType(_DTYPES[form.kind])

    @property
    def carried(self) -> TensorType:
        """Its type at the edge of a region."""
        dtype, shape, _ = self.type
        return TensorType(dtype, (UNSIZED,) if UNSIZED in shape else shape)

    @property
    def is_array(self) -> bool:
        return isinstance(self.form, Strong) and not self.form.is_scalar


class State(Number):
    """A Python number at the start of a step. It notes the dtypes that it is converted to."""

    __slots__ = ("_converting", "accumulates", "first", "is_guessed", "uses")

    def __init__(self, number: Number, first: Any, accumulates: bool) -> None:
        super().__init__(number._backend, number.kind, number.value)
        self.first, self.accumulates = first, accumulates
        self.uses: set[DType] = set()
        #: Whether a join has taken it to be `first`, which is right only if it stops being weak.
        self.is_guessed = self._converting = False

    def to(self, dtype: DType) -> Array:
        self.uses.add(dtype)
        self._converting = True
        try:
            return super().to(dtype)
        finally:
            self._converting = False

    def as_size(self) -> Size:
        if not self._converting:
            self.uses.add(I64)
        return super().as_size()


@dataclass
class Meeting:
    """Of the paths through regions that began at `start`."""

    trace: Trace
    start: int
    name: str
    #: Whether the second path's size may take the name of the first's.
    fits: Callable[[Size, Size], bool] = lambda m, n: m == n
    #: Whether the first path enters a loop, and the second ends its step.
    in_loop: bool = False
    #: Whether a change of type is an error, as unrolling would avoid it.
    is_exact: bool = field(default_factory=lambda: active.get().exact)

    def meet(self, a: Form, b: Form) -> Form:
        if a == b:
            return a
        if Same(UNUSED) in (a, b):
            return self._outside(b if a == Same(UNUSED) else a)
        match opened(a), opened(b):
            case (Conflict() as conflict, _) | (_, Conflict() as conflict):
                return conflict
            case (Maybe(), _) | (_, Maybe()):
                return _maybe(self.meet(_if_bound(a), _if_bound(b)))
            case Group() as x, Group() as y if (x.kind, len(x.items)) == (y.kind, len(y.items)):
                return _group(x.kind, list(map(self.meet, x.items, y.items)))
            case Weak() as x, Weak() as y:
                kind = max(x.kind, y.kind, key=list(_DTYPES).index)
                self._note_change(x.kind is not y.kind)
                return Weak(kind, x.first if self.in_loop else None)
            case (Weak() as x, Strong() as y) | (Strong() as y, Weak() as x) if not y.type.rank:
                return self._strong(self._dtype_for(x, y.type.dtype), (), y.is_scalar, x, y)
            case Strong() as x, Strong() as y if x.type.rank == y.type.rank:
                return self._tensors(x, y)
            case Listed() as x, Listed() as y:
                return self._lists(x, y)
            case (Same(list()) | Listed(), Same(list()) | Listed()) as pair:
                births.promote(*(x.value for x in pair if isinstance(x, Same)))
                return Conflict(f"{self.name} is not the same list on every path, and {HOLDS}")
            case Same(p), Same(q) if type(p) is type(q):
                return Conflict(
                    f"{self.name} is not the same {type(p).__name__} on every path, and only "
                    "numbers, tensors, tuples and lists may differ"
                )
            case x, y:
                return self._conflict(x, y, "a variable has one dtype and rank at each point")
        raise AssertionError

    def _tensors(self, x: Strong, y: Strong) -> Form:
        pairs = zip(self._visible(x.type.shape), y.type.shape, strict=True)
        shape = tuple(m if m is UNSIZED or self._fits(m, n) else UNSIZED for m, n in pairs)
        is_tried = self.in_loop and active.get().attempts
        if is_tried and shape != x.type.shape and self._visible(y.type.shape) == y.type.shape:
            return self._conflict(x, y, "unrolling keeps its sizes known")
        self._note_change(x != Strong(y.type._replace(shape=shape), y.is_scalar))
        dtype = _common(x.type.dtype, y.type.dtype)
        return self._strong(dtype, shape, x.is_scalar and y.is_scalar, x, y)

    def _fits(self, m: Size, n: Size) -> bool:
        return n is not UNSIZED and self.fits(m, n)

    def _lists(self, x: Listed, y: Listed) -> Form:
        """Lists that meet have one type of item, from their making on."""
        sites, items = x.sites | y.sites, common_items(x.items, y.items)
        if isinstance(items, Conflict):
            return items
        if not items == x.items == y.items:
            active.get().lessons.items.update(dict.fromkeys(sites, items))
            raise Retrace
        return Listed(x.kind, items, sites)

    def _strong(self, dtype: DType | None, shape: Shape, is_scalar: bool, *met: Form) -> Form:
        if dtype is None:
            return self._conflict(met[0], met[1], "no integer holds both; convert one of them")
        either = _either(*met) if is_scalar and not self.in_loop else None
        return Strong(
            TensorType(dtype, shape),
            is_scalar,
            either if either and either.dtype != dtype else None,
        )

    def _dtype_for(self, weak: Weak, dtype: DType) -> DType | None:
        """A number takes `dtype` if it would be converted to it anyway, or is a literal of it."""
        number = weak.first if weak.state is None else weak.state
        if operands.promoted([dtype, BOOL if weak.kind is bool else weak.kind]) == dtype:
            if isinstance(number, State) and number.uses == {dtype}:
                if weak.state is not None or number.accumulates:
                    return dtype
                if dtype.kind not in "iu" and not self.is_exact:
                    return dtype
            self._note_change(True)
            states = []
            while isinstance(number, State):
                states.append(number)
                number = number.first
            if holds(dtype, number, integers=False):
                for state in states:
                    state.is_guessed = True
                return dtype
        self._note_change(True)
        return _common(_DTYPES[weak.kind], dtype)

    def _note_change(self, changes: bool) -> None:
        if changes and self.is_exact:
            raise TypeError(f"{self.name} changes its type")

    def _outside(self, form: Form) -> Form:
        """The form of a value that only one path has."""
        if isinstance(form, Same) and self._is_visible(form.value):
            return form
        match form := opened(form):
            case Group(kind, items):
                return _group(kind, list(map(self._outside, items)))
            case Maybe(inner):
                return _maybe(self._outside(inner))
            case Strong(type_, is_scalar, either):
                visible = type_._replace(shape=self._visible(type_.shape))
                return Strong(visible, is_scalar, None if self.in_loop else either)
            case Same(list() as items):
                births.promote(items)
        return form

    def _is_visible(self, x: Any) -> bool:
        if isinstance(x, Number):
            return self._is_visible(x.value)
        if isinstance(x, Expr):
            return self.trace.builder.is_in_scope(x.symbols)
        if isinstance(x, Traced):
            return self.trace.alias(x).made < self.start
        if isinstance(x, Columns):
            return self._is_visible(x._vectors)
        parts = (x.is_bound, x.value) if isinstance(x, Partial) else x
        return not isinstance(parts, tuple | list) or all(map(self._is_visible, parts))

    def _visible(self, shape: Shape) -> Shape:
        """Without the sizes that are decided inside the regions."""
        return tuple(n if self._is_visible(n) else UNSIZED for n in shape)

    def _conflict(self, x: Form, y: Form, why: str) -> Conflict:
        first, second = (
            ("before a step", "after it") if self.in_loop else ("on one path", "on another")
        )
        return Conflict(f"{self.name} is {_shown(x)} {first} and {_shown(y)} {second}, and {why}")


def common_items(a: Items | None, b: Items | None) -> Items | Conflict | None:
    if a is None or b is None:
        return a or b
    form = Meeting(trace(), 0, "", is_exact=False).meet(a.form, b.form)
    if isinstance(form, Conflict) or len(a.shape) != len(b.shape):
        first, second = (
            _shown(Strong(TensorType(x.dtype, x.shape), False) if x.shape else x.form)
            for x in (a, b)
        )
        return Conflict(f"a list that changes at run time cannot hold both {first} and {second}")
    shape = tuple(m if m == n else UNSIZED for m, n in zip(a.shape, b.shape, strict=True))
    return Items(form, operands.promoted([a.dtype, b.dtype]), shape)


def _either(*met: Form) -> Either | None:
    """If the paths have scalars of one dtype, and Python numbers that it could take in."""
    strong = [x for x in met if isinstance(x, Strong)]
    dtype, *others = {x.either.dtype if x.either else x.type.dtype for x in strong}
    numbers = [x.either for x in strong if x.either]
    for x in met:
        if isinstance(x, Weak):
            is_literal = type(x.first) is int
            lo, hi = dtypes.integer_range(dtype if dtype.kind in "iu" else I64)
            if dtype.kind in "biu" and not (is_literal and lo <= x.first <= hi):
                return None
            numbers.append(Either(x.kind, dtype, is_literal and not x.first))
    if others or not numbers or any(operands.promoted([dtype, x.kind]) != dtype for x in numbers):
        return None
    kind = max((x.kind for x in numbers), key=list(_DTYPES).index)
    return Either(kind, dtype, all(x.is_zero for x in numbers))


def holds(dtype: DType, literal: Any, integers: bool) -> bool:
    """Whether `literal` can take `dtype` unharmed. Only with `integers` may one become a float."""
    if dtype == U64:
        return type(literal) is int and 0 <= literal < 2**64
    if dtype.kind in "biu" or type(literal) not in (float, complex, int)[: 2 + integers]:
        return False
    if type(literal) is complex and dtype.kind != "c":
        return False
    with np.errstate(all="ignore"):
        return literal != literal or bool(np.array(literal, dtype).item() == literal)


def opened(form: Form) -> Form:
    """The form that any value like that of a `Same` has."""
    if not isinstance(form, Same):
        return form
    match x := form.value:
        case Conflict():
            return x
        case Absent() if x is UNBOUND:
            return Maybe(Same(UNUSED))
        case Partial():
            return Maybe(Same(x.value))
        case Number():
            return Weak(x.kind, x)
        case Array():
            return Strong(TensorType(x.dtype, x._shape), x._is_scalar, x._either)
        case np.ndarray() | np.generic() if x.dtype.kind in "biufc":
            return Strong(TensorType(x.dtype, x.shape), isinstance(x, np.generic))
        case tuple():
            return Group(type(x), list(map(Same, x)))
        case Columns():
            return x._form
    return Weak(type(x), x) if type(x) in _DTYPES else form


def loosened(x: Any) -> Form:
    """The first guess at a state. A number will change, but an array may only be written to."""
    match form := opened(Same(x)):
        case Group(kind, _):
            return Group(kind, list(map(loosened, x)))
        case Weak():
            return form
        case Strong(is_scalar=True):
            return replace(form, either=None)
    return Same(x)


def looseness(form: Form) -> float:
    """How many of its sizes are left to run time."""
    if isinstance(form, Conflict):
        return math.inf
    return sum(leaf.type.shape.count(UNSIZED) for leaf in leaves(form, UNUSED))


def leaves(form: Form, value: Any) -> Iterator[Leaf]:
    match form:
        case Weak():
            yield Leaf(form, value)
        case Strong():
            for axis in form.measured_axes:
                yield Leaf(Weak(int), value if value is UNUSED else value.shape[axis])
            yield Leaf(form, value)
        case Listed(_, Items() as kept):
            for n, dtype in enumerate(kept.dtypes):
                vector = Strong(TensorType(dtype, (UNSIZED,)), is_scalar=False)
                yield Leaf(vector, value if value is UNUSED else value._vectors[n])
        case Group(_, items):
            for n, item in enumerate(items):
                yield from leaves(item, value if value is UNUSED else value[n])
        case Maybe(inner):
            if not isinstance(value, Partial):
                value = (
                    Partial(False, UNUSED) if isinstance(value, Absent) else Partial(True, value)
                )
            yield Leaf(Weak(bool), value.is_bound)
            yield from leaves(inner, value.value)


def rebuilt(form: Form, values: Iterator[Any]) -> Any:
    """From a value for each of its leaves."""
    match form:
        case Same(value):
            return value
        case Group(kind, items):
            return getattr(kind, "_make", kind)([rebuilt(item, values) for item in items])
        case Maybe(inner):
            return Partial(next(values), rebuilt(inner, values))
        case Conflict():
            return form
        case Listed(kind, items):
            return kind(form, [next(values) for _ in (items.dtypes if items else ())])
        case Strong():
            return next(islice(values, len(form.measured_axes), None))
    return next(values)


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Number):
        return a.kind is b.kind and a.value is b.value
    if isinstance(a, Traced):
        return a._alias is b._alias and a._is_scalar == b._is_scalar
    is_value = type(a) in (*_DTYPES, str) or isinstance(a, np.generic | np.dtype)
    return is_value and repr(a) == repr(b) and (a == b or a != a)


def _common(a: DType, b: DType) -> DType | None:
    dtype = operands.promoted([a, b])
    return None if a.kind in "iu" and b.kind in "iu" and dtype.kind == "f" else dtype


def _if_bound(form: Form) -> Form:
    return inner.form if isinstance(inner := opened(form), Maybe) else form


def _maybe(form: Form) -> Form:
    return form if isinstance(form, Conflict) else Maybe(form)


def _group(kind: type, items: list[Form]) -> Form:
    return next((x for x in items if isinstance(x, Conflict)), Group(kind, items))


def _shown(form: Form) -> str:
    match form:
        case Weak(kind):
            return f"a Python {kind.__name__}"
        case Strong(type_, is_scalar):
            sizes = ", ".join(str(n) if isinstance(n, int) else "?" for n in type_.shape)
            return dtypes.name(type_.dtype) + ("" if is_scalar else f"[{sizes}]")
        case Group(_, items):
            return f"a tuple of {len(items)}"
        case Listed():
            return "a list"
        case Same(value) if value is not None:
            return f"a {type(value).__name__}"
    return "None"
