"""The form that a variable takes where two paths meet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....ir import dtypes
from ....ir.dtypes import BOOL, I64, U64, DType
from ....ir.expr import Expr, Size
from ....ir.shapes import Shape
from ....ir.types import UNSIZED, TensorType
from ...core import operands
from ...core.array import Either
from ...core.number import Number
from ..tracer import Trace, Traced
from . import births
from .forms import (
    HOLDS,
    NUMBER_DTYPES,
    UNUSED,
    Columns,
    Conflict,
    Form,
    Group,
    Items,
    Listed,
    Maybe,
    Partial,
    Same,
    State,
    Strong,
    Weak,
    opened,
)
from .session import Retrace, active, trace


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
                kind = max(x.kind, y.kind, key=list(NUMBER_DTYPES).index)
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
        return _common(NUMBER_DTYPES[weak.kind], dtype)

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
    kind = max((x.kind for x in numbers), key=list(NUMBER_DTYPES).index)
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
