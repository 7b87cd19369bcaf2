"""Finds the prebuilt kernels of `library`. Each shard is verified and loaded on first use."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from ..aot.artifact import SUFFIX
from ..ir import dtypes
from ..ir.dtypes import DType

if TYPE_CHECKING:
    from ..aot.loader import Library

FOLDER = os.path.join(os.path.dirname(__file__), "prebuilt")


def op_name(form: str, dtype: DType) -> str:
    return f"{form}_{dtypes.name(dtype)}"


@cache
def kernel(shard: str, form: str, dtype: DType) -> Callable[..., Any]:
    """An op that takes and gives ndarrays."""
    return _shard(shard).op(op_name(form, dtype)).__call__


@cache
def address(shard: str, dtype: DType) -> int:
    """The C function of a 1-D elementwise op."""
    library = _shard(shard)
    return library.address(library.manifest["ops"][op_name(shard, dtype)]["overloads"][0]["symbol"])


@cache
def _shard(name: str) -> Library:
    from ..aot.loader import Library

    try:
        return Library(os.path.join(FOLDER, name + SUFFIX))
    except FileNotFoundError as error:
        error.add_note(
            "opkiln's prebuilt kernels are incomplete: install it again, or run `make build`"
        )
        raise
