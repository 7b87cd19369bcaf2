"""A call's arguments against an op's signatures: binding, converting, and explaining a mismatch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import dtypes
from .pytorch import check_untracked

#: DLPack's device types for CUDA's own and managed memory.
_DLPACK_GPU_MEMORY = (2, 13)


class Parameter(NamedTuple):
    name: str
    dtype: str
    #: Numbers and names, or None for a scalar.
    shape: Sequence[int | str] | None
    written: bool = False
    #: Whether it may have more axes than `shape`.
    batched: bool = False

    @property
    def code(self) -> int:
        """Its word in the table that `codegen.runtime.entry` reads."""
        return dtypes.code(dtypes.parse(self.dtype)) if self.shape is None else -self.written

    def __str__(self) -> str:
        sizes = ", ".join([*["..."] * self.batched, *map(str, self.shape or ())])
        return self.dtype + ("" if self.shape is None else f"[{sizes}]")


def type_text(entry: Mapping[str, Any]) -> str:
    """The type of an argument or a result in a manifest, as a signature has it."""
    return str(Parameter("", entry["dtype"], entry["shape"]))


def written_names(entry: Mapping[str, Any]) -> list[str]:
    """The arguments that an overload in a manifest writes."""
    return [x["name"] for x in entry["arguments"] if x.get("written")]


def returns_none(entry: Mapping[str, Any]) -> bool:
    return not entry["results"] and not entry["returns_tuple"]


def outcome_text(entry: Mapping[str, Any]) -> str:
    """What an overload in a manifest returns and writes, such as "f64[]; writes u"."""
    gives, written = ", ".join(map(type_text, entry["results"])), ", ".join(written_names(entry))
    gives = f"({gives})" if entry["returns_tuple"] else gives or "None"
    return f"{gives}; writes {written}" if written else gives


class Overload:
    """One function of an artifact. An address is 0 where it has no code for that target."""

    def __init__(self, entry: Mapping[str, Any], address: Callable[[str], int]) -> None:
        symbols = entry["symbol"], entry["cuda_symbol"]
        self.address, self.cuda_address = (address(name) if name else 0 for name in symbols)
        self.parameters = [
            Parameter(p["name"], p["dtype"], p["shape"], p.get("written", False))
            for p in entry["arguments"]
        ]
        self.writes = any(p.written for p in self.parameters)
        #: The dtype and the rank of each result.
        self.results = [(dtypes.parse(r["dtype"]), len(r["shape"] or ())) for r in entry["results"]]
        #: Whether a result is bf16, for which NumPy has no dtype unless ml_dtypes is installed.
        self.lacks_dtype = any(dtype is dtypes.BF16_STAND_IN for dtype, _ in self.results)
        self.returns_tuple: bool = entry["returns_tuple"]
        self.sized_by_data: bool = entry["sized_by_data"]
        self.structure = entry.get("structure")
        #: What makes that of its tensors.
        self.build: Callable[[Sequence[Any]], Any] | None = None
        if self.structure:
            from .structures import builder

            self.build = builder(self.structure)

    def row(self, is_strict: bool = False) -> list[int]:
        """What follows its address in the table that `codegen.runtime.entry` reads."""
        units = sum(size == 1 for p in self.parameters for size in p.shape or ())
        head = len(self.parameters), len(self.results), int(self.returns_tuple)
        return [*head, units if is_strict else -1, *(p.code for p in self.parameters)]


def bind(
    op: str,
    names: Sequence[str],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> list[Any]:
    """The arguments in order."""
    if len(args) == len(names) and not kwargs:
        return [*args]
    expected = f"{op} takes {len(names)} argument{'s' * (len(names) != 1)} ({', '.join(names)})"
    if len(args) > len(names):
        raise TypeError(f"{expected}, got {len(args)}")
    for name in kwargs:
        if name not in names[len(args) :]:
            raise TypeError(
                f"{expected}, got {'two values for' if name in names else 'unknown'} {name}"
            )
    kwargs = {**defaults, **kwargs}
    if missing := [name for name in names[len(args) :] if name not in kwargs]:
        raise TypeError(f"{expected}, but {', '.join(missing)} is missing")
    return [*args, *(kwargs[name] for name in names[len(args) :])]


def is_on_gpu(x: Any) -> bool:
    if hasattr(type(x), "__dlpack_device__"):
        return x.__dlpack_device__()[0] in _DLPACK_GPU_MEMORY
    return hasattr(x, "__cuda_array_interface__")


def any_array(x: Any) -> Any:
    """Another library's array as storage of our own, wherever it is."""
    if type(x) is np.ndarray:
        return host_array(x)
    check_untracked(x)
    if not is_on_gpu(x):
        return host_array(x)
    from .cuda.exchange import import_array

    return import_array(x)


