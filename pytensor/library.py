"""The ops behind eager tensors, which are prebuilt when opkiln is installed.

They are ordinary ops, in the few canonical forms that `eager` brings every call to.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

from ..ir import dtypes
from ..ir.dtypes import BOOL, I64, SUPPORTED, WORDS, DType
from ..ir.scalar import REDUCTIONS, SCALAR_OPS, sum_dtype
from .array import Array
from .backend import current
from .ops import Op
from .shards import op_name


def definitions() -> dict[str, dict[str, Op]]:
    """The ops of each shard, by name."""
    shards: defaultdict[str, dict[str, Op]] = defaultdict(dict)

    def define(shard: str, form: str, over: Iterable[DType], signature: str, body: Any) -> None:
        for dtype in over:
            typed = signature.replace("T", dtypes.name(dtype))
            shards[shard][op_name(form, dtype)] = Op(body, [typed])

    for fn, scalar in SCALAR_OPS.items():
        signature = "bool[n], T[n], T[n]" if fn == "where" else ", ".join(["T[n]"] * scalar.arity)
        define(
            fn, fn, (d for d in SUPPORTED if d.kind in scalar.kinds), signature, partial(_map, fn)
        )
    for target in SUPPORTED:
        shard, sources = op_name("to", target), (d for d in SUPPORTED if d != target)
        define(shard, shard, sources, "T[n]", partial(_cast, target))
    for fn in REDUCTIONS:
        define(fn, "rows", SUPPORTED, "T[outer, n]", partial(_reduce, fn))
        define(fn, "columns", SUPPORTED, "T[outer, n, inner]", partial(_reduce, fn))
    define("matmul", "plain", SUPPORTED, "T[b, n, k], T[b, k, m]", lambda x, y: x @ y)
    define("matmul", "transposed", SUPPORTED, "T[b, n, k], T[b, m, k]", lambda x, y: x @ y.mT)
    define("gather", "rows", WORDS, "T[outer, n], i64[m]", _gather)
    define("gather", "columns", WORDS, "T[outer, n, inner], i64[m]", _gather)
    define("select", "select", WORDS, "T[n], bool[n]", lambda x, mask: x[mask])
    for rank, sizes in enumerate(["n", "m, n", "k, m, n"], 1):
        define("nonzero", f"rank{rank}", [BOOL], f"T[{sizes}]", lambda mask: mask.nonzero())
    define("iota", "iota", [I64], "T", lambda n: current().iota(n.as_size()))
    return shards


def _map(fn: str, *operands: Array) -> Array:
    return current().map(fn, operands, [x.dtype for x in operands])


def _cast(dtype: DType, x: Array) -> Array:
    return x.astype(dtype)


def _reduce(fn: str, x: Array) -> Array:
    return current().reduce(fn, x, (1,), sum_dtype(x.dtype) if fn in ("sum", "prod") else x.dtype)


def _gather(x: Array, indices: Array) -> Array:
    return current().gather(x, [indices], 1)
