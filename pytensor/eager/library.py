"""The ops behind eager tensors, which are prebuilt when opkiln is installed.

They are ordinary ops, in the few canonical forms that `primitives` reduces every call to.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import product
from typing import Any

from ...ir import dtypes
from ...ir.dtypes import BOOL, F32, F64, I64, SUPPORTED, WORDS, DType
from ...ir.scalar import REDUCTIONS, SCALAR_OPS, sum_dtype
from ..core.array import Array
from ..core.backend import current
from ..functions.elementwise import where
from ..ops import Op
from .shards import ANY_LAYOUT, CLAMP, HALF_OPS, IN_PLACE, op_name, scalar_forms, widened_sums

_RANKS = {"v": "[n]", "s": "[]"}


@cache
def definitions(cuda: bool) -> dict[str, dict[str, Callable[[], Op[...]]]]:
    """The ops of each shard, by name. Each is made when it is wanted."""
    shards: defaultdict[str, dict[str, Callable[[], Op[...]]]] = defaultdict(dict)
    stored = [*SUPPORTED, dtypes.bfloat16()]
    computed = [dtype for dtype in stored if not dtypes.is_half(dtype)]

    def define(shard: str, form: str, over: Iterable[DType], signature: str, body: Any) -> None:
        for dtype in over:
            typed = signature.replace("T", dtypes.name(dtype))
            shards[shard][op_name(form, dtype)] = partial(Op, body, [typed])

    def elementwise(shard: str, over: list[DType], signature: str, body: Any) -> None:
        define(shard, shard, over, signature, body)
        if cuda:  # The CPU's driver walks other layouts itself.
            define(shard, "nested", over, signature.replace("[n]", "[a, b, c]"), body)

    def with_scalars(fn: str, over: list[DType], operands: list[str], body: Any) -> None:
        elementwise(fn, over, ", ".join(f"{x}[n]" for x in operands), body)
        for dtype in () if cuda else over:
            for form in scalar_forms(fn, dtype):
                typed = (x + _RANKS[letter] for x, letter in zip(operands, form, strict=True))
                elementwise(f"{fn}_{form}", [dtype], ", ".join(typed), body)

    for fn, scalar in SCALAR_OPS.items():
        operands = ["bool", "T", "T"] if fn == "where" else ["T"] * scalar.arity
        offered = stored if fn in HALF_OPS else computed
        taken = [dtype for dtype in offered if dtypes.kind(dtype) in scalar.kinds]
        with_scalars(fn, taken, operands, partial(_map, fn))
    for target in stored:
        shard, sources = op_name("to", target), [d for d in stored if d != target]
        elementwise(shard, sources, "T[n]", partial(_cast, target))
    for fn in REDUCTIONS:
        define(fn, "rows", computed, "T[outer, n]", partial(_reduce, fn))
        define(fn, "columns", computed, "T[outer, n, inner]", partial(_reduce, fn))
    for fn in ("sum", "prod"):
        define(f"cumulative_{fn}", "rows", computed, "T[outer, n]", partial(_cumulative, fn))
        define(
            f"cumulative_{fn}", "columns", computed, "T[outer, n, inner]", partial(_cumulative, fn)
        )
    multiplied = stored if cuda else computed
    define("matmul", "plain", multiplied, "T[b, n, k], T[b, k, m]", lambda x, y: x @ y)
    define("matmul", "transposed", multiplied, "T[b, n, k], T[b, m, k]", lambda x, y: x @ y.mT)
    define("gather", "rows", WORDS, "T[outer, n], i64[m]", _gather)
    define("gather", "columns", WORDS, "T[outer, n, inner], i64[m]", _gather)
    define("repeat", "repeat", WORDS, "T[n], i64[n], i64", _repeat)
    define("select", "select", WORDS, "T[n], bool[n]", lambda x, mask: x[mask])
    for rank, sizes in enumerate(["n", "m, n", "k, m, n"], 1):
        define("nonzero", f"rank{rank}", [BOOL], f"T[{sizes}]", lambda mask: mask.nonzero())
    define("indices", "inside", [I64], "T[n], T", _is_inside)
    define("iota", "iota", [I64], "T", lambda n: current().iota(n.as_size()))
    real = [dtype for dtype in stored if dtype.kind != "c"]
    for op in ("arrange", "order"):
        for form, descending in (("ascending", 0), ("descending", 1)):
            body = partial(_sort, op, descending)
            define("sort", f"{op}_{form}", real, "T[outer, n], i64[k]", body)
    for side in ("left", "right"):
        define("search", side, real, "T[n], T[m]", partial(_search, side))
    for fn, over in (("set", WORDS), ("add", stored)):
        for form, inner in (("rows", ""), ("columns", ", inner")):
            signature = f"T[outer, n{inner}], T[outer, m{inner}], i64[m]"
            define(IN_PLACE, f"{fn}_{form}", over, signature, partial(_scatter, fn))
    if cuda:
        for left, right in product(stored, stored):
            if (sums := widened_sums(left, right)) is not None:
                for form, sizes in (("plain", "k, m"), ("transposed", "m, k")):
                    signature = f"T[b, n, k], {dtypes.name(right)}[b, {sizes}]"
                    body = partial(_widening_matmul, sums, form == "transposed")
                    define("matmul", f"{op_name('by', right)}_{form}", [left], signature, body)
        for word in WORDS:
            define("fill", "fill", [word], "T", partial(_fill, word))
        define(IN_PLACE, "flat", WORDS, "T[n], T[n]", lambda target, x: x)
        define(IN_PLACE, "nested", WORDS, "T[a, b, c, d, e], T[a, b, c, d, e]", lambda target, x: x)
        define(IN_PLACE, "transposed", WORDS, "T[b, m, n], T[b, n, m]", lambda target, x: x.mT)
    else:
        define(ANY_LAYOUT, "plain", [F32, F64], "T[n, k], T[k]", lambda x, y: x @ y)
        with_scalars(CLAMP, computed, ["T"] * 3, _clamp)
        elementwise("fill", [*WORDS], "T[n], T[]", _filled_like)
        define("gather", "across", WORDS, "T[outer, n], i64[m]", _gather_across)
        define("indices", "offsets", [I64], "T[n], T, T", _offsets)
        define("select", "rows", WORDS, "T[n, m], bool[n]", lambda x, mask: x[mask])
        define("select", "columns", WORDS, "T[m, n], bool[n]", lambda x, mask: x[:, mask])
    return shards


def _map(fn: str, *operands: Array) -> Array:
    return current().map(fn, operands, [x.dtype for x in operands])


def _clamp(x: Array, least: Array, greatest: Array) -> Array:
    return current().clamp(x, least, greatest, x.dtype)


def _cast(dtype: DType, x: Array) -> Array:
    return current().cast(x, dtype)


def _filled_like(x: Array, element: Array) -> Array:
    return current().filled_like(x, element)


def _reduce(fn: str, x: Array) -> Array:
    dtype = sum_dtype(x.dtype) if fn in ("sum", "prod") else x.dtype
    return current().reduce(fn, x, (1,), dtype)


def _cumulative(fn: str, x: Array) -> Array:
    return current().apply("cumulative", x, fn=fn, axis=1)


def _widening_matmul(sums: DType, is_transposed: bool, x: Array, y: Array) -> Array:
    return current().matmul(_cast(sums, x), _cast(sums, y.mT if is_transposed else y))


def _fill(dtype: DType, number: Any) -> Any:
    return number.to(dtype)


def _scatter(fn: str, x: Array, values: Array, indices: Array) -> Array:
    current().scatter(fn, result := _cast(x.dtype, x), result, values, [indices], 1)
    return result


def _sort(op: str, descending: int, x: Array, ranks: Array) -> Array:
    return current().apply(op, x, ranks, descending=descending)


def _search(side: str, table: Array, queries: Array) -> Array:
    return current().apply("search", table, queries, side=side)


def _is_inside(indices: Array, size: Any) -> Array:
    return current().reduce("min", (indices >= -size) & (indices < size), (0,), BOOL)


def _offsets(indices: Array, size: Any, stride: Any) -> Array:
    """From an axis's lowest address, for indices that are wrapped and clamped as in a gather."""
    places = where(indices < 0, indices + size, indices).clip(0, size - 1)
    offsets: Array = where(stride < 0, places - (size - 1), places) * stride
    return offsets


def _repeat(x: Array, ends: Array, size: Any) -> Array:
    return current().apply("repeat", x, ends, size=size.as_size())


def _gather(x: Array, indices: Array) -> Array:
    return current().gather(x, [indices], 1)


def _gather_across(x: Array, indices: Array) -> Array:
    return current().gather(x.T, [indices], 0)
