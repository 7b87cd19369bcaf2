"""What each op means, in NumPy. This is the oracle for tests; the product never runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .dtypes import F32, is_half
from .errors import CHECK_ERRORS
from .expr import Expr, Size, Symbol
from .graph import Func, Operation, Region, Value
from .scalar import REDUCTIONS, SCALAR_OPS, cast
from .shapes import require_now
from .sizes import substitute


def interpret(func: Func, *arguments: Any) -> tuple[Any, ...]:
    """The results of `func` for arguments that match its signature."""
    return _Interpreter(func, arguments).run(func.operations, func.results)


class _Interpreter:
    def __init__(self, func: Func, arguments: Sequence[Any]) -> None:
        pairs = zip(func.arguments.values(), arguments, strict=True)
        self.values = {x: np.asarray(argument, x.type.dtype) for x, argument in pairs}
        self.sizes: dict[Symbol, Size] = {
            size: actual
            for x, array in self.values.items()
            for size, actual in zip(x.type.shape, array.shape, strict=True)
            if isinstance(size, Symbol)
        }

    def run(self, operations: list[Operation], results: Sequence[Value]) -> tuple[Any, ...]:
        for op in operations:
            given = self._results(op, [self.values[x] for x in op.operands])
            self.values.update(zip(op.results, map(np.asarray, given), strict=True))
        return tuple(self.values[x] for x in results)

    def _results(self, op: Operation, operands: list[Any]) -> Sequence[Any]:
        match op.name:
            case "read":
                self.sizes[op["symbol"]] = int(operands[0])
                return ()
            case "let":
                self.sizes[op["name"]] = self._evaluate(op["value"])
                return ()
            case "stride":
                self.sizes[op["symbol"]] = operands[0].strides[op["axis"]]
                return ()
            case "nonzero":
                self.sizes[op["symbol"]] = int(np.count_nonzero(operands[0]))
                return np.nonzero(operands[0])
            case "for":
                return self._for(op, operands)
            case "while":
                return self._while(op, operands)
        attributes = {key: self._evaluate(value) for key, value in op.attributes.items()}
        with np.errstate(all="ignore"):
            result = _MEANINGS[op.name](*operands, **attributes)
        return [result] if op.results else []

    def _evaluate(self, attribute: Any) -> Any:
        if isinstance(attribute, tuple):
            return tuple(map(self._evaluate, attribute))
        return substitute(attribute, self.sizes) if isinstance(attribute, Expr) else attribute

    def _step(self, body: Region, states: Sequence[Any]) -> tuple[Any, ...]:
        self.values.update(zip(body.arguments, states, strict=True))
        return self.run(body.operations, body.results)

    def _for(self, op: Operation, states: Sequence[Any]) -> list[Any]:
        types = [x.type for x in op.results[len(states) :]]
        stacks = [np.empty(self._evaluate(type.shape), type.dtype) for type in types]
        for i in range(self._evaluate(op["count"])):
            self.sizes[op["counter"]] = i
            given = self._step(op["body"], states)
            states, ys = given[: len(states)], given[len(states) :]
            for stack, axis, y in zip(stacks, op["axes"], ys, strict=True):
                np.moveaxis(stack, axis, 0)[i] = y
        return [*states, *stacks]

    def _while(self, op: Operation, states: list[Any]) -> list[Any]:
        while (running := states[0]).any():
            pairs = zip(self._step(op["body"], states), states, strict=True)
            states = [np.where(running.T, new.T, old.T).T for new, old in pairs]
        return states[1:]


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
