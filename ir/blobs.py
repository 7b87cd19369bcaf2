"""Big constants. A blob is an array that never changes, and is named by the hash of its bytes.

Blobs reach the compiler and the artifact as files, never as text, and are worked on a slab at a
time. So a build holds no further copy of them in memory.
"""

from __future__ import annotations

import hashlib
import math
import mmap
import sys
import tempfile
import weakref
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .dtypes import BOOL, DType
from .limits import check_constant_bytes

#: What `name_of` gives. It is a name in MLIR, in an object file and in a folder.
NAME_PATTERN = "blob_[0-9a-f]{40}"
#: A constant of up to so many bytes is no blob.
_SMALL_BYTES = 4096
_SLAB_BYTES = 8 << 20
#: A smaller file is read, as each mapping holds a file descriptor.
_MAPPED_BYTES = 1 << 20

#: By the `id` of a living array.
_names: dict[int, str] = {}
#: By the place and the layout of what each was copied from.
_snapshots = weakref.WeakValueDictionary[Hashable, NDArray[Any]]()
_mappings = weakref.WeakSet[mmap.mmap]()


def is_blob(array: NDArray[Any]) -> bool:
    return array.nbytes > _SMALL_BYTES and any(array.strides)


def is_fill(array: NDArray[Any]) -> bool:
    """Whether it would be a blob, but is one element, broadcast."""
    return array.nbytes > _SMALL_BYTES and not any(array.strides)


def name_of(array: NDArray[Any]) -> str:
    """It depends on the bytes in C order, and not on the shape or the dtype."""
    if id(array) not in _names:
        digest = hashlib.sha256()
        for data in _bytes_of([array]):
            digest.update(data)
        _named(array, f"blob_{digest.hexdigest()[:40]}")
    return _names[id(array)]


def _named(array: NDArray[Any], name: str) -> NDArray[Any]:
    _names[id(array)] = name
    weakref.finalize(array, _names.pop, id(array), None)
    return array


def slabs(shape: tuple[int, ...], itemsize: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array into parts of a few megabytes, which follow on in C order."""
    row = math.prod(shape[1:]) * itemsize
    if shape and row > _SLAB_BYTES:
        for n in range(shape[0]):
            yield from ((n, *inner) for inner in slabs(shape[1:], itemsize))
    elif shape and row:
        rows = _SLAB_BYTES // row
        yield from ((slice(n, n + rows),) for n in range(0, shape[0], rows))
    else:
        yield (...,)


def have_same_bits(x: NDArray[Any], y: NDArray[Any]) -> bool:
    """They have one shape and one itemsize."""
    word = f"u{min(x.itemsize, 8)}"
    return x is y or all(
        np.array_equal(x[at][..., None].view(word), y[at][..., None].view(word))
        for at in slabs(x.shape, x.itemsize)
    )


def snapshot(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Its elements as they are now, in C order. All the uses of a big array share one copy."""
    check_constant_bytes(array.size * dtype.itemsize)
    if not is_blob(array) or array.dtype != dtype:
        return np.array(array, dtype, order="C")
    key = array.ctypes.data, array.shape, array.strides, dtype
    if (copy := _snapshots.get(key)) is None or not have_same_bits(array, copy):
        copy = _snapshots[key] = array if _is_frozen(array) else np.array(array, order="C")
    return copy


def _is_frozen(array: NDArray[Any]) -> bool:
    """Whether it will do as its own snapshot, as its memory is that of a `bytes`."""
    owner: Any = array
    while type(owner) is np.ndarray:
        owner = owner.base
    return type(owner) is bytes and array.flags.c_contiguous


def assembled(parts: Iterable[NDArray[Any]], dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
    """A new constant, of the elements of each of `parts` in turn.

    A big one lies in a temporary file. So if `parts` is a generator, only one is ever in memory.
    """
    if math.prod(shape) * dtype.itemsize < _MAPPED_BYTES:
        return np.frombuffer(b"".join(_bytes_of(parts)), dtype).reshape(shape)
    with tempfile.TemporaryFile() as file:
        file.writelines(_bytes_of(parts))
        file.flush()
        return np.frombuffer(_mapped(file), dtype).reshape(shape)


class Folder:
    """Blobs as files, which is how processes share them."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def put(self, array: NDArray[Any]) -> None:
        """Processes may race to put the same one."""
        if not (path := self.path / name_of(array)).exists():
            with tempfile.NamedTemporaryFile(dir=self.path, delete=False) as file:
                file.writelines(_bytes_of([array]))
            with suppress(FileExistsError):  # Only Windows raises it.
                Path(file.name).rename(path)

    def get(self, name: str, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
        with (path := self.path / name).open("rb") as file:
            # On Windows a mapping would keep the folder from being deleted.
            is_read = path.stat().st_size < _MAPPED_BYTES or sys.platform == "win32"
            data = file.read() if is_read else _mapped(file)
        return _named(np.frombuffer(data, dtype).reshape(shape), name)


def _mapped(file: IO[bytes]) -> mmap.mmap:
    _mappings.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return mapping


def _bytes_of(arrays: Iterable[NDArray[Any]]) -> Iterator[memoryview]:
    """A slab at a time. The pages that have been read for one are given back after it."""
    taken = 0
    for array in arrays:
        for at in slabs(array.shape, array.itemsize):
            slab = array[at].view(np.uint8) != 0 if array.dtype == BOOL else array[at]
            yield np.ascontiguousarray(slab).reshape(-1).view(np.uint8).data
            if sys.platform != "win32" and (taken := taken + slab.nbytes) >= _MAPPED_BYTES:
                taken = 0
                for mapping in _mappings:
                    mapping.madvise(mmap.MADV_DONTNEED)
