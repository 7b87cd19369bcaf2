"""What all the results of `pt.to_torch` share."""

from __future__ import annotations

from typing import Any, Self

from . import to_torch


class Wrapper:
    """It is copied and pickled as its op is, so a model that holds one can be."""

    _op: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return to_torch, (self._op,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
