"""One signature of an op, with no choice left in it, named after the function's parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..aot.arguments import Parameter
from ..aot.interface import Case
from ..ir import dtypes
from ..ir.signature import Batched, Entry, Fixed, entry_text, size_text, type_of
from ..ir.types import TensorType


class Variant:
    def __init__(self, entries: Mapping[str, Entry], defaults: Mapping[str, Any]) -> None:
        self.entries = entries
        self.defaults = {name: x for name, x in defaults.items() if name in entries}
        self.fixed = {name: x.value for name, x in entries.items() if isinstance(x, Fixed)}
        self.batched = [name for name, x in entries.items() if isinstance(x, Batched)]
        #: What the function sees of each other argument.
        self.types = {name: type_of(x) for name, x in entries.items() if not isinstance(x, Fixed)}

    def __str__(self) -> str:
        return ", ".join(map(entry_text, self.entries.values()))

    @property
    def can_be_spelt(self) -> bool:
        """As a signature, which has no way to name a function, say."""
        return all(x is None or type(x) in (bool, int, str) for x in self.fixed.values())

    def case(self) -> Case:
        """With no machine code yet."""
        parameters = [
            Parameter(name, dtypes.name(x.dtype), _sizes(x), batched=name in self.batched)
            for name, x in self.types.items()
        ]
        return Case([*self.entries], parameters, self.fixed, self.defaults)


def _sizes(x: TensorType) -> list[int | str] | None:
    return None if x.scalar else [n if isinstance(n, int) else size_text(n) for n in x.shape]


class Slots:
    """The parameters that a signature's entries go to, in order. None follows `*args`."""

    def __init__(self, op: str, function: Callable[..., Any]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = [inspect.Parameter("arg", inspect.Parameter.VAR_POSITIONAL)]
        ends = [n + 1 for n, p in enumerate(parameters) if p.kind is p.VAR_POSITIONAL]
        slots = [p for p in parameters[: ends[0] if ends else None] if p.kind is not p.VAR_KEYWORD]
        self._op, self._rest = op, slots.pop().name if ends else None
        self._names = [slot.name for slot in slots]
        self._keywords = {slot.name for slot in slots if slot.kind is slot.KEYWORD_ONLY}
        self.defaults = {x.name: x.default for x in slots if x.default is not x.empty}

    def names(self, count: int) -> list[str]:
        """All of them, with enough for `*args` that there are `count`."""
        more = range(count - len(self._names) if self._rest else 0)
        return [*self._names, *(f"{self._rest}_{n}" for n in more)]

    def variant(self, entries: Sequence[Entry], signature: str) -> Variant:
        names = self.names(len(entries))
        if len(entries) > len(names) or any(x not in self.defaults for x in names[len(entries) :]):
            raise TypeError(
                f"{self._op} has the parameters ({', '.join(names)}), but the signature "
                f"{signature!r} has {len(entries)} entries"
            )
        return Variant(dict(zip(names, entries, strict=False)), self.defaults)

    def call(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        named = {name: x for name, x in arguments.items() if name in self._keywords}
        return function(*(x for name, x in arguments.items() if name not in named), **named)
