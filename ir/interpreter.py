"""Runs IR by each op's NumPy reference. This is the oracle for tests; the product never runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .definition import Trait
from .expr import Expr, Size, Symbol
from .graph import Func, Operation, Region, Value
from .sizes import substitute


def interpret(func: Func, *arguments: Any) -> tuple[Any, ...]:
    """The results, and then what each written argument ends up holding. None is changed."""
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
        if op.has(Trait.LOOP):
            return (self._while if op.has(Trait.MASKED) else self._for)(op, operands)
        if op.has(Trait.BRANCHES):
            return self._step(op["then" if operands[0] else "otherwise"], ())
        given = (key for key in op.attributes if key != op.definition.symbol)
        assert op.definition.reference, f"{op.name} has no reference"
        with np.errstate(all="ignore"):
            result = op.definition.reference(*operands, **{k: self._evaluate(op[k]) for k in given})
        if op.symbol is None:
            return [result] if op.results else []
        size, *results = result
        self.sizes[op.symbol] = int(size)
        return list(results)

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
            states = [np.where(running.T, x.T, old.T).T if running.ndim else x for x, old in pairs]
        return states[1:]
