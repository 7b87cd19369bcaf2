"""The forms of a variable that differs by path, and how each crosses a region's edge as tensors."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....ir.dtypes import BOOL, C128, F64, I64, DType
from ....ir.expr import Size
from ....ir.shapes import Shape
from ....ir.types import UNSIZED, TensorType
from ...core.array import Array, Either
from ...core.number import Number, SymbolicList
from ..tracer import Traced

NUMBER_DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}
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
        return form.type if isinstance(form, Strong) else TensorType(NUMBER_DTYPES[form.kind])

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
    return Weak(type(x), x) if type(x) in NUMBER_DTYPES else form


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
    is_value = type(a) in (*NUMBER_DTYPES, str) or isinstance(a, np.generic | np.dtype)
    return is_value and repr(a) == repr(b) and (a == b or a != a)
