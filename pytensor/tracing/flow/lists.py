"""A list that a run-time value changes. The type of its items is learnt by tracing again."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator, Sequence
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from ....ir.dtypes import F64, I64, DType
from ....ir.expr import Size
from ....ir.sizes import all_of, le, lt, maximum, minimum, select
from ....ir.slices import span
from ...core import operands
from ...core.array import Array
from ...core.number import Number, unknown_value
from ...core.operands import as_number, as_size
from ...functions import creation, manipulation, sorting
from ..aliases import Alias
from ..tracer import Trace, Traced
from . import arenas, births, forms
from .forms import HOLDS as HOLDS
from .forms import Columns, Conflict, Form, Group, Items, Listed, Same, Strong, Weak
from .meeting import common_items
from .prelude import iteration
from .rewriting import is_generated, twin_of
from .session import Retrace, active, refusal, trace


def calls_so_far() -> Hashable:
    """Tells apart the lists that one helper makes for different callers."""
    places = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if is_generated(frame.f_code):
            places.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(places)


class TracedList(Columns):
    __hash__ = None  # type: ignore[assignment]
    #: What messages call it.
    _name = "list"

    @classmethod
    def of(cls, values: Sequence[Any], name: str = "list") -> TracedList:
        result = cls._empty(_type_of(values))
        result._name = name
        result.extend(values)
        return result

    @classmethod
    def of_vector(cls, x: Array, item: Any) -> TracedList:
        """With items like `item`."""
        result = cls._empty(_type_of([item]))
        result._replace(0, 0, [x])
        return result

    @classmethod
    def _empty(cls, items: Items | None) -> TracedList:
        """It can hold such items, and all that earlier traces have put in it."""
        site = calls_so_far(), repr(items)
        items = active.get().lessons.items.get(site, items)
        dtypes = items.dtypes if items else []
        vectors = (trace().value(operands.tensor(np.empty(0, x))) for x in dtypes)
        columns = [Traced(trace(), Alias(x, None)) for x in vectors]
        return cls(Listed(cls, items, frozenset([site])), columns)

    @property
    def _backend(self) -> Trace:
        return trace()

    @property
    def _length(self) -> Size:
        return trace().value(self._columns[0]).type.shape[0] if self._columns else 0

    def __repr__(self) -> str:
        return "<traced list>"

    # Reading

    def __len__(self) -> int:
        if not isinstance(length := self._length, int):
            use = "unpacking or a function that iterates"
            raise unknown_value("a list's length", use, "a for statement")
        return length

    def __iter__(self) -> Iterator[Any]:
        n = 0
        while n < len(self):
            yield self[n]
            n += 1

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._derived([x[key] for x in self._columns])
        at = self._position(key, f"{self._name} index out of range")
        assert self._form.items
        numbers = (
            Number(trace(), leaf.form.kind, x[at]) if isinstance(leaf.form, Weak) else x[at]
            for leaf, x in zip(self._form.items.columns, self._columns, strict=True)
        )
        item = forms.rebuilt(self._form.items.form, numbers)
        return (
            item if self._arena is None else arenas.item(self._arena, self._form.items.shape, *item)
        )

    def _position(self, key: Any, text: str) -> Any:
        index, length = as_size(key), self._length
        if length == 0:
            raise IndexError(text)
        trace().require(all_of(le(-length, index), lt(index, length)), IndexError, text)
        return as_number(index)

    def _as_tensor(self, dtype: DType | None = None) -> Array:
        if not (items := self._form.items):
            return creation.zeros(0, dtype or F64)
        dtype = dtype or items.dtype
        if self._arena is not None:
            return arenas.stacked(self._arena, items.shape, *self._columns).astype(dtype)
        pairs = zip(items.columns, self._columns, strict=True)
        vectors = (_converted(x, leaf.form, dtype) for leaf, x in pairs)
        return _stacked(items.form, vectors).copy()

    def joined(self, function: Any, /, axis: int = 0) -> Array:
        """As `np.stack`, `np.concatenate`, `np.vstack` or `np.hstack` gives it."""
        shape = self._form.items.shape if self._form.items else ()
        trace().require(lt(0, self._length), ValueError, "need at least one array to join")
        if function is np.stack or (function is np.vstack and len(shape) == 1):
            return manipulation.moveaxis(self._as_tensor(), 0, axis).copy()
        is_first = shape and not operands.as_axis(axis, len(shape))
        if self._arena is None or not is_first or (function is np.hstack and shape[1:]):
            raise TypeError("an op joins a run-time list only of arrays, along their first axis")
        return arenas.concatenated(self._arena, shape, *self._columns)

    def copy(self) -> TracedList:
        return self._derived(self._columns)

    __copy__ = copy

    def _derived(self, vectors: Sequence[Array]) -> TracedList:
        result = self._empty(self._form.items)
        if vectors:
            result._replace(0, 0, vectors)
        if self._arena is not None:
            result._store(self._arena)
        return result

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list | TracedList):
            return NotImplemented
        return self.copy().__iadd__(other)

    def __radd__(self, other: Any) -> Any:
        return TracedList.of(other).__iadd__(self) if isinstance(other, list) else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return NotImplemented if getattr(count, "ndim", 0) else self.copy().__imul__(count)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, list | TracedList):
            return NotImplemented
        return twin_of(iteration.equal)(self, other)

    def __ne__(self, other: object) -> Any:
        return same if (same := self.__eq__(other)) is NotImplemented else same == 0

    def __lt__(self, other: object) -> NoReturn:
        raise TypeError("an op cannot order lists that change at run time")

    __le__ = __gt__ = __ge__ = __lt__

    def count(self, value: Any, /) -> Any:
        return twin_of(iteration.count)(self, value)

    def index(self, value: Any, /) -> Any:
        return twin_of(iteration.index)(self, value)

    # Changing

    def append(self, item: Any, /) -> None:
        self.extend([item])

    def extend(self, values: Any, /) -> None:
        if isinstance(values, list | tuple | TracedList):
            self[as_number(self._length) :] = values
        else:
            twin_of(iteration.extend)(self, values)

    def insert(self, index: Any, item: Any, /) -> None:
        start, _ = self._bounds(slice(index, None))
        self._replace(start, start, self._vectors_of([item]))

    def pop(self, index: Any = -1, /) -> Any:
        trace().require(lt(0, self._length), IndexError, "pop from empty list")
        item = self[self._position(index, "pop index out of range")]
        del self[index]
        return item

    def remove(self, value: Any, /) -> None:
        del self[self.index(value)]

    def clear(self) -> None:
        self._replace(0, self._length, [])

    def reverse(self) -> None:
        self._replace(0, self._length, [x[::-1] for x in self._columns])

    def sort(self, *, key: Any = None, reverse: bool = False) -> None:
        if key is not None:
            raise TypeError("an op cannot sort a list by a key; sort tuples, or use np.argsort")
        if self._arena is not None:
            raise TypeError("arrays have no order to sort a list by")
        for n in reversed(range(len(self._columns))):
            if (keys := self._columns[n]).dtype.kind == "c":
                raise TypeError("Python's complex numbers have no order")
            ordered = trace().read((keys == keys).all())
            trace().require(ordered, ValueError, "an op cannot sort a list that holds a NaN")
            order = sorting.argsort(keys, descending=reverse, stable=True)
            self._replace(0, self._length, [x[order] for x in self._columns])

    def __iadd__(self, values: Any) -> TracedList:
        self.extend(values)
        return self

    def __imul__(self, count: Any) -> TracedList:
        length = self._length
        total = maximum(as_size(count), 0) * length
        places = trace().iota(total) % as_number(maximum(length, 1))
        picked = (trace().gather(x, [places], 0) for x in self._columns)
        self._replace(0, length, list(picked))
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice):
            vectors = self._vectors_of(value if isinstance(value, TracedList) else list(value))
            self._replace(*self._bounds(key), vectors)
            return
        at = self._position(key, "list assignment index out of range")
        for column, vector in zip(self._columns, self._vectors_of([value]), strict=True):
            column[at] = vector[0]

    def __delitem__(self, key: Any) -> None:
        if isinstance(key, slice):
            self._replace(*self._bounds(key), [])
            return
        index = as_size(self._position(key, "list assignment index out of range"))
        start = index + select(lt(index, 0), self._length, 0)
        self._replace(start, start + 1, [])

    def _bounds(self, key: slice) -> tuple[Size, Size]:
        if key.step is not None:
            raise TypeError("an op cannot change a slice of a list that has a step")
        length = self._length

        def place(bound: Any, default: Size) -> Size:
            if bound is None or (at := as_size(bound)) == length:
                return default if bound is None else length
            return minimum(maximum(at + select(lt(at, 0), length, 0), 0), length)

        start = place(key.start, 0)
        return start, maximum(start, place(key.stop, length))

    def _vectors_of(self, values: Sequence[Any] | TracedList) -> list[Array]:
        """One for each column. If those cannot hold the values, the trace starts again."""
        given = values._form.items if isinstance(values, TracedList) else _type_of(values)
        if (items := _common(self._form.items, given)) != self._form.items:
            active.get().lessons.items.update(dict.fromkeys(self._form.sites, items))
            raise Retrace
        if isinstance(values, TracedList):
            vectors: list[Array] = [*values._columns]
            if values._arena is not None:
                vectors[0] = vectors[0] + self._store(values._arena)
            return vectors
        if self._arena is not None:
            values = [(self._store(arenas.frozen(x)), *x.shape) for x in values]
        rows = [forms.leaves(items.form, x) for x in values] if items else []
        columns = zip(*rows, strict=True)
        return [creation.asarray([x.value for x in xs], xs[0].type.dtype) for xs in columns]

    def _replace(self, start: Size, stop: Size, vectors: Sequence[Array]) -> None:
        """Puts those, or nothing, in place of some items."""
        now, length = trace(), self._length
        for n, column in enumerate(self._columns):
            pieces = [x.astype(column.dtype, copy=False) for x in vectors[n : n + 1]]
            if stop != length:
                pieces.append(now.slice(column, 0, span(stop, 1, length - stop)))
            tail = manipulation.concat(pieces) if pieces[1:] else (pieces or [column[:0]])[0]
            _splice(column, start, tail)

    def _store(self, x: Array) -> Any:
        """Adds its elements to the arena, and gives the place of the first."""
        assert self._arena is not None
        (end,) = trace().value(self._arena).type.shape
        _splice(self._arena, end, manipulation.reshape(x, -1).astype(self._arena.dtype))
        return as_number(end)


def _splice(vector: Traced, keep: Size, tail: Array) -> None:
    now = trace()
    base, value = now.alias(vector), now.value(tail)
    if any(not x.is_statement and base.made < x.scope.start for x in now.blocks):
        raise refusal("a change to a list's length", "use a for or a while statement")
    if keep != 0:
        value = now.builder.value("splice", now.value(vector), value, keep=keep)
    now.aliases.resize(base, value)


def _common(a: Items | None, b: Items | None) -> Items | None:
    if isinstance(items := common_items(a, b), Conflict):
        raise TypeError(items.why)
    return items


def _type_of(values: Sequence[Any]) -> Items | None:
    items = None
    for x in values:
        if births.is_array(x):
            items = _common(items, arenas.type_of(x))
            continue
        if not births.is_item(x):
            advice = "use a tuple, or fill an array and count its rows"
            raise TypeError(f"{HOLDS}, not {_described(x)}; {advice}")
        form = _form_of(x)
        dtypes = [leaf.type.dtype for leaf in forms.leaves(form, x)]
        items = _common(items, Items(form, operands.promoted(dtypes)))
    return items


def _described(x: Any) -> str:
    if isinstance(x, tuple) and x:
        return f"a tuple with {_described(next(z for z in x if not births.is_item(z)))}"
    if isinstance(x, Array | np.ndarray):
        return "an array"
    return "a list" if isinstance(x, TracedList) else f"a {type(x).__name__}"


def _form_of(item: Any) -> Form:
    """It holds nothing of this trace, as it outlives it."""
    match form := forms.opened(Same(item)):
        case Group(kind):
            return Group(kind, list(map(_form_of, item)))
        case Weak(kind) if isinstance(item, Number):
            return Weak(kind)
        case Strong(type_):
            return Strong(type_, is_scalar=True)
    return form


def _converted(x: Array, form: Form, dtype: DType) -> Array:
    """A Python integer must fit."""
    if form == Weak(int) and dtype.kind in "iu" and dtype != I64:
        for extreme in x.min(initial=0), x.max(initial=0):
            Number(trace(), int, extreme).to(dtype)
    return operands.converted(x, dtype)


def _stacked(form: Form, vectors: Iterator[Array]) -> Array:
    if isinstance(form, Group):
        return manipulation.stack([_stacked(x, vectors) for x in form.items], axis=1)
    return next(vectors)
