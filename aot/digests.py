"""Short texts that stand for files and for plain data, and are the same in every process."""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: Up to this many floats follow a digest in full, so that `alike` can compare them.
_MOST_FLOATS = 1 << 14
_MOST_DEPTH = 16
#: How far a computed float may differ between CPUs, or versions of NumPy and Python.
_ULPS = 8


def of_bytes(data: bytes | memoryview) -> str:
    return f"{len(data)}:{zlib.crc32(data):08x}"


def of_data(x: object, roots: Sequence[str] = ()) -> str | None:
    """For a number, a string, or built-in containers of them. Paths are relative to `roots`."""
    floats: list[float] = []

    def spell(x: Any, depth: int) -> str:
        kind = type(x)
        if kind is float:
            floats.append(x)
            return "float"
        if kind is int:
            return hex(x)
        if kind is str:
            root = next((root for root in roots if (x + os.sep).startswith(root + os.sep)), None)
            return f"path {x[len(root) :].replace('.pyc', '.py')!a}" if root else ascii(x)
        if x is None or x is ... or kind in (bool, bytes, range):
            return repr(x)
        if kind in (tuple, list) and set(map(type, x)) == {float}:  # A table may be long.
            floats.extend(x)
            return f"{kind.__name__} of {len(x)} floats"
        if kind is complex:
            items = [x.real, x.imag]
        elif kind is slice:
            items = [x.start, x.stop, x.step]
        elif kind in (set, frozenset):
            items = sorted(x, key=repr)
        elif kind in (tuple, list, dict) and depth < _MOST_DEPTH:
            items = list(x.items()) if kind is dict else x
        else:
            raise TypeError
        return f"{kind.__name__}({','.join(spell(item, depth + 1) for item in items)})"

    try:
        text = spell(x, 0)
    except TypeError:
        return None
    return of_bytes(text.encode()) + (_of_elements(np.array(floats)) if floats else "")


def of_array(x: NDArray[Any]) -> str:
    once = x[(*(np.s_[:1] if stride == 0 else np.s_[:] for stride in x.strides), ...)]
    return of_bytes(f"{x.dtype} {x.shape} {once.shape}".encode()) + _of_elements(once)


def alike(built: str, found: str) -> bool:
    """Equal, but for the last bits of floats that were computed, as `np.exp`'s results are."""
    (head, _, old), (other, _, new) = built.partition(" floats "), found.partition(" floats ")
    if old == new or head != other or len(old) != len(new):
        return built == found
    was, now = (np.frombuffer(bytes.fromhex(text[1:]), text[0]) for text in (old, new))
    changed, info = was.view(f"u{was.itemsize}") != now.view(f"u{was.itemsize}"), np.finfo(old[0])
    return all(
        abs(a - b) <= _ULPS * float(info.eps) * abs(a)
        # One of few digits was written, not computed.
        and info.dtype.type(f"{a:.{info.precision - 3}g}") != a
        for a, b in zip(was[changed].tolist(), now[changed].tolist(), strict=True)
    )


def _of_elements(x: NDArray[Any]) -> str:
    flat = np.ascontiguousarray(x).reshape(-1)
    if flat.dtype.char in "gG" or flat.dtype.names:  # Their padding may hold anything.
        return f" {of_bytes(ascii([str(item) for item in flat.tolist()]).encode())}"
    if flat.dtype.char in "fdFD" and flat.dtype.isnative and flat.size <= _MOST_FLOATS:
        reals = flat.view(flat.dtype.char.lower())
        # A NaN's sign and payload depend on the CPU that made it.
        return (
            f" floats {reals.dtype.char}{np.where(reals != reals, np.nan, reals).tobytes().hex()}"
        )
    return f" {of_bytes(flat.view(np.uint8).data)}"
