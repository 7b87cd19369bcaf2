"""Calls an op on PyTorch's tensors, and gives its results as such. No element is copied."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ...aot.runtime import native
from ...ir import dtypes
from ..core import trees
from ..streams import stream

#: By our names.
DTYPES = {dtypes.name(x): getattr(torch, x.name) for x in dtypes.SUPPORTED} | {
    "bf16": torch.bfloat16
}
#: Those that NumPy has, which for bf16 takes ml_dtypes.
READABLE = {x for name, x in DTYPES.items() if dtypes.parse(name) is not dtypes.BF16_STAND_IN}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}

#: A CPU tensor as an ndarray. `x.numpy()` is slower, has no bf16, and pins the size of `x`.
borrow = partial(native.borrow, torch.Tensor.__dlpack_c_exchange_api__)


def device_of(values: Sequence[Any]) -> Any:
    """That of the first tensor that is not on the CPU, if any is not."""
    devices = (x.device for x in values if isinstance(x, torch.Tensor) and not x.is_cpu)
    return next(devices, torch.device("cpu"))


def run(op: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> list[Any]:
    """The tensors that it gives, in order."""

    def call(given: Callable[[Any], Any], taken: Callable[[Any], Any]) -> list[Any]:
        def passed(x: Any) -> Any:
            return given(x) if isinstance(x, torch.Tensor) else x

        result = op(*map(passed, args), **{name: passed(x) for name, x in kwargs.items()})
        return list(map(taken, trees.leaves(result)))

    device = device_of([*args, *kwargs.values()])
    if device.type == "cpu":
        return call(_as_array, as_tensor)
    if device.type != "cuda":
        raise TypeError(f"opkiln runs on the CPU and on CUDA, but a tensor is on {device}")
    with stream(torch.cuda.current_stream(device).cuda_stream):
        return call(torch.Tensor.detach, torch.from_dlpack)


def _as_array(x: Any) -> Any:
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError("an op takes dense tensors, and no sparse or nested one")
    if x.dtype not in READABLE:  # One of these says why.
        dtypes.supported(placeholder(x.dtype, ()).dtype)
    return borrow(x)


def as_tensor(x: Any) -> Any:
    if x.itemsize == 2 and dtypes.is_bfloat16(x.dtype):
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def placeholder(dtype: Any, shape: Sequence[Any]) -> Any:
    """An ndarray that takes no memory."""
    if dtype not in _NAMES:
        raise TypeError(f"opkiln has no dtype for {dtype}")
    return np.broadcast_to(np.zeros((), dtypes.parse(_NAMES[dtype])), tuple(map(int, shape)))
