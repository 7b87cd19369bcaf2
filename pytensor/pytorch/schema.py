"""One schema of PyTorch's for all the signatures of an op."""

from __future__ import annotations

import keyword
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ...aot.arguments import bind, number_types
from ...aot.interface import Case
from ...ir import dtypes
from .exchange import as_tensor

_TENSOR, _NUMBER, _STRING = "Tensor", "Scalar", "str"
_NUMBERS = {bool: "bool", int: "SymInt", float: "float", complex: _NUMBER}


class _Slot(NamedTuple):
    """An argument in the schema. A parameter has one for each kind of value that it may be."""

    parameter: str
    kind: str
    type: str
    is_written: bool


class Schema:
    def __init__(self, op: str, cases: Sequence[Case]) -> None:
        longest = max(cases, key=lambda case: len(case.names))
        self._op, self._names = op, list(longest.names)
        #: None stands for an argument that is left out, if some signature has no entry for it.
        self._omissible = {x for x in self._names if any(x not in case.names for case in cases)}
        self._defaults = {
            **{name: _as_torch(x) for name, x in longest.defaults.items()},
            **dict.fromkeys(self._omissible),
        }
        self._slots = [slot for name in self._names for slot in self._slots_for(name, cases)]
        self._omissible -= {x for case in cases for x in case.fixed if case.fixed[x] is None}
        self.adds_axis = "axis" not in self._names and any(case.takes_axis for case in cases)
        if self.adds_axis:
            self._names.append("axis")
            self._defaults["axis"] = -1
            self._slots.append(_Slot("axis", _NUMBER, "int", False))
        tensors = {slot.parameter for slot in self._slots if slot.kind == _TENSOR}
        #: PyTorch would take a tensor's value for one of these, and drop its gradient.
        self._untracked = [name for name in self._names if name not in tensors]
        self._literals = self._trailing_defaults()
        counts = {len(case.any_code.results) for case in cases}
        #: How many tensors it returns, if that is always the same.
        self.count = counts.pop() if len(counts) == 1 else None

    def _slots_for(self, name: str, cases: Sequence[Case]) -> list[_Slot]:
        parameters = [x for case in cases for x in case.any_code.parameters if x.name == name]
        choices = [case.fixed[name] for case in cases if name in case.fixed]
        numbers = {number_types(dtypes.parse(x.dtype))[-1] for x in parameters if x.shape is None}
        numbers |= {type(x) for x in choices} & _NUMBERS.keys()
        types = {}
        if any(x.shape is not None for x in parameters):
            types[_TENSOR] = _TENSOR
        if numbers:
            types[_NUMBER] = _NUMBERS[numbers.pop()] if len(numbers) == 1 else _NUMBER
        if any(isinstance(x, str) for x in choices):
            types[_STRING] = _STRING
        mark = "?" * (len(types) != 1 or None in choices or name in self._omissible)
        is_written = any(x.written for x in parameters)
        return [
            _Slot(name, kind, type + mark, is_written and kind == _TENSOR)
            for kind, type in (types or {_TENSOR: _TENSOR}).items()
        ]

    def _trailing_defaults(self) -> dict[int, Any]:
        """By their places: those that a schema can spell, and that no required argument follows."""
        found: dict[int, Any] = {}
        for n, slot in reversed(list(enumerate(self._slots))):
            x = self._share(slot, self._defaults.get(slot.parameter, ...))
            is_word = isinstance(x, str) and x.isascii() and x.isidentifier()
            is_number = type(x) in (bool, int, float) and math.isfinite(x) and abs(x) < 2**63
            fits = slot.type.endswith("?") if x is None else slot.kind == _kind_of(x)
            if slot.parameter not in self._defaults or not (
                fits and (x is None or is_word or is_number)
            ):
                break
            found[n] = x
        return found

    def __str__(self) -> str:
        arguments, names = [], [slot.parameter for slot in self._slots]
        for n, slot in enumerate(self._slots):
            name = slot.parameter
            if (
                not (name.isascii() and name.isidentifier())
                or keyword.iskeyword(name)
                or name in names[:n]
            ):
                name = f"arg{n}" + "_" * max(map(len, names))
            type = slot.type.replace(_TENSOR, f"Tensor(a{n}!)") if slot.is_written else slot.type
            arguments.append(
                f"{type} {name}" + (f"={self._literals[n]!r}" if n in self._literals else "")
            )
        results = "Tensor[]" if self.count is None else f"({', '.join([_TENSOR] * self.count)})"
        return f"({', '.join(arguments)}) -> {results}"

    def slots(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The registered op's arguments, for a call as the op itself takes it."""
        values = bind(self._op, self._names, args, kwargs, self._defaults)
        given = dict(zip(self._names, values, strict=True))
        for name in self._untracked:
            x = given[name]
            if isinstance(x, torch.Tensor) and x.requires_grad and torch.is_grad_enabled():
                raise TypeError(
                    f"{self._op}: {name} is a number, and so gets no gradient; declare it as a "
                    "tensor, such as f32[], or detach it"
                )
        return [self._share(slot, given[slot.parameter]) for slot in self._slots]

    def _share(self, slot: _Slot, x: Any) -> Any:
        """A value of no kind that its parameter takes goes to the first slot, which refuses it."""
        own = [other.kind for other in self._slots if other.parameter == slot.parameter]
        kind = _kind_of(x)
        return x if slot.kind == (kind if kind in own else own[0]) else None

    def arguments(self, slots: Sequence[Any]) -> dict[str, Any]:
        """The reverse. PyTorch leaves out the last ones if they equal their defaults."""
        given = dict.fromkeys(self._names)
        for n, slot in enumerate(self._slots):
            if (x := slots[n] if n < len(slots) else self._literals[n]) is not None:
                given[slot.parameter] = x
        return {
            name: x for name, x in given.items() if x is not None or name not in self._omissible
        }

    def returned(self, tensors: Sequence[Any]) -> Any:
        """As the registered op gives them."""
        if self.count is None:
            return list(tensors)
        return tuple(tensors) if self.count > 1 else next(iter(tensors), None)

    def tensors(self, returned: Any) -> Sequence[Any]:
        """The reverse."""
        return [returned] * self.count if self.count in (0, 1) else returned


def _kind_of(x: Any) -> str:
    return _TENSOR if isinstance(x, torch.Tensor) else _STRING if isinstance(x, str) else _NUMBER


def _as_torch(default: Any) -> Any:
    return as_tensor(default.copy()) if isinstance(default, np.ndarray) else default
