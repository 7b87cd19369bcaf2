"""Runs one overload of an op on a GPU."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import dtypes
from ..ir.shapes import MAX_RANK
from .arguments import Overload, number_problem
from .cuda import driver
from .cuda.array import Allocation, DeviceArray
from .cuda.driver import Device
from .runtime import native

#: The words of a tensor descriptor in the C ABI, and of a result in `codegen.runtime.cuda`.
_TENSOR, _RESULT = 4, 1 + MAX_RANK


def run(
    overload: Overload,
    device: Device,
    values: Sequence[Any],
    outs: Sequence[DeviceArray | None] = (),
) -> list[DeviceArray] | None:
    """The results, queued but perhaps not yet computed; or None if the arguments do not match.

    A result is one of `outs`, which must be dense, wherever that has the right dtype and shape.
    """
    headers, details = list[int](), list[int]()
    fixed = _TENSOR * len(values) + _RESULT * len(overload.results)
    words: Any = (ctypes.c_int64 * (fixed + sum(2 * getattr(x, "ndim", 0) + 2 for x in values)))()
    start = ctypes.addressof(words)
    for parameter, x in zip(overload.parameters, values, strict=True):
        here = start + 8 * (fixed + len(details))
        if parameter.shape is not None:
            headers += x.address, here, here + 8 * x.ndim, x.ndim | dtypes.code(x.dtype) << 32
            details += x.shape + x.strides
        elif number_problem(dtype := dtypes.parse(parameter.dtype), x):
            return None
        else:
            with np.errstate(over="ignore"):
                details += struct.unpack("2q", np.array(x, dtype).tobytes().ljust(16, b"\0"))
            headers += here, 0, 0, dtypes.code(dtype) << 32
    words[: len(headers)], words[fixed : fixed + len(details)] = headers, details
    reports = range(len(headers), fixed, _RESULT)
    offered = {}
    for at, out, type in zip(reports, outs, overload.results, strict=False):
        if out and (out.dtype, out.ndim) == type and out.size:
            words[at : at + 1 + out.ndim], offered[out.address] = (out.address, *out.shape), out
    try:
        driver.check_process()
        where = device.number, device.context, device.pool
        matched = native.run_cuda(overload.cuda_address, *where, start, start + 8 * reports.start)
    finally:
        fresh = {
            words[at]: Allocation(device, words[at])
            for at in reports
            if words[at] and words[at] not in offered
        }
    if not matched:
        return None
    return [
        offered.get(words[at])
        or DeviceArray.dense(fresh[words[at]], dtype, tuple(words[at + 1 : at + 1 + rank]))
        for at, (dtype, rank) in zip(reports, overload.results, strict=True)
    ]