def host_array(x: Any) -> Any:
    """`x` as a plain ndarray in native byte order, sharing its memory where that is possible."""
    if type(x) is not np.ndarray:
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(x, masked.MaskedArray):
            raise TypeError("a masked array would lose its mask; pass `x.filled(...)` or `x.data`")
        only_dlpack = hasattr(x, "__dlpack__") and not hasattr(x, "__array__")
        x = np.from_dlpack(x) if only_dlpack else np.asarray(x)
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def write_problem(x: Any, array: Any) -> tuple[type[Exception], str] | None:
    """Why a write to `array`, the storage that stands for the argument `x`, cannot be made."""
    if isinstance(x, list | tuple | range):
        return TypeError, f"is a {type(x).__name__}; pass an array"
    if isinstance(x, int | float | complex | np.generic) or getattr(x, "_is_scalar", False):
        return TypeError, "is a scalar; pass a 0-d array"
    if isinstance(x, np.ndarray) and not x.dtype.isnative:
        return TypeError, "is byte-swapped; pass an array in native byte order"
    # Not every library heeds `copy=False`, but two copies are never at one address.
    is_ours = isinstance(x, np.ndarray) or hasattr(type(x), "_storage")
    if not is_ours and array.size and _address(any_array(x)) != _address(array):
        return (
            TypeError,
            f"converts to a copy, as its type is {type(x).__name__}; pass an array",
        )
    return None if is_writable(array) else (ValueError, "is read-only")


def is_writable(array: Any) -> bool:
    return bool((array.flags if isinstance(array, np.ndarray) else array).writeable)


def _address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.address)


def number_types(dtype: dtypes.DType) -> tuple[type, ...]:
    """The Python types that a scalar parameter accepts. Inside the op it acts as the last."""
    return (bool, int, float, complex)[: {"b": 1, "f": 3, "c": 4}.get(dtypes.kind(dtype), 2)]


def python_number(x: Any) -> Any:
    """NumPy's scalars and subclasses of numbers as plain numbers, and anything else as it is."""
    if isinstance(x, np.generic):
        return x.item()
    kinds: tuple[type, ...] = (bool, int, float, complex)
    return next((kind(x) for kind in kinds if isinstance(x, kind)), x)


def unboxed(x: Any) -> Any:
    """As `python_number`, and also the element of a 0-d ndarray or Tensor."""
    is_ours = type(x) is np.ndarray or hasattr(type(x), "_storage")
    return x.item() if is_ours and not x.ndim and x.dtype.kind != "O" else python_number(x)


def number_problem(dtype: dtypes.DType, x: Any) -> tuple[type[Exception], str] | None:
    """Why a scalar parameter cannot take `x`, if it cannot."""
    if type(x) not in number_types(dtype):
        return TypeError, "; it takes a Python number of that kind"
    most = sys.float_info.max
    lo, hi = dtypes.integer_range(dtype) if dtype.kind in "biu" else (-most, most)
    return (
        (OverflowError, ", which is out of its range")
        if type(x) is int and not lo <= x <= hi
        else None
    )
