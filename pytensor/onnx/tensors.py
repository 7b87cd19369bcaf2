"""ONNX's element types, and the data of its tensors, which may lie in other files."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ...ir import dtypes
from ...ir.dtypes import BOOL, U8, DType
from ...ir.errors import blaming
from ...ir.limits import check_constant_bytes

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LFS_POINTER = b"version https://git-lfs."
_DATA_FIELDS: list[Any] = [
    x.name for x in TensorProto.DESCRIPTOR.fields if x.name.endswith("_data")
]


def dtype_of(code: int) -> DType:
    """Ours for one of ONNX's element types."""
    return supported(_numpy_dtype(code))


def supported(dtype: DType) -> DType:
    if not is_supported(dtype):
        name = "string" if dtype.hasobject else dtype.name
        raise NotImplementedError(f"opkiln has no {name} tensors")
    return dtype


def is_supported(dtype: DType) -> bool:
    return dtype in dtypes.SUPPORTED or dtypes.is_bfloat16(dtype)


def _numpy_dtype(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise ValueError(f"ONNX {onnx.__version__} has no element type {code}")
    return helper.tensor_dtype_to_np_dtype(code)


@contextmanager
def opened(path: Path) -> Iterator[tuple[BinaryIO, int]]:
    """The file, and its length."""
    if path.exists() and not path.is_file():  # Opening a pipe would wait for its writer.
        raise ValueError(f"{path.name} is not a regular file")
    with path.open("rb") as file:
        if file.peek().startswith(_LFS_POINTER):
            raise ValueError(f"{path.name} is a Git LFS pointer; fetch it with `git lfs pull`")
        yield file, os.fstat(file.fileno()).st_size


def taken_out(tensors: Sequence[TensorProto], model: Path | None) -> list[NDArray[Any]]:
    """The data of each, which is left with only its place among those. `model` is their file."""
    arrays: list[NDArray[Any]] = []
    numeric, total = [x for x in tensors if x.data_type != TensorProto.STRING], 0
    for tensor in numeric:
        with blaming(f"the tensor {tensor.name!r}"):
            check_constant_bytes(total := total + _byte_count(tensor))
    for tensor in numeric:
        with blaming(f"the tensor {tensor.name!r}"):
            array = _data(tensor, model)
        for field in _DATA_FIELDS:
            tensor.ClearField(field)
        # The checker takes a location that starts so for one in memory.
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"#{len(arrays)}")
        arrays.append(array.view(U8).astype(BOOL) if array.dtype == BOOL else array)
    return arrays


def array_of(tensor: TensorProto, taken: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """A tensor of the model has been taken out, and one in ONNX's own functions has not."""
    if tensor.data_type == TensorProto.STRING:  # No operator of ours would read it.
        return np.empty(0, object)
    if tensor.data_location == TensorProto.EXTERNAL:
        return taken[int(tensor.external_data[0].value[1:])]
    return numpy_helper.to_array(tensor)


def _byte_count(tensor: TensorProto) -> int:
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"its shape {tuple(tensor.dims)} has a negative size")
    bits = re.search(r"\d+", _numpy_dtype(tensor.data_type).name)
    return (math.prod(tensor.dims) * (int(bits[0]) if bits else 8) + 7) // 8


def _data(tensor: TensorProto, model: Path | None) -> NDArray[Any]:
    if tensor.data_location == TensorProto.EXTERNAL:
        return _external(tensor, model)
    return numpy_helper.to_array(tensor)


def _external(tensor: TensorProto, model: Path | None) -> NDArray[Any]:
    """It is read and not mapped, as the file may be written again before the op is compiled."""
    if model is None:
        raise ValueError("its data is in another file, so from_onnx needs the model's path")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, count = entries.get("location", ""), _byte_count(tensor)
    offset, length = entries.get("offset", "0"), entries.get("length", str(count))
    if not (offset.isdecimal() and length.isdecimal() and int(length) >= count):
        raise ValueError(
            f"it takes {count:,} bytes, but its data has the offset {offset!r} and the length "
            f"{length!r}"
        )
    with opened(_beside(model, location)) as (file, available):
        if (end := int(offset) + count) > available:
            raise ValueError(
                f"its data ends at byte {end:,} of {location!r}, which has {available:,}; "
                "the file may be truncated"
            )
        file.seek(int(offset))
        data = file.read(count)
    if is_supported(dtype := _numpy_dtype(tensor.data_type)):
        return np.frombuffer(data, dtype).reshape(tensor.dims)
    packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    return numpy_helper.to_array(packed)


def _beside(model: Path, location: str) -> Path:
    """A link may lead to wherever the model's own does, as in Hugging Face's cache."""
    path = Path(os.path.realpath(model.parent / location))
    folders = model.parent.resolve(), model.resolve().parent
    if os.path.isabs(location) or not any(map(path.is_relative_to, folders)):
        raise ValueError(f"its data is at {location!r}, which is outside the model's folder")
    if not path.exists():
        raise FileNotFoundError(f"{model}: its data file {location!r} is missing")
    return path
