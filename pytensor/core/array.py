"""What eager and traced tensors have in common. `methods` adds the members that call functions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ...ir.dtypes import DType
from ...ir.shapes import Shape
from .backend import Backend, on_device

Axes: TypeAlias = int | tuple[int, ...] | None


class Either(NamedTuple):
    """What a wide scalar stands for: a Python number on one path, and `dtype` on another."""

    kind: type
    dtype: DType
    #: Whether that number is the literal 0.
    is_zero: bool


class Array:
    __slots__ = ()
    #: Makes `masked_array + tensor` and the like come to us.
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]
    _either: Either | None = None

    if TYPE_CHECKING:  # A subclass defines these.
        #: Whether it stands where NumPy has a scalar. Then `+=` rebinds, and views are of a copy.
        _is_scalar: bool

        def _twin(self, is_scalar: bool) -> Array:
            """Another object for the same memory."""

        @property
        def _backend(self) -> Backend: ...

        @property
        def _shape(self) -> Shape:
            """The shape in the IR's terms. `shape` gives a symbolic size as a `Number`."""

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
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def to(self, device: Any) -> Array:
        """On `device`: "cpu", "cuda" or such as "cuda:1". No copy is made if it is there."""
        return on_device(device, self._backend).adopt(self)._as_kind_of(self)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        """The Array API's name for `to`."""
        if stream is not None:
            raise ValueError("to_device: stream must be None; choose one by `with pt.stream(...)`")
        return self.to(device)

    def __copy__(self) -> Array:
        return self.astype(self.dtype)

    def __deepcopy__(self, memo: Any) -> Array:
        return self.astype(self.dtype)

    def copy(self) -> Array:
        return self._backend.contiguous(self, copy=True)

    def fill(self, value: Any) -> None:
        self[...] = value

    if TYPE_CHECKING:  # `methods` defines these.

        @property
        def real(self) -> Array: ...
        @real.setter
        def real(self, value: Any) -> None: ...
        @property
        def imag(self) -> Array: ...
        @imag.setter
        def imag(self, value: Any) -> None: ...
        @property
        def shape(self) -> tuple[Any, ...]: ...
        @property
        def size(self) -> Any: ...
        @property
        def T(self) -> Array: ...
        @property
        def mT(self) -> Array: ...

        def __neg__(self) -> Array: ...
        def __add__(self, other: Any) -> Array: ...
        def __divmod__(self, other: Any) -> tuple[Array, Array]: ...
        def __eq__(self, other: Any) -> Array: ...  # type: ignore[override]
        def __ne__(self, other: Any) -> Array: ...  # type: ignore[override]
        def __contains__(self, value: Any) -> bool: ...
        def __getitem__(self, key: Any) -> Array: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __len__(self) -> int: ...
        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any: ...
        def __array_namespace__(self, /, *, api_version: str | None = None) -> Any: ...
        def astype(self, dtype: Any, *, copy: bool = True) -> Array: ...
        def reshape(self, *shape: Any) -> Array: ...
        def ravel(self) -> Array: ...
        def swapaxes(self, axis1: int, axis2: int) -> Array: ...
        def transpose(self, *axes: Any) -> Array: ...
        def squeeze(self, axis: Axes = None) -> Array: ...
        def sort(
            self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
        ) -> None: ...
        def partition(self, kth: Any, axis: int = -1) -> None: ...
        def clip(self, min: Any = None, max: Any = None) -> Array: ...
        def nonzero(self) -> Any: ...
        def cumsum(self, axis: int | None = None, dtype: Any = None) -> Array: ...
        def sum(self, *args: Any, **kwargs: Any) -> Array: ...

        __pos__ = __abs__ = __invert__ = __neg__
        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __add__
        __rpow__ = __rmatmul__ = __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __add__
        __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __add__
        __ipow__ = __imatmul__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __rdivmod__ = __divmod__
        flatten = conj = conjugate = ravel
        cumprod = cumsum
        prod = mean = var = std = max = min = argmax = argmin = all = any = sum
        argpartition = argsort = diagonal = dot = repeat = round = searchsorted = sum
        take = trace = sum
