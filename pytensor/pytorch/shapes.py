"""The shape function of an overload: its manifest's sizes, evaluated on PyTorch's symbolic ones."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import torch

from ...aot.arguments import Parameter
from .exchange import DTYPES


def _indicator(relation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: int(bool(relation(x, y)))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    "min": lambda *sizes: reduce(torch.sym_min, sizes),
    "max": lambda *sizes: reduce(torch.sym_max, sizes),
    "floordiv": lambda x, y: x // y if y else 0,
    "mod": lambda x, y: x % y if y else 0,
    "lt": _indicator(operator.lt),
    "le": _indicator(operator.le),
    "eq": _indicator(operator.eq),
    "select": lambda condition, x, y: x if condition else y,
}


class Sizes(dict[str, Any]):
    """Those of one call, by name. Any that no argument gives depends on the data."""

    def __init__(self, parameters: Sequence[Parameter], values: Sequence[Any]) -> None:
        """A batched tensor has its core last."""
        pairs = list(zip(parameters, values, strict=True))
        self.update((p.name, x) for p, x in pairs if p.shape is None and p.dtype[0] in "biu")
        for p, x in reversed(pairs):
            if p.shape:
                named = zip(p.shape, x.shape[-len(p.shape) :], strict=True)
                self.update((name, size) for name, size in named if isinstance(name, str))

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, torch.library.get_ctx().new_dynamic_size())

    def shape(self, sizes: Iterable[int | str]) -> list[Any]:
        return [x if isinstance(x, int) else self._value(_parsed(x)) for x in sizes]

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Constant(str(name)):
                return self[name] + 0  # A bool becomes an integer.
            case ast.UnaryOp(ast.USub(), x):
                return -self._value(x)
            case ast.BinOp(x, sign, y):
                return _FUNCTIONS[type(sign)](self._value(x), self._value(y))
            case ast.Call(ast.Constant(function), arguments):
                return _FUNCTIONS[function](*map(self._value, arguments))
        raise ValueError(f"{ast.unparse(node)} is not a size")


@cache
def _parsed(size: str) -> ast.expr:
    """Names become strings, as one may be a keyword."""
    return ast.parse(re.sub(r"[A-Za-z_]\w*", r"'\g<0>'", size), mode="eval").body


def empty(type: Mapping[str, Any], shape: Sequence[Any], device: Any) -> Any:
    return torch.empty(shape, dtype=DTYPES[type["dtype"]], device=device)
