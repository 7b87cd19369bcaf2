"""What each op means, in NumPy. This is the oracle for tests; the product never runs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .dtypes import F32, is_half
from .errors import CHECK_ERRORS
from .expr import Expr, Size, Symbol
from .graph import Func
from .scalar import REDUCTIONS, SCALAR_OPS, cast
from .shapes import require_now
from .sizes import substitute


def interpret(func: Func, *arguments: Any) -> tuple[Any, ...]:
    """The results of `func` for arguments that match its signature."""
    pairs = zip(func.arguments.values(), arguments, strict=True)
    values = {x: np.asarray(argument, x.type.dtype) for x, argument in pairs}
    sizes: dict[Symbol, Size] = {
        size: actual
        for x, array in values.items()
        for size, actual in zip(x.type.shape, array.shape, strict=True)
        if isinstance(size, Symbol)
    }

    def evaluate(attribute: Any) -> Any:
        if isinstance(attribute, tuple):
            return tuple(map(evaluate, attribute))
        return substitute(attribute, sizes) if isinstance(attribute, Expr) else attribute

    for op in func.operations:
        operands = [values[x] for x in op.operands]
        if op.name == "read":
            sizes[op["symbol"]] = int(operands[0])
        elif op.name == "nonzero":
            values.update(zip(op.results, np.nonzero(operands[0]), strict=True))
            sizes[op["symbol"]] = len(values[op.results[0]])
        else:
            attributes = {key: evaluate(value) for key, value in op.attributes.items()}
            with np.errstate(all="ignore"):
                result = _MEANINGS[op.name](*operands, **attributes)
            if op.results:
                values[op.result] = np.asarray(result)
    return tuple(values[x] for x in func.results)


def _reduce(x: Any, *, fn: str, axes: tuple[int, ...]) -> Any:
    reduction = REDUCTIONS[fn]
    if reduction.gives_index:
        return reduction.reference(x, axes[0])
    return reduction.reference(x, axes, x.dtype, initial=reduction.identity(x.dtype))


def _accumulating(meaning: Callable[..., Any]) -> Callable[..., Any]:
    """Half floats accumulate in f32, and are rounded once."""

    def widened(*operands: Any, **attributes: Any) -> Any:
        if not is_half(operands[0].dtype):
            return meaning(*operands, **attributes)
        result = meaning(*(x.astype(F32) for x in operands), **attributes)
        return result.astype(operands[0].dtype) if result.dtype == F32 else result

    return widened


def _key(x: Any, indices: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    sized = zip(indices, x.shape[axis:], strict=False)
    inside = [np.clip(np.where(i < 0, i + size, i), 0, size - 1) for i, size in sized]
    return (slice(None),) * axis + tuple(inside)


def _insert(x: Any, piece: Any, *, starts: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    spans, result = zip(starts, steps, piece.shape, strict=True), x.copy()
    result[np.ix_(*(start + step * np.arange(size) for start, step, size in spans))] = piece
    return result


def _scatter(x: Any, values: Any, *indices: Any, fn: str, axis: int) -> Any:
    result, key = x.copy(), _key(x, indices, axis)
    if fn == "add":
        np.add.at(result, key, values)
    else:
        result[key] = values
    return result


def _comparable(x: Any) -> Any:
    """NumPy does not put a bf16 NaN last."""
    return x if x.dtype.kind in "biu" else x.astype(np.float64)


def _check(*, condition: int, error: str, message: str, sizes: tuple[int, ...]) -> None:
    require_now(condition, next(e for e in CHECK_ERRORS if e.__name__ == error), message, *sizes)


_MEANINGS: dict[str, Callable[..., Any]] = {
    "constant": lambda value: value,
    "iota": lambda size: np.arange(size),
    "size": lambda value: np.int64(value),
    "map": lambda *operands, fn: SCALAR_OPS[fn].evaluate(*operands),
    "cast": cast,
    "reduce": _accumulating(_reduce),
    "cumulative": _accumulating(lambda x, fn, axis: getattr(np, f"cum{fn}")(x, axis, x.dtype)),
    "matmul": _accumulating(np.matmul),
    "slice": lambda x, axis, start, step, size: x.take(start + step * np.arange(size), axis),
    "permute": np.transpose,
    "expand": np.broadcast_to,
    "reshape": lambda x, shape: x.reshape(shape),
    "concat": lambda *pieces, axis: np.concatenate(pieces, axis),
    "gather": lambda x, *indices, axis: x[_key(x, indices, axis)],
    "insert": _insert,
    "scatter": _scatter,
    "sort": lambda x: np.argsort(_comparable(x), kind="stable"),
    "search": lambda x, y, side: np.searchsorted(_comparable(x), _comparable(y), side),
    "check": _check,
}
