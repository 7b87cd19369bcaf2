"""What a variable is where paths meet, and how it crosses a region's edge as tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....ir import dtypes
from ....ir.dtypes import BOOL, C128, F64, I64, U64, DType
from ....ir.expr import Expr, Size, symbols_of
from ....ir.shapes import Shape
from ....ir.types import TensorType
from ...core import operands
from ...core.array import Array
from ...core.number import Number
from ..tracer import Trace, Traced
from .session import active

_DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}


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
    """A tensor, or one of NumPy's scalars."""

    type: TensorType
    is_scalar: bool


@dataclass
class Group:
    kind: type
    items: list[Form]


@dataclass
class Maybe:
    form: Form


Form: TypeAlias = Same | Weak | Strong | Group | Maybe | Conflict


class Leaf(NamedTuple):
    form: Weak | Strong
    value: Any

    @property
    def type(self) -> TensorType:
        form = self.form
        return form.type if isinstance(form, Strong) else TensorType(_DTYPES[form.kind])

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
            case Same(p), Same(q) if type(p) is type(q):
                return Conflict(
                    f"{self.name} is not the same {type(p).__name__} on every path, and only "
                    "numbers, tensors and tuples of those may differ"
                )
            case x, y:
                return self._conflict(x, y, "a variable has one dtype and rank at each point")
        raise AssertionError

    def _tensors(self, x: Strong, y: Strong) -> Form:
        if not self._is_in_scope(x) or not all(map(self.fits, x.type.shape, y.type.shape)):
            return self._conflict(x, y, "an array whose sizes change is not supported")
        self._note_change(x.type.dtype != y.type.dtype or x.is_scalar != y.is_scalar)
        dtype = _common(x.type.dtype, y.type.dtype)
        return self._strong(dtype, x.type.shape, x.is_scalar and y.is_scalar, x, y)

    def _strong(self, dtype: DType | None, shape: Shape, is_scalar: bool, *met: Form) -> Form:
        if dtype is None:
            return self._conflict(met[0], met[1], "no integer holds both; convert one of them")
        return Strong(TensorType(dtype, shape), is_scalar)

    def _dtype_for(self, weak: Weak, dtype: DType) -> DType | None:
        """A number takes `dtype` if it would be converted to it anyway, or is a literal of it."""
        number = weak.first if weak.state is None else weak.state
        if operands.promoted([dtype, BOOL if weak.kind is bool else weak.kind]) == dtype:
            if isinstance(number, State) and number.uses == {dtype}:
                if weak.state is not None or number.accumulates:
                    return dtype
                if dtype.kind not in "iu" and not active.get().exact:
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
        if changes and active.get().exact:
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
            case Strong() if not self._is_in_scope(form):
                return Conflict(
                    f"the sizes of {self.name} are decided inside a loop or a branch, and an "
                    "array whose sizes change is not supported outside it"
                )
        return form

    def _is_visible(self, x: Any) -> bool:
        if isinstance(x, Number):
            return self._is_visible(x.value)
        if isinstance(x, Expr):
            return self.trace.builder.is_in_scope(x.symbols)
        if isinstance(x, Traced):
            return self.trace.alias(x).made < self.start
        parts = (x.is_bound, x.value) if isinstance(x, Partial) else x
        return not isinstance(parts, tuple) or all(map(self._is_visible, parts))

    def _is_in_scope(self, form: Strong) -> bool:
        return self.trace.builder.is_in_scope(symbols_of(*form.type.shape))

    def _conflict(self, x: Form, y: Form, why: str) -> Conflict:
        first, second = (
            ("before a step", "after it") if self.in_loop else ("on one path", "on another")
        )
        return Conflict(f"{self.name} is {_shown(x)} {first} and {_shown(y)} {second}, and {why}")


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
            return Strong(TensorType(x.dtype, x._shape), x._is_scalar)
        case np.ndarray() | np.generic() if x.dtype.kind in "biufc":
            return Strong(TensorType(x.dtype, x.shape), isinstance(x, np.generic))
        case tuple():
            return Group(type(x), list(map(Same, x)))
    return Weak(type(x), x) if type(x) in _DTYPES else form


def loosened(x: Any) -> Form:
    """The first guess at a state. A number will change, but an array may only be written to."""
    match form := opened(Same(x)):
        case Group(kind, _):
            return Group(kind, list(map(loosened, x)))
        case Weak() | Strong(is_scalar=True):
            return form
    return Same(x)


def leaves(form: Form, value: Any) -> Iterator[Leaf]:
    match form:
        case Weak() | Strong():
            yield Leaf(form, value)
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
        case Same(value) if value is not None:
            return f"a {type(value).__name__}"
    return "None"
