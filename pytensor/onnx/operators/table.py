"""The table of operators, and what their functions are given."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ....ir.dtypes import DType
from ...core.array import Array
from ..broadcasting import aligned

#: An operator that has changed in a later opset runs as its function body, or is refused.
NEWEST_OPSET = 29

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")


@dataclass(frozen=True)
class Tensors:
    """ONNX's sequence, whose length is known on import."""

    dtype: DType
    items: Sequence[Array]


#: What one node hands to another.
Datum: TypeAlias = Array | Tensors


class Body(NamedTuple):
    """A subgraph."""

    run: Callable[..., list[Any]]
    output_count: int


class Operator:
    """Its function takes the inputs by position, with None for those left out, and the attributes
    by name, with ONNX's defaults. So a parameter can be an attribute in one opset and an input in
    another. It may also ask for its `version`, and for the number of `outputs`.

    It gives a tensor or a tuple, which is then cast to the dtypes that ONNX infers.
    """

    def __init__(self, function: Callable[..., Any], widens: bool, broadcasts: bool) -> None:
        self._function, self._parameters = function, inspect.signature(function).parameters
        self._takes_any = any(x.kind is x.VAR_KEYWORD for x in self._parameters.values())
        #: Whether a constant of a narrow type that we lack, such as int4, may come in a wider one.
        self.widens = widens
        #: Whether all its inputs broadcast together.
        self._broadcasts = broadcasts

    def __call__(
        self, inputs: Sequence[Any], attributes: Mapping[str, Any], version: int, outputs: int
    ) -> tuple[Any, ...]:
        if unknown := [x for x in attributes if x not in self._parameters and not self._takes_any]:
            raise NotImplementedError(f"opkiln does not have its attribute {unknown[0]!r}")
        facts = {"version": version, "outputs": outputs}
        asked = {name: x for name, x in facts.items() if name in self._parameters}
        inputs = aligned(*inputs) if self._broadcasts else inputs
        result = self._function(*inputs, **attributes, **asked)
        return tuple(result) if isinstance(result, tuple | list) else (result,)


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, widens: bool = False, broadcasts: bool = False) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        OPERATORS.update(dict.fromkeys(names, Operator(function, widens, broadcasts)))
        return function

    return register


def chosen(attribute: str, value: Any, choices: Mapping[Any, _T]) -> _T:
    if value not in choices:
        raise ValueError(f"{attribute} is one of {', '.join(map(repr, choices))}; got {value!r}")
    return choices[value]


def check_choice(attribute: str, value: Any, *choices: Any) -> None:
    chosen(attribute, value, dict.fromkeys(choices))
