"""Finds the prebuilt kernels of `library`. Each shard is verified and loaded on first use."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from ...aot.format.artifact import SUFFIX
from ...ir import dtypes
from ...ir.dtypes import DType
from ..pickles import TENSORS

if TYPE_CHECKING:
    from ...aot.loader import Library

FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "prebuilt")
CUDA_PREFIX = "cuda_"
#: The shard whose ops write to their first argument.
IN_PLACE = "assign"
#: The scalar ops with kernels for f16 and bf16. The others use those of f32.
HALF_OPS = ("add", "subtract", "multiply", "divide", "where", "nextafter")
#: On the CPU, these dtypes have shards of their own, for the baseline instruction set alone.
RARE_SUFFIX = "_rare"
_RARE = ("i8", "i16", "u16", "u32", "c64", "c128")


def op_name(form: str, dtype: DType) -> str:
    return f"{form}_{dtypes.name(dtype)}"


def cpu_shard(shard: str, dtype: DType) -> str:
    """The file that has a shard's kernels for `dtype`. A cast is rare if either side is."""
    is_rare = dtypes.name(dtype) in _RARE or shard.removeprefix("to_") in _RARE
    return shard + RARE_SUFFIX * is_rare


@cache
def kernel(shard: str, form: str, dtype: DType) -> Callable[..., Any]:
    """An op that takes and gives ndarrays."""
    if shard == IN_PLACE:
        from ...aot.calls import CompiledOp

        library, name = load(cpu_shard(shard, dtype)), op_name(form, dtype)
        entry = library.manifest["ops"][name]
        silent = [o | {"results": [], "returns_tuple": True} for o in entry["overloads"]]
        return CompiledOp(name, entry | {"overloads": silent}, library.address, TENSORS).__call__
    return load(cpu_shard(shard, dtype)).op(op_name(form, dtype), TENSORS).__call__


@cache
def address(shard: str, dtype: DType, form: str | None = None) -> int:
    """The C function of an op. An elementwise one has a single form."""
    library = load(cpu_shard(shard, dtype))
    entry = library.manifest["ops"][op_name(form or shard, dtype)]
    return library.address(entry["overloads"][0]["symbol"])


def is_sized_by_data(shard: str, form: str, dtype: DType) -> bool:
    from ...aot.arguments import Overload

    library = load(cpu_shard(shard, dtype))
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
