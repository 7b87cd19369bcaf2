"""The callable behind an op, which gets each overload's machine code when a call first needs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..aot.arguments import Overload
from ..aot.calls import CompiledOp
from ..aot.interface import Case
from .pickles import TENSORS
from .variants import Variant

#: Gives the machine code for a variant, and with True that for a core axis that is not the last.
Supplier: TypeAlias = "Callable[[Variant, bool], Overload]"


class LazyOp(CompiledOp):
    def __init__(self, name: str, supplier: Supplier, is_strict: bool) -> None:
        """It `is_strict` if the signatures are inferred, and so no two take one call."""
        super().__init__(name, {"doc": None, "overloads": []}, len, TENSORS)
        self._supplier, self._is_strict = supplier, is_strict
        self._variants: dict[Case, Variant] = {}
        self._known: dict[Variant, Case] = {}
        #: Whether it has gained code since `take_cases` was last called.
        self.has_grown = False

    def call(
        self, variants: Sequence[Variant], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        for variant in variants:
            if variant not in self._known:
                self._variants[case := variant.case()] = variant
                self._cases.append(case)
                self._known[variant] = case  # Only now may another thread find it.
        return self._call_any([self._known[x] for x in variants], args, kwargs)

    def take_cases(self) -> list[Case]:
        """For a quick entry."""
        self.has_grown = False
        return [*self._cases]

    def _code(self, case: Case, columns: bool) -> Overload:
        """Native code can pass over an earlier signature only if it has that one's code too."""
        if columns not in case.code:
            earlier = [] if self._is_strict else self._cases[: self._cases.index(case)]
            for other in earlier if not case.is_batched else ():
                if not other.is_batched and not other.fixed and other.may_overlap(case):
                    self._code(other, False)
            case.code[columns] = self._supplier(self._variants[case], columns)
            self.has_grown = True
        return case.code[columns]
