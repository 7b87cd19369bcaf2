"""The eager tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..aot.runtime import native
from ..ir.dtypes import DType
from . import shards
from .array import Array
from .backend import Backend, eager
from .creation import asarray

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Tensor(native.TensorBase, Array):
    """An n-dimensional array whose operations run on opkiln's prebuilt kernels.

    Make one with `pt.asarray`. It shares memory with NumPy in both directions.
    """

    __module__ = "opkiln.pytensor"
    __slots__ = ("__weakref__",)
    _storage: NDArray[Any]

    def __init__(self, *_: Any) -> None:
        raise TypeError("make a Tensor with pt.asarray(...)")

    @property
    def _backend(self) -> Backend:
        return eager()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.shape

    _shape = shape

    @property
    def dtype(self) -> DType:
        return self._storage.dtype

    @property
    def device(self) -> str:
        return "cpu"

    def numpy(self) -> NDArray[Any]:
        """An ndarray that shares this tensor's memory."""
        return self._storage.view()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._storage.item()

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._storage.tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._storage.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._storage.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self._storage)

    def __int__(self) -> int:
        return int(self._storage)

    def __float__(self) -> float:
        return float(self._storage)

    def __index__(self) -> int:
        return self._storage.__index__()

    def __format__(self, spec: str) -> str:
        return format(self._storage, spec)

    def __str__(self) -> str:
        return str(self._storage)

    def __repr__(self) -> str:
        elements = np.array2string(self._storage, separator=", ", prefix="Tensor(")
        shape = f", shape={self.shape}" if not self.size and self.ndim > 1 else ""
        return f"Tensor({elements}{shape}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self._storage,)


def _operator(place: int, fn: str, name: str) -> Any:
    """The general form of a native operator. It also teaches that the kernel for like operands."""
    forward, reflected = getattr(Array, f"__{name}__"), getattr(Array, f"__r{name}__")
    taught: set[DType] = set()

    def general(left: Any, right: Any) -> Any:
        if not isinstance(left, Tensor):
            return reflected(right, left)
        result, dtype = forward(left, right), left.dtype
        if dtype not in taught and isinstance(result, Tensor) and result.dtype == dtype:
            native.learn(place, dtype.num, shards.address(fn, dtype))
            taught.add(dtype)
        return result

    return general


_NATIVE_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv"}
native.adopt(Tensor, *(_operator(n, *names) for n, names in enumerate(_NATIVE_OPERATORS.items())))
