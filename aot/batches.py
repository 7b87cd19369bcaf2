"""Brings any batch axes to the two that machine code has, by views wherever the strides allow.

An argument is `[B0, B1, *core]`, or with its core along another axis than the last `[B0, n, B1]`.
Arguments are ndarrays or Tensors, so this uses only the Array API.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .arguments import Parameter
from .interface import Case


class Batch:
    def __init__(self, op: str, case: Case, values: Sequence[Any], axis: int) -> None:
        self._op, self._values = op, values
        #: By their positions, the batched arguments with their cores last, and the ranks of those.
        self._moved, self._ranks = dict[int, Any](), dict[int, int]()
        shapes = {}
        for n, (parameter, x) in enumerate(zip(case.parameters, values, strict=True)):
            if parameter.batched:
                rank = self._ranks[n] = len(parameter.shape or ())
                is_moved = rank == 1 and axis % x.ndim != x.ndim - 1
                self._moved[n] = _xp(x).moveaxis(x, axis, -1) if is_moved else x
                shapes[parameter.name] = self._moved[n].shape[: x.ndim - rank]
        try:
            self.shape = np.broadcast_shapes(*shapes.values())
        except ValueError:
            listed = " and ".join(f"{shape} of {name}" for name, shape in shapes.items())
            raise ValueError(f"{op}: the batch axes {listed} do not broadcast") from None
        #: How many batch axes come before the core of a result.
        self._before = axis % (len(self.shape) + 1)
        self.is_columns = math.prod(self.shape[self._before :]) != 1
        self._split = self._before if self.is_columns else self._cheapest_split()
        self._written: list[tuple[Any, Any]] = []

    def _cheapest_split(self) -> int:
        """The first at which no more is copied than at any other, as lanes go along B1."""

        def copied(split: int) -> int:
            apart = (n for n in self._moved if not self._collapses(n, split))
            return sum(math.prod(self._core(n)) for n in apart)

        return min(range(len(self.shape)), key=copied) if self.shape[1:] else 0

    def _core(self, n: int) -> tuple[int, ...]:
        x = self._moved[n]
        return tuple(x.shape[x.ndim - self._ranks[n] :])

    def _collapses(self, n: int, split: int) -> bool:
        x = getattr(self._moved[n], "_storage", self._moved[n])
        own = [0 if size == 1 else stride for size, stride in zip(x.shape, x.strides, strict=True)]
        own = own[: x.ndim - self._ranks[n]]
        axes = list(zip(self.shape, [0] * (len(self.shape) - len(own)) + own, strict=True))
        groups = ([axis for axis in part if axis[0] != 1] for part in (axes[:split], axes[split:]))
        return all(a == size * b for group in groups for (_, a), (size, b) in pairwise(group))

    def arguments(self, parameters: Sequence[Parameter]) -> list[Any]:
        """For the machine code that has these `parameters`."""
        pair = math.prod(self.shape[: self._split]), math.prod(self.shape[self._split :])
        values = list(self._values)
        for n, x in self._moved.items():
            xp, whole = _xp(x), (*self.shape, *self._core(n))
            if parameters[n].written and math.prod(x.shape) != math.prod(whole):
                text = f"writes to {parameters[n].name}, which must have all the batch axes"
                raise ValueError(f"{self._op} {text}, {self.shape}")
            x = x if math.prod(x.shape) == math.prod(whole) != 0 else xp.broadcast_to(x, whole)
            values[n] = flat = x.reshape((*pair, *self._core(n)))
            if parameters[n].written and not self._collapses(n, self._split):
                self._written.append((x, flat))
            if self.is_columns and self._ranks[n]:
                values[n] = flat.mT
            if parameters[n].written and not math.prod(whole):
                values[n] = xp.empty_like(values[n])
        return values

    def results(self, tensors: Sequence[Any]) -> list[Any]:
        """It also writes back the arguments that were copied."""
        for original, copy in self._written:
            original[...] = copy.reshape(original.shape)
        before, after = self.shape[: self._before], self.shape[self._before :]
        cores = (x.shape[1:-1] if self.is_columns else x.shape[2:] for x in tensors)
        return [x.reshape((*before, *core, *after)) for x, core in zip(tensors, cores, strict=True)]


def whole_arrays(
    case: Case, places: Sequence[int], axis_place: int | None, runs: Sequence[Callable[..., Any]]
) -> Callable[..., Any]:
    """The quick way for C-ordered ndarrays with the same batch axes, and otherwise NotImplemented.

    It takes the values of a call, and `runs` the machine code for rows or for columns on them.
    """
    ranks = [(n, len(x.shape or ())) for n, x in enumerate(case.parameters) if x.batched]
    code = case.any_code

    def route(*values: Any) -> Any:
        given, batch = [values[n] for n in places], None
        if type(axis := -1 if axis_place is None else values[axis_place]) is not int:
            return NotImplemented
        for n, rank in ranks:
            x = given[n]
            if type(x) is not np.ndarray or not x.flags.c_contiguous or x.ndim < rank:
                return NotImplemented
            shape, count = x.shape, x.ndim - rank
            if not -count - 1 <= axis <= count:
                return NotImplemented
            at = axis % (count + 1)
            before, core, after = shape[:at], shape[at : at + rank], shape[at + rank :]
            if (batch := batch or (before, after)) != (before, after):
                return NotImplemented
            rows, columns = math.prod(before), math.prod(after)
            given[n] = x.reshape((1, rows, *core) if columns == 1 else (rows, *core, columns))
        if (result := runs[columns != 1](*given)) is NotImplemented or result is None:
            return result
        own = slice(2, None) if columns == 1 else slice(1, -1)
        if not code.returns_tuple:
            return result.reshape(before + result.shape[own] + after)
        result = tuple([x.reshape(before + x.shape[own] + after) for x in result])
        return code.build(result) if code.build else result

    return route


def _xp(x: Any) -> Any:
    return x.__array_namespace__()
