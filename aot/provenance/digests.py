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
_MAX_FLOATS = 1 << 14
_MAX_DEPTH = 16
#: How far a computed float may differ between CPUs, or versions of NumPy and Python.
_ULPS = 8
#: The same for a whole table, in units of its largest element, as errors grow in `pinv` or `sin`.
_TABLE_ULPS = 1024
#: Rounding moves at least this many elements of a table by like amounts. An edit need not.
_MIN_CHANGED = 4
#: A larger table is compared by the sums of this many runs of its elements.
_RUNS = 1 << 12


def of_bytes(data: bytes | memoryview) -> str:
    return f"{len(data)}:{zlib.crc32(data):08x}"


def of_data(x: object, roots: Sequence[str] = ()) -> str | None:
    """For a number, a string, or built-in containers of them. Paths are relative to `roots`."""
    floats: list[float] = []

    def serialise(x: Any, depth: int) -> str:
        kind = type(x)
        if kind is float:
            floats.append(x)
            return "float"
        if kind is int:
            return hex(x)
        if kind is str:
            root = next((root for root in roots if (x + os.sep).startswith(root + os.sep)), None)
            inside = root and x[len(root) :].replace(".pyc", ".py").replace(os.sep, "/")
            return f"path {inside!a}" if root else ascii(x)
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
        elif kind in (tuple, list, dict) and depth < _MAX_DEPTH:
            items = list(x.items()) if kind is dict else x
        else:
            raise TypeError
        return f"{kind.__name__}({','.join(serialise(item, depth + 1) for item in items)})"

    try:
        text = serialise(x, 0)
    except TypeError:
        return None
    return of_bytes(text.encode()) + (_of_elements(np.array(floats)) if floats else "")


def of_array(x: NDArray[Any]) -> str:
    unbroadcast = x[(*(np.s_[:1] if stride == 0 else np.s_[:] for stride in x.strides), ...)]
    return of_bytes(f"{x.dtype} {x.shape} {unbroadcast.shape}".encode()) + _of_elements(
        unbroadcast, True
    )


def alike(built: str, found: str) -> bool:
    """Equal, but for the rounding of floats that were computed, as `np.exp`'s results are."""
    (head, _, old), (other, _, new) = built.partition(" floats "), found.partition(" floats ")
    if old == new or head != other or not (old and new):
        return built == found
    (form, code, *sizes, before), after = old.split(), new.rpartition(" ")[2]
    if len(before) != len(after) or new.split()[:2] != [form, code]:
        return False
    kind, info = np.dtype("d" if form == "sums" else code), np.finfo(code)
    was, now = (np.frombuffer(bytes.fromhex(text), kind) for text in (before, after))
    changed = was.view(f"u{kind.itemsize}") != now.view(f"u{kind.itemsize}")
    scale = float(sizes[0]) if sizes else float(abs(was[np.isfinite(was)]).max(initial=0))
    was, now, eps = was[changed], now[changed], float(info.eps)
    with np.errstate(all="ignore"):
        errors = abs(was.astype("d") - now)
        relative = errors / abs(was)
    if not np.isfinite(errors).all():
        return False
    # One of few digits is a literal, not computed.
    is_literal = [kind.type(f"{a:.{info.precision - 3}g}") == a for a in was.tolist()]
    if form != "sums" and not any(is_literal) and (relative <= _ULPS * eps).all():
        return True
    if form == "loose" or len(errors) < _MIN_CHANGED or 2 * sum(is_literal) >= len(is_literal):
        return False
    errors.sort()
    return bool(
        errors[-1] <= min(_TABLE_ULPS * eps * scale, 16 * errors[-_MIN_CHANGED])
        and np.sort(relative)[len(relative) // 2] <= eps**0.5
    )


def _of_elements(x: NDArray[Any], is_table: bool = False) -> str:
    """Floats that are no table's are loose: each has a scale of its own."""
    flat = np.ascontiguousarray(x).reshape(-1)
    if flat.dtype.char in "gG" or flat.dtype.names:  # Their padding may hold anything.
        return f" {of_bytes(ascii([str(item) for item in flat.tolist()]).encode())}"
    if flat.dtype.char in "fdFD" and flat.dtype.isnative:
        reals = flat.view(code := flat.dtype.char.lower())
        if flat.size <= _MAX_FLOATS:
            # A NaN's sign and payload depend on the CPU that made it.
            data = np.where(reals != reals, np.nan, reals).tobytes()
            return f" floats {'table' if is_table else 'loose'} {code} {data.hex()}"
        if is_table:
            return _of_runs(reals)
    return f" {of_bytes(flat.view(np.uint8).data)}"


def _of_runs(reals: NDArray[Any]) -> str:
    """The sums have uneven weights, so that the elements' order counts."""
    exact, special = of_bytes(reals.view(np.uint8).data), ""
    if not np.isfinite(largest := max(reals.max(), -reals.min())):
        special = " " + of_bytes(np.array([reals != reals, reals == np.inf, reals == -np.inf]).data)
        reals = np.where(np.isfinite(reals), reals, 0)
        largest = abs(reals).max()
    length = len(reals) // _RUNS
    weights = 1 + np.arange(length) ** 2 % 1021 * 633 % 1021 / 1021
    end = len(reals) - len(reals) % length
    with np.errstate(all="ignore"):
        runs = np.einsum("ij,j->i", reals[:end].reshape(-1, length), weights)
        sums = np.append(runs, (reals[end:] * weights[: len(reals) - end]).sum())
    scale = float(largest) * length**0.5
    return f"{special} floats sums {reals.dtype.char} {scale} {exact} {sums.tobytes().hex()}"
