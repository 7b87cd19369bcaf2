"""The operators, methods and NumPy protocols of tensors and numbers, written over the functions.

The functions need `Array` and `Number`, so those classes only declare these members. Importing this
module defines them, so `Tensor` and `Traced` take their base class from here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..ir import sizes
from ..ir.dtypes import C128, I64, U64
from ..ir.expr import product
from .core import constants, operands, widening
from .core.array import Array as Array
from .core.array import Axes
from .core.number import Number, Symbolic, SymbolicList, refusals
from .core.replaying import replayed, shortcuts
from .functions import (
    assignment,
    creation,
    elementwise,
    indexing,
    manipulation,
    products,
    reductions,
)

_T = TypeVar("_T", bound=type)
_Binary = Callable[[Any, Any], Any]
_SEQUENCES = (list, tuple, SymbolicList)

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", constants.__array_api_version__)
_WRITE_THEIR_FIRST = (np.copyto, np.place, np.put, np.putmask)


class Operator(NamedTuple):
    #: What an ndarray calls for it.
    ufunc: np.ufunc
    method: str
    #: What Python calls on the right operand. For a comparison, that is another row's method.
    reflected: str
    in_place: str | None = None


#: The binary operators of tensors and numbers, by the name of the function that each calls.
OPERATORS = {
    "add": Operator(np.add, "__add__", "__radd__", "__iadd__"),
    "subtract": Operator(np.subtract, "__sub__", "__rsub__", "__isub__"),
    "multiply": Operator(np.multiply, "__mul__", "__rmul__", "__imul__"),
    "divide": Operator(np.divide, "__truediv__", "__rtruediv__", "__itruediv__"),
    "floor_divide": Operator(np.floor_divide, "__floordiv__", "__rfloordiv__", "__ifloordiv__"),
    "remainder": Operator(np.remainder, "__mod__", "__rmod__", "__imod__"),
    "pow": Operator(np.power, "__pow__", "__rpow__", "__ipow__"),
    "matmul": Operator(np.matmul, "__matmul__", "__rmatmul__", "__imatmul__"),
    "bitwise_and": Operator(np.bitwise_and, "__and__", "__rand__", "__iand__"),
    "bitwise_or": Operator(np.bitwise_or, "__or__", "__ror__", "__ior__"),
    "bitwise_xor": Operator(np.bitwise_xor, "__xor__", "__rxor__", "__ixor__"),
    "bitwise_left_shift": Operator(np.left_shift, "__lshift__", "__rlshift__", "__ilshift__"),
    "bitwise_right_shift": Operator(np.right_shift, "__rshift__", "__rrshift__", "__irshift__"),
    "less": Operator(np.less, "__lt__", "__gt__"),
    "less_equal": Operator(np.less_equal, "__le__", "__ge__"),
    "greater": Operator(np.greater, "__gt__", "__lt__"),
    "greater_equal": Operator(np.greater_equal, "__ge__", "__le__"),
    "equal": Operator(np.equal, "__eq__", "__eq__"),
    "not_equal": Operator(np.not_equal, "__ne__", "__ne__"),
}


def _array_operator(name: str, reflected: bool = False) -> _Binary:
    function = getattr(products if name == "matmul" else elementwise, name)

    def method(self: Array, other: Any) -> Any:
        if not operands.is_operand(other):
            return NotImplemented
        if name == "multiply" and isinstance(other, _SEQUENCES) and self._is_index:
            return NotImplemented  # Python then repeats the sequence.
        return function(other, self) if reflected else function(self, other)

    return _replayed_operator(name, method)


def _replayed_operator(name: str, method: _Binary) -> _Binary:
    return replayed(method) if name == "pow" else replayed(method, first_free=1)


def _in_place(name: str) -> _Binary:
    ordinary = _array_operator(name)

    def update(self: Array, other: Any) -> Any:
        if not operands.is_operand(other):
            return NotImplemented
        self._backend.check_writable(self)
        if assignment.update_at_once(self, name, other):
            return self
        return assignment.update(self, name, ordinary(self, other))

    of_array = _replayed_operator(name, update)

    def method(self: Array, other: Any) -> Any:
        if self._is_scalar:
            return widening.noted(self, ordinary(self, other))
        return of_array(self, other)

    return method


def _number_operator(name: str, reflected: bool = False) -> _Binary:
    def method(self: Number, other: Any) -> Any:
        from .functions.numbers import apply

        if isinstance(other, _SEQUENCES):
            return NotImplemented
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


def _numpy_method(name: str) -> Callable[..., Array]:
    """A method that is NumPy's function of the same name, with all its options."""

    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        from .from_numpy import dispatch

        return dispatch.call(getattr(np, name), (self, *args), kwargs)

    method.__doc__ = f"As `np.{name}`."
    return method


def _reduction(name: str) -> Callable[..., Array]:
    """As `_numpy_method`, with a fast path for the usual options."""
    general = _numpy_method(name)

    def method(
        self: Array, axis: Axes = None, *args: Any, keepdims: bool = False, **kwargs: Any
    ) -> Any:
        if args or kwargs:
            return general(self, axis, *args, keepdims=keepdims, **kwargs)
        return getattr(reductions, name)(self, axis, keepdims=keepdims)

    method.__doc__ = general.__doc__
    return method


