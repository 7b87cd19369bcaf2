"""The eager tensor."""

from __future__ import annotations

import operator
import sys
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...aot.runtime import native
from ...ir.dtypes import DType
from ..core import replaying
from ..core.backend import Backend, eager, eager_on_gpu
from ..methods import OPERATORS, Array
from ..pickles import of_tensor
from . import shards, tapes
from .mixed_operators import UfuncHook

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TORCH_DLPACK = "torch.utils.dlpack"


class Tensor(native.TensorBase, Array):
    """An n-dimensional array whose operations run on opkiln's prebuilt kernels.

    Make one with `pt.asarray`. It shares memory with NumPy in both directions.
    """

    __module__ = "opkiln.pytensor"
    __slots__ = ("__weakref__",)
    __array_ufunc__ = UfuncHook()

    def __init__(self, *_: Any) -> None:
        raise TypeError("make a Tensor with pt.asarray(...)")

    @property
    def _backend(self) -> Backend:
        storage = self._storage
        return eager() if type(storage) is np.ndarray else eager_on_gpu(storage.device.number)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.shape  # type: ignore[no-any-return]

    _shape = shape

    @property
    def ndim(self) -> int:
        return self._storage.ndim  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._storage.size  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self._storage.dtype  # type: ignore[no-any-return]

    def _twin(self, is_scalar: bool) -> Array:
        return native.wrap(self._storage, is_scalar)  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        """Either "cpu" or such as "cuda:0"."""
        return str(self._storage.device)

    def numpy(self) -> NDArray[Any]:
        """An ndarray that shares this tensor's memory, which must be on the CPU."""
        if not isinstance(self._storage, np.ndarray):
            raise TypeError(f'NumPy cannot read a tensor on {self.device}; call .to("cpu") first')
        tapes.spoil()
        return self._storage.view()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._on_host().item()

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._on_host().tolist()

    def _on_host(self) -> NDArray[Any]:
        tapes.spoil()
        is_here = type(self._storage) is np.ndarray
        return self._storage if is_here else np.asarray(eager().adopt(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0) if self.device == "cpu" else (2, self._storage.device.number)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        # PyTorch has no negative strides, and aborts the process if it is given one.
        if not copy and any(step < 0 for step in self._storage.strides):
            if copy is False and sys._getframe(1).f_globals.get("__name__") == _TORCH_DLPACK:
                raise BufferError("PyTorch cannot share a tensor that has a negative stride")
            copy = copy is None
        if self.device == "cpu":
            return self._storage.__dlpack__(
                stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
            )
        from ...aot.cuda.exchange import to_dlpack

        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != (1, 0) or copy is False:
                raise BufferError(
                    f"cannot share a tensor on {self.device} with DLPack device {dl_device}"
                )
            return self._on_host().__dlpack__(max_version=max_version, copy=True)
        array = cast(Tensor, self.copy() if copy else self)._storage
        return to_dlpack(array, stream, max_version, is_copy=bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device == "cpu":
            raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
        from ...aot.cuda.exchange import to_interface

        return to_interface(self._storage)

    def __bool__(self) -> bool:
        return bool(self._on_host())

    def __int__(self) -> int:
        return int(self._on_host())

    def __float__(self) -> float:
        return float(self._on_host())

    def __complex__(self) -> complex:
        return complex(self._on_host())

    def __index__(self) -> int:
        return self._on_host().__index__()

    def __format__(self, spec: str) -> str:
        return format(self._on_host(), spec)

    def __str__(self) -> str:
        return str(self._on_host())

    def __repr__(self) -> str:
        elements = np.array2string(self._on_host(), separator=", ", prefix="Tensor(")
        shape = f", shape={self.shape}" if not self.size and self.ndim > 1 else ""
        device = "" if self.device == "cpu" else f", device={self.device!r}"
        return f"Tensor({elements}{shape}, dtype={self.dtype}{device})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_scalar:
            return operator.getitem, (self._as_array(), ())
        return of_tensor(self._on_host().view(), self.device)


def _slow_path(place: int, fn: str) -> Any:
    """Where a native operator falls back to. It registers each dtype's kernel for the fast path."""
    row = OPERATORS[fn]
    forward, reflected = getattr(Array, row.method), getattr(Array, row.reflected)
    registered: set[DType] = set()
    on_gpu: dict[DType, int] = {}

    def slow_path(left: Any, right: Any) -> Any:
        if not isinstance(left, Tensor):
            return reflected(right, left)
        dtype = left._storage.dtype
        kernel = on_gpu.get(dtype)
        if kernel and (result := native.operate_cuda(kernel, left, right)) is not NotImplemented:
            return result
        result = forward(left, right)
        if not isinstance(result, Tensor) or result.dtype != dtype:
            return result
        if result.device == "cpu":
            if dtype not in registered:
                native.learn(place, dtype.num, shards.address(fn, dtype))
                registered.add(dtype)
        elif not kernel and isinstance(right, Tensor) and left.device != "cpu":
            from .cuda import like_operands_kernel

            if kernel := like_operands_kernel(fn, left._storage, right._storage):
                on_gpu[dtype] = kernel
        return result

    return slow_path


#: In the order of their slots in `codegen.runtime.tensor`.
_NATIVE_OPERATORS = ("add", "subtract", "multiply", "divide")
native.adopt(Tensor, *(_slow_path(place, fn) for place, fn in enumerate(_NATIVE_OPERATORS)))
replaying.enable(native)
