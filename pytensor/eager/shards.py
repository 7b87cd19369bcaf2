"""Finds the prebuilt kernels of `library`. Each shard is verified and loaded on first use."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from ...aot.format.artifact import SUFFIX
from ...ir import dtypes
from ...ir.dtypes import DType
from ...ir.scalar import SCALAR_OPS
from ..pickles import TENSORS

if TYPE_CHECKING:
    from ...aot.loader import Library

FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "prebuilt")
CUDA_PREFIX = "cuda_"
#: The shard whose ops write to their first argument.
IN_PLACE = "assign"
#: The shard whose kernels have a version for each layout, and one for short rows.
ANY_LAYOUT = "matvec"
#: The scalar ops with kernels for f16 and bf16. The others use those of f32.
HALF_OPS = ("add", "subtract", "multiply", "divide", "negative", "abs", "where", "nextafter")
#: The name of `Backend.clamp` among the elementwise ops.
CLAMP = "clamp"
_CHEAP = 4


def op_name(form: str, dtype: DType) -> str:
    return f"{form}_{dtypes.name(dtype)}"


def scalar_forms(fn: str, dtype: DType) -> tuple[str, ...]:
    """The CPU's further forms of an elementwise op, with "s" for a scalar and "v" for a vector.

    They are for ops that are bound by their loads, and for a divisor, by which they multiply.
    """
    if fn in ("where", CLAMP):
        return ("vss",) if fn == CLAMP else ("vvs", "vsv", "vss")
    if fn in ("floor_divide", "remainder"):
        return ("vs",) if dtype.kind in "iu" else ()
    return ("vs", "sv") if SCALAR_OPS[fn].arity == 2 and SCALAR_OPS[fn].cost <= _CHEAP else ()


def working_dtype(fn: str, dtype: DType) -> DType:
    """That of the kernel for an elementwise op."""
    return dtypes.F32 if dtypes.is_half(dtype) and fn not in HALF_OPS else dtype


@cache
def kernel(shard: str, form: str, dtype: DType) -> Callable[..., Any]:
    """An op that takes and gives ndarrays."""
    if shard == IN_PLACE:
        from ...aot.calls import CompiledOp

        library, name = load(shard), op_name(form, dtype)
        entry = library.manifest["ops"][name]
        silent = [o | {"results": [], "returns_tuple": True} for o in entry["overloads"]]
        return CompiledOp(name, entry | {"overloads": silent}, library.address, TENSORS).__call__
    return load(shard).op(op_name(form, dtype), TENSORS).__call__


@cache
def address(shard: str, dtype: DType, form: str | None = None) -> int:
    """The C function of an op. An elementwise one has a single form."""
    library = load(shard)
    entry = library.manifest["ops"][op_name(form or shard, dtype)]
    return library.address(entry["overloads"][0]["symbol"])


def is_sized_by_data(shard: str, form: str, dtype: DType) -> bool:
    from ...aot.arguments import Overload

    library = load(shard)
    entry = library.manifest["ops"][op_name(form, dtype)]
    return Overload(entry["overloads"][0], library.address).sized_by_data


def is_prebuilt(name: str) -> bool:
    return os.path.exists(os.path.join(FOLDER, name + SUFFIX))


@cache
def load(name: str) -> Library:
    from ...aot.loader import Library

    try:
        return Library(os.path.join(FOLDER, name + SUFFIX))
    except FileNotFoundError as error:
        error.add_note(
            "opkiln's prebuilt kernels are incomplete: install it again, or run `make build`"
        )
        raise


def widened_sums(left: DType, right: DType) -> DType | None:
    """The dtype in which tensor cores sum the products of these, if they take them."""
    if left == right and dtypes.is_half(left):
        return dtypes.F32
    return dtypes.I32 if all(x.kind in "iu" and x.itemsize == 1 for x in (left, right)) else None