def _define(target: type, members: Mapping[str, Any]) -> None:
    for name, member in members.items():
        if isinstance(member, FunctionType):
            member.__name__ = name if member.__name__ == "method" else member.__name__
            member.__qualname__ = f"{target.__name__}.{member.__name__}"
        if isinstance(member, FunctionType | property):
            setattr(target, name, member)


def _extends(*targets: type) -> Callable[[_T], _T]:
    """Defines the members of a class on `targets`. As a subclass, mypy checks it against them."""

    def extend(members: _T) -> _T:
        for target in targets:
            _define(target, vars(members))
        return members

    return extend


def _operators(make: Callable[[str, bool], _Binary], names: Sequence[str]) -> dict[str, _Binary]:
    rows = [(name, OPERATORS[name]) for name in names]
    reflected = {row.reflected: make(name, True) for name, row in rows if row.in_place}
    return {row.method: make(name, False) for name, row in rows} | reflected


_define(Array, _operators(_array_operator, [*OPERATORS]))
_define(Array, {row.in_place: _in_place(name) for name, row in OPERATORS.items() if row.in_place})
_define(Number, _operators(_number_operator, [name for name in OPERATORS if name != "matmul"]))
_array_power, _number_power = _array_operator("pow"), _number_operator("pow")


@_extends(Number, Array)
class _Divmod:
    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return other // self, other % self


@_extends(Number)
class _NumberMethods(Number):
    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            self._refuse("pow() with a modulus", "** and %, if the power fits in 64 bits")
        return _number_power(self, exponent)

    def __neg__(self) -> Any:
        if self.kind is complex:
            return Number(self._backend, complex, -self.to(C128))
        return self * -1

    @property
    def real(self) -> Any:
        return _part(self, "real") if self.kind is complex else +self

    @property
    def imag(self) -> Any:
        return _part(self, "imag") if self.kind is complex else 0.0 if self.kind is float else 0

    def conjugate(self) -> Any:
        if self.kind is not complex:
            return +self
        return Number(self._backend, complex, elementwise.conj(self.to(C128)))

    def is_integer(self) -> Any:
        return self % 1 == 0

    def bit_length(self) -> Number:
        return Number(self._backend, int, (_shifted(self) != 0).sum())

    def bit_count(self) -> Number:
        return Number(self._backend, int, (_shifted(self) & 1 != 0).sum())

    def __pos__(self) -> Any:
        return self if self.kind is complex else self * 1

    def __invert__(self) -> Any:
        return self ^ -1 if self.kind in (float, complex) else -1 - self

    def __abs__(self) -> Any:
        if self.kind in (float, complex):
            return Number(self._backend, float, abs(self.to(self.own_dtype)))
        return Number(self._backend, int, sizes.maximum(self.as_size(), -self.as_size()))


