"""The table of ops, how a record gets into it, and the checks that type rules share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ..definition import AttributeKind, NewSize, OpDefinition, Trait, TypeRule
from ..dtypes import DType
from ..types import TensorType

_T = TypeVar("_T")

OPS: dict[str, OpDefinition] = {}


def define(
    operands: int,
    traits: Trait = Trait.NONE,
    *,
    more: bool = False,
    reference: Callable[..., Any] | None = None,
    new_size: NewSize | None = None,
    since: int = 1,
    gradient: Callable[..., Sequence[Any]] | None = None,
    **attributes: AttributeKind,
) -> Callable[[TypeRule], TypeRule]:
    """Decorates the type rule of an op, which takes its name. With `more`, it is variadic."""

    def register(rule: TypeRule) -> TypeRule:
        name, count = rule.__name__.strip("_"), (operands, None if more else operands)
        OPS[name] = OpDefinition(
            name, rule, count, attributes, traits, reference, new_size, since, gradient
        )
        return rule

    return register


def choice(table: Mapping[str, _T], name: str, what: str) -> _T:
    if name not in table:
        raise ValueError(f"unknown {what} {name!r}; the choices are {', '.join(table)}")
    return table[name]


def one_dtype(what: str, *types: TensorType) -> DType:
    if any(type.dtype != types[0].dtype for type in types):
        raise TypeError(f"{what} must share a dtype, got {', '.join(map(str, types))}")
    return types[0].dtype
