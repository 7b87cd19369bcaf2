"""An op's overloads as a type checker can tell them apart: by dtypes and choices, not by shapes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

_T = TypeVar("_T")
_NUMBERS = ("bool", "int", "float", "complex")


@dataclass(frozen=True)
class Array:
    #: The name of a NumPy scalar type.
    dtype: str


@dataclass(frozen=True)
class Element:
    """A NumPy scalar of exactly this type."""

    dtype: str


@dataclass(frozen=True)
class Number:
    """Of this kind or a narrower one."""

    kind: str
    #: Whether NumPy's scalars are left out.
    is_pythons: bool = False


@dataclass(frozen=True)
class Choice:
    value: Any
    #: It keeps True apart from 1.
    is_flag: bool


Type = Array | Element | Number | Choice


class Parameter(NamedTuple):
    name: str
    types: tuple[Type, ...]
    #: As Python text, or None if it has none.
    default: str | None
    written: bool


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    #: The annotations of what it may return, and of what it may take as `out=`.
    returns: tuple[str, ...]
    outs: tuple[str, ...]
    takes_axis: bool


def merged(signatures: Iterable[Signature]) -> list[Signature]:
    """As few as describe the same calls, with none hidden by an earlier one."""
    kept = list(signatures)
    for combine in (_absorbed, _united, _absorbed):
        count = -1
        while count != len(kept):
            count, waiting, kept = len(kept), kept, []
            for new in waiting:
                for n, old in enumerate(kept):
                    if both := combine(old, new):
                        kept[n] = both
                        break
                else:
                    kept.append(new)
    return kept


def _absorbed(old: Signature, new: Signature) -> Signature | None:
    """If `old` takes every call that `new` does, then only shapes say which result comes."""
    count = len(new.parameters)
    if count > len(old.parameters) or not all(x.default for x in old.parameters[count:]):
        return None
    pairs = list(zip(old.parameters, new.parameters, strict=False))
    if new.takes_axis > old.takes_axis or not all(
        x.name == y.name
        and bool(x.default) >= bool(y.default)
        and all(any(_within(b, a) for a in x.types) for b in y.types)
        for x, y in pairs
    ):
        return None
    parameters = (*(x._replace(written=x.written or y.written) for x, y in pairs),)
    returns, outs = _union(old.returns, new.returns), _union(old.outs, new.outs)
    return Signature(parameters + old.parameters[count:], returns, outs, old.takes_axis)


def _united(old: Signature, new: Signature) -> Signature | None:
    """Two that differ in the type of just one parameter."""
    if old[1:] != new[1:] or len(old.parameters) != len(new.parameters):
        return None
    pairs = list(zip(old.parameters, new.parameters, strict=True))
    differing = sum({*x.types} != {*y.types} for x, y in pairs)
    if differing > 1 or any(x.name != y.name for x, y in pairs):
        return None
    parameters = (
        Parameter(x.name, _union(x.types, y.types), x.default or y.default, x.written or y.written)
        for x, y in pairs
    )
    return old._replace(parameters=tuple(parameters))


def _within(x: Type, wider: Type) -> bool:
    match x, wider:
        case Array(), Array("generic"):
            return True
        case Number(kind, is_pythons), Number(other, is_only_pythons):
            return _NUMBERS.index(kind) <= _NUMBERS.index(other) and is_pythons >= is_only_pythons
        case Choice(int() as value), Number(kind):
            return kind != "bool" or isinstance(value, bool)
    return x == wider


def _union(first: Iterable[_T], second: Iterable[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys([*first, *second]))
