"""The cotangents of one block's values, each a list of shares until its total is needed."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from .. import dtypes
from ..builder import Builder
from ..expr import Size
from ..graph import Value
from ..patches import Patch
from ..sizes import le
from ..slices import Span
from ..terms import Scattered, Share, Term

#: With how many earlier patches one is compared, to prove that it lands on zeros.
_MOST_COMPARED = 16


class Cotangents:
    """That of a half float is in f32, so that a gradient is rounded only once.

    That of a vector of size ? has a size of its own, and is zero beyond that.
    """

    def __init__(self, builder: Builder, active: set[Value]) -> None:
        self.builder, self.active = builder, active
        self.shares: dict[Value, list[Share]] = {}

    def add(self, x: Value, share: Share | None) -> None:
        if share is None or x not in self.active:
            return
        if isinstance(share, Patch) and share.covers(x):
            share = Term(self.builder, share.piece)
        if isinstance(share, Term):
            share = _fitted(Term(self.builder, share.value), x)
        self.shares.setdefault(x, []).append(share)

    def zeros(self, x: Value) -> Term:
        shape = (0,) if x.type.is_unsized else x.type.shape
        return Term.zeros(self.builder, dtypes.working(x.type.dtype), shape)

    def take(self, x: Value) -> Term:
        """The total so far, which is then forgotten."""
        shares = self.shares.pop(x, [])
        dense = [share for share in shares if isinstance(share, Term)]
        total = reduce(operator.add, dense) if dense else self.zeros(x)
        # All that is not zero in the total, if that is known.
        placed: list[Patch] | None = None if dense else []
        for share in shares:
            match share:
                case Patch(piece, spans):
                    if placed is None or not all(_are_apart(spans, y.spans) for y in placed):
                        piece = (total.part(spans) + Term(self.builder, piece)).value
                    total = Term(
                        self.builder, Patch(piece, spans).applied(self.builder, total.value)
                    )
                    is_known = placed is not None and len(placed) < _MOST_COMPARED
                    placed = [*(placed or ()), share] if is_known else None
                case Scattered(values, indices, axis):
                    total, placed = total.op("scatter", values, *indices, fn="add", axis=axis), None
        return _fitted(total, x)


def _fitted(cotangent: Term, x: Value) -> Term:
    """With its sizes spelt as those of `x` are."""
    return cotangent if x.type.is_unsized else cotangent.expand(x.type.shape)


def _are_apart(first: Sequence[Span], second: Sequence[Span]) -> bool:
    def ends(x: Span) -> tuple[Size, Size]:
        last = x.start + (x.size - 1) * x.step
        return (x.start, last) if x.step > 0 else (last, x.start)

    pairs = zip(map(ends, first), map(ends, second), strict=True)
    return any(1 in (le(a[1] + 1, b[0]), le(b[1] + 1, a[0])) for a, b in pairs)
