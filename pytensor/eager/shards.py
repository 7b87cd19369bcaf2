"""Finds the prebuilt kernels of `library`. Each shard is verified and loaded on first use."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from ...aot.arguments import Overload
from ...aot.format.artifact import SUFFIX
from ...ir import dtypes
from ...ir.dtypes import DType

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


class _Tensors:
    """Eager tensors and pickles as `aot.calls` needs them, imported only when it does."""

    def wrap(self, storage: Any) -> Any:
        from .primitives import wrap

        return wrap(storage)

    def assign(self, target: Any, source: Any) -> None:
        self.wrap(target)._backend.copy(source, target)

    def reduce(self, library: Library, name: str | None) -> tuple[Any, ...]:
        from ..pickles import of_code

        return of_code(library, name)


TENSORS = _Tensors()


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

        library, name = _shard(cpu_shard(shard, dtype)), op_name(form, dtype)
        entry = library.manifest["ops"][name]
        silent = [o | {"results": [], "returns_tuple": True} for o in entry["overloads"]]
        return CompiledOp(name, entry | {"overloads": silent}, library.address, TENSORS).__call__
    return _shard(cpu_shard(shard, dtype)).op(op_name(form, dtype), TENSORS).__call__


@cache
def address(shard: str, dtype: DType) -> int:
    """The C function of a 1-D elementwise op."""
    library = _shard(cpu_shard(shard, dtype))
    return library.address(library.manifest["ops"][op_name(shard, dtype)]["overloads"][0]["symbol"])


@cache
def cuda_overload(shard: str, form: str, dtype: DType) -> Overload:
    """Prebuilt if the install asked for that, and otherwise compiled by itself into the cache."""
    name = op_name(form, dtype)
    if os.path.exists(os.path.join(FOLDER, CUDA_PREFIX + shard + SUFFIX)):
        loaded = _shard(CUDA_PREFIX + shard)
    else:
        from ...aot.building.build import Job
        from ...aot.building.targets import these_gpus
        from .library import definitions

        funcs = definitions(cuda=True)[shard][name]().__opkiln_ir__(name)
        loaded = Job(
            f"{shard} ({form}, {dtype})", funcs, these_gpus(), in_place=shard == IN_PLACE
        ).load()
    entry = loaded.manifest["ops"][name]["overloads"][0]
    return Overload(entry | {"results": []} if shard == IN_PLACE else entry, loaded.address)


@cache
def _shard(name: str) -> Library:
    from ...aot.loader import Library

    try:
        return Library(os.path.join(FOLDER, name + SUFFIX))
    except FileNotFoundError as error:
        error.add_note(
            "opkiln's prebuilt kernels are incomplete: install it again, or run `make build`"
        )
        raise
