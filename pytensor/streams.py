"""The order of work on GPUs."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from .core.backend import gpu_number

#: No stream lies at a lower address, but 0, 1 and 2 name the default ones.
_FIRST_ADDRESS = 4096


def synchronize(device: Any = None) -> None:
    """Wait for all of opkiln's work on a GPU, or with None on every GPU that it has used."""
    from ..aot.cuda import devices

    if device is None:
        for each in [*devices.opened.values()]:
            each.synchronize()
    elif (number := gpu_number(device)) is not None:
        devices.device(number).synchronize()


def stream(stream: Any, /) -> AbstractContextManager[None]:
    """Within `with pt.stream(s):`, this thread's work on the GPU of `s` is queued on `s`.

    `s` is a `CUstream` as an integer, or has `__cuda_stream__`, as PyTorch's and CuPy's have.
    """
    from ..aot.cuda import streams

    handle = stream
    if hasattr(stream, "__cuda_stream__"):
        version, handle = stream.__cuda_stream__()
        if version != 0:
            raise TypeError(f"version {version} of __cuda_stream__ is newer than this opkiln knows")
    if type(handle) is not int:
        raise TypeError(
            f"a stream is an integer handle or has __cuda_stream__, got {type(handle).__name__}"
        )
    if not (0 <= handle <= streams.PER_THREAD or _FIRST_ADDRESS <= handle < 2**64):
        raise ValueError(f"{handle} is not the handle of a CUDA stream")
    return streams.chosen(handle)
