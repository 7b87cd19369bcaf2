"""What eager and traced tensors have in common: operators and methods, which call the functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir.dtypes import DType
from ...ir.expr import product
from ...ir.shapes import Shape
from ..protocols import ReadByNumPy
from . import widening
from .backend import Backend, on_device

_Axes = int | tuple[int, ...] | None


def _operator(name: str, reflected: bool = False) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Any:
        if not operands.is_operand(other):
            return NotImplemented
        if name == "multiply" and isinstance(other, list | tuple) and self._is_index:
            return NotImplemented  # Python then repeats the sequence.
        function = getattr(products if name == "matmul" else elementwise, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[Callable[[Array, Any], Array], Callable[[Array, Any], Array]]:
    return _operator(name), _operator(name, reflected=True)


def _in_place(name: str) -> Callable[[Array, Any], Array]:
    ordinary = _operator(name)

    def method(self: Array, other: Any) -> Any:
        if not operands.is_operand(other):
            return NotImplemented
        if self._is_scalar:
            return widening.noted(self, ordinary(self, other))
        self._backend.check_writable(self)
        return assignment.update(self, name, ordinary(self, other))

    return method


def _numpy_method(name: str) -> Callable[..., Array]:
    """A method that is NumPy's function of the same name, with all its options."""

    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        from ..from_numpy import dispatch

        return dispatch.call(getattr(np, name), (self, *args), kwargs)

    method.__name__, method.__doc__ = name, f"As `np.{name}`."
    return method


def _reduction(name: str) -> Callable[..., Array]:
    """As `_numpy_method`, with a short way for the usual options."""
    general = _numpy_method(name)

    def method(
        self: Array, axis: _Axes = None, *args: Any, keepdims: bool = False, **kwargs: Any
    ) -> Any:
        if args or kwargs:
            return general(self, axis, *args, keepdims=keepdims, **kwargs)
        return getattr(reductions, name)(self, axis, keepdims=keepdims)

    method.__name__, method.__doc__ = name, general.__doc__
    return method


class Array(ReadByNumPy):
    __slots__ = ()
    #: Makes `masked_array + tensor` and the like come to us.
    __array_priority__ = 100

    if TYPE_CHECKING:
        #: Whether it stands where NumPy has a scalar. Then `+=` rebinds, and views are of a copy.
        _is_scalar: bool

        def _twin(self, is_scalar: bool) -> Array:
            """Another object for the same memory."""

        @property
        def _backend(self) -> Backend: ...

        @property
        def _shape(self) -> Shape:
            """The shape in the IR's terms. `shape` shows a symbolic size as a `Number`."""

        @property
        def dtype(self) -> DType: ...

    def _as_scalar(self) -> Array:
        """If it is 0-d. This and the next two make no copy, so they are for new results."""
        return self if self.ndim or self._is_scalar else self._twin(True)

    def _as_array(self) -> Array:
        return self._twin(False) if self._is_scalar else self

    def _as_kind_of(self, other: Array) -> Array:
        return self._as_scalar() if other._is_scalar else self._as_array()

    def _viewable(self) -> Array:
        """What to take views of, which for a scalar is a copy."""
        return self.copy()._as_array() if self._is_scalar else self

    @property
    def _is_index(self) -> bool:
        """Whether it indexes as a Python integer does."""
        return self._is_scalar and self.dtype.kind in "iu"

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(operands.shown, self._shape))

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return operands.shown(product(self._shape))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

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

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    _power, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __iadd__ = _in_place("add")
    __isub__ = _in_place("subtract")
    __imul__ = _in_place("multiply")
    __itruediv__ = _in_place("divide")
    __ifloordiv__ = _in_place("floor_divide")
    __imod__ = _in_place("remainder")
    __ipow__ = _in_place("pow")
    __imatmul__ = _in_place("matmul")
    __iand__ = _in_place("bitwise_and")
    __ior__ = _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __ilshift__ = _in_place("bitwise_left_shift")
    __irshift__ = _in_place("bitwise_right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __pow__(self, other: Any) -> Array:
        """NumPy squares an array for `** 2`, which for booleans gives another dtype."""
        is_square = type(other) is int and other == 2 and not self._is_scalar
        return elementwise.square(self) if is_square else self._power(other)

    def __neg__(self) -> Array:
        return elementwise.negative(self)

    def __pos__(self) -> Array:
        return elementwise.positive(self)

    def __abs__(self) -> Array:
        return elementwise.abs(self)

    def __invert__(self) -> Array:
        return elementwise.bitwise_invert(self)

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return other // self, other % self

    def __contains__(self, value: Any) -> bool:
        return bool(reductions.any(self == value))

    def __getitem__(self, key: Any) -> Array:
        return indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        assignment.setitem(self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d tensor has no length")
        return operands.static(self._shape[0], "len() or iteration", "x.shape[0], and slices")

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        return creation.astype(self, dtype, copy=copy)

    def to(self, device: Any) -> Array:
        """On `device`: "cpu", "cuda" or such as "cuda:1". No copy is made if it is there."""
        return on_device(device, self._backend).adopt(self)._as_kind_of(self)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        """The Array API's name for `to`."""
        if stream is not None:
            raise ValueError("to_device: opkiln uses the default stream, so stream must be None")
        return self.to(device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        from ..functions.inspection import namespace

        return namespace(api_version)

    def __copy__(self) -> Array:
        return self.astype(self.dtype)

    def __deepcopy__(self, memo: Any) -> Array:
        return self.astype(self.dtype)

    def copy(self) -> Array:
        return self._backend.contiguous(self, copy=True)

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

    def squeeze(self, axis: _Axes = None) -> Array:
        return manipulation.squeeze(self, axis)

    def conj(self) -> Array:
        return elementwise.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj
    argsort, diagonal, dot = map(_numpy_method, ("argsort", "diagonal", "dot"))
    repeat, round, searchsorted = map(_numpy_method, ("repeat", "round", "searchsorted"))
    take, trace = map(_numpy_method, ("take", "trace"))

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """In place."""
        self[...] = _numpy_method("sort")(self, operands.as_axis(axis, self.ndim))

    def clip(self, min: Any = None, max: Any = None) -> Array:
        return elementwise.clip(self, min, max)

    def nonzero(self) -> Any:
        return indexing.nonzero(self)

    sum, prod, mean, var, std = map(_reduction, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin = map(_reduction, ("max", "min", "argmax", "argmin"))
    all, any = map(_reduction, ("all", "any"))

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Array:
        return reductions.cumulative_sum(self._along(axis), axis, dtype=dtype)

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Array:
        return reductions.cumulative_prod(self._along(axis), axis, dtype=dtype)

    def _along(self, axis: int | None) -> Array:
        return self.reshape(-1) if axis is None else self


# The functions need `Array`, and its methods need them.
from ..functions import (  # noqa: E402
    assignment,
    creation,
    elementwise,
    indexing,
    manipulation,
    products,
    reductions,
)
from . import operands  # noqa: E402