@_extends(Array)
class _ArrayMethods(Array):
    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(operands.as_number, self._shape))

    @property
    def size(self) -> Any:
        """The number of elements."""
        return operands.as_number(product(self._shape))

    @property
    def real(self) -> Array:
        return elementwise.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        self._as_array().real[...] = value

    @property
    def imag(self) -> Array:
        return elementwise.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("a tensor of real numbers has no imaginary part to set")
        self._as_array().imag[...] = value

    @property
    def T(self) -> Array:
        """With the axes in reverse order."""
        return manipulation.permute_dims(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Array:
        """With the last two axes swapped."""
        return products.matrix_transpose(self)

    def __pow__(self, other: Any) -> Array:
        """NumPy squares an array for `** 2`, which for booleans gives another dtype."""
        is_square = type(other) is int and other == 2 and not self._is_scalar
        return elementwise.square(self) if is_square else _array_power(self, other)

    def __neg__(self) -> Array:
        return elementwise.negative(self)

    def __pos__(self) -> Array:
        return elementwise.positive(self)

    def __abs__(self) -> Array:
        return elementwise.abs(self)

    def __invert__(self) -> Array:
        return elementwise.bitwise_invert(self)

    def __contains__(self, value: Any) -> bool:
        return bool(reductions.any(self == value))

    def __getitem__(self, key: Any) -> Array:
        if (native := shortcuts()) and (found := native.get_item(self, key)) is not None:
            return found  # type: ignore[no-any-return]
        return _get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        view = native.set_item(self, key, value) if (native := shortcuts()) else None
        if view is None:
            _set_item(self, key, value)
        elif view is not True:  # With no index in its key, one recording serves every row.
            _set_item(view, ..., value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d tensor has no length")
        return operands.static(self._shape[0], "len() or iteration", "x.shape[0], and slices")

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        return creation.astype(self, dtype, copy=copy)

    def reshape(self, *shape: Any) -> Array:
        return manipulation.reshape(self, shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> Array:
        return manipulation.reshape(self._backend.contiguous(self._viewable(), copy=False), -1)

    def flatten(self) -> Array:
        return manipulation.reshape(self, -1, copy=True)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        order = list(range(self.ndim))
        first, second = (operands.as_axis(axis, self.ndim) for axis in (axis1, axis2))
        order[first], order[second] = second, first
        return manipulation.permute_dims(self, order)

    def transpose(self, *axes: Any) -> Array:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        return self.T if order is None else manipulation.permute_dims(self, order)

    def squeeze(self, axis: Axes = None) -> Array:
        return manipulation.squeeze(self, axis)

    def conj(self) -> Array:
        return elementwise.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj
    argsort, diagonal, dot = map(_numpy_method, ("argsort", "diagonal", "dot"))
    repeat, round, searchsorted = map(_numpy_method, ("repeat", "round", "searchsorted"))
    argpartition, take, trace = map(_numpy_method, ("argpartition", "take", "trace"))

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """In place."""
        self[...] = _numpy_method("sort")(self, operands.as_axis(axis, self.ndim))

    def partition(self, kth: Any, axis: int = -1) -> None:
        """In place."""
        self[...] = _numpy_method("partition")(self, kth, operands.as_axis(axis, self.ndim))

    def clip(self, min: Any = None, max: Any = None) -> Array:
        return elementwise.clip(self, min, max)

    def nonzero(self) -> Any:
        return indexing.nonzero(self)

    sum, prod, mean, var, std = map(_reduction, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin = map(_reduction, ("max", "min", "argmax", "argmin"))
    all, any = map(_reduction, ("all", "any"))

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Array:
        return reductions.cumulative_sum(_flat_unless(self, axis), axis, dtype=dtype)

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Array:
        return reductions.cumulative_prod(_flat_unless(self, axis), axis, dtype=dtype)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *_API_VERSIONS):
            raise ValueError(
                f"opkiln follows the Array API up to {_API_VERSIONS[-1]}, not {api_version!r}"
            )
        return import_module(str(__package__))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy computes on a Tensor as on the ndarray that shares its memory, and gives ndarrays.

        So every function works, in other libraries too, and the class of its result never depends
        on whether an op could trace it. `eager.mixed_operators` does the same for ufuncs.
        """
        if operands.holds_traced([*args, *kwargs.values()]):
            from .from_numpy import dispatch

            return dispatch.call(function, args, kwargs)
        # The function itself would come back here for a Tensor in any other container.
        implementation = getattr(function, "_implementation", function)
        given = list(as_ndarrays(args))
        if args and getattr(args[0], "_is_scalar", False) and function not in _WRITE_THEIR_FIRST:
            given[0] = given[0][()]  # Or the result could be a view, through which it would change.
        return implementation(*given, **{name: as_ndarrays(x) for name, x in kwargs.items()})


def _replay_members(names: str) -> None:
    for name in names.split():
        member = vars(Array)[name]
        is_property = isinstance(member, property)
        setattr(
            Array, name, member.getter(replayed(member.fget)) if is_property else replayed(member)
        )


_replay_members("""
    T mT real imag __pow__ __neg__ __pos__ __abs__ __invert__ __divmod__ __rdivmod__
    astype copy reshape ravel flatten swapaxes transpose squeeze diagonal clip round nonzero
    sum prod mean var std max min argmax argmin all any cumsum cumprod
    sort argsort searchsorted dot repeat take trace
""")
_get_item, _set_item = replayed(indexing.getitem), replayed(assignment.setitem, first_free=2)


@_extends(Symbolic)
class _TracedProtocols(Symbolic):
    """A traced value takes over each NumPy call that it is given to."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        from .from_numpy import ufuncs

        _note_ndarrays(*kwargs.get("out", ()), *inputs[: method == "at"])
        return ufuncs.call(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        from .from_numpy import dispatch

        _note_ndarrays(kwargs.get("out"), *args[: function in _WRITE_THEIR_FIRST])
        return dispatch.call(function, args, kwargs)


def _note_ndarrays(*targets: Any) -> None:
    """A write to one is refused, but another trace may make it a tensor."""
    refusals.get([]).extend("a write" for x in targets if isinstance(x, np.ndarray))


def _part(x: Number, name: str) -> Number:
    return Number(x._backend, float, getattr(x.to(C128)._as_scalar(), name))


def _shifted(x: Number) -> Array:
    """The magnitude of an integer, shifted right by each number of bits."""
    if x.kind not in (bool, int):
        raise AttributeError(f"a {x.kind.__name__} has no bits to count")
    return abs(x.to(U64 if x.own_dtype == U64 else I64)).astype(U64) >> np.arange(64, dtype=U64)


def _flat_unless(x: Array, axis: int | None) -> Array:
    return x.reshape(-1) if axis is None else x


def as_ndarrays(x: Any) -> Any:
    """With an ndarray for each Tensor in an argument."""
    if type(x) in (list, tuple):
        return type(x)(map(as_ndarrays, x))
    return np.asarray(x) if isinstance(x, Array) else x
