"""Index-set splitting: peels off a loop's first and last steps, where a stencil meets its edge.

The steps between them need no clamps, wraps or tests of the counter, so they can become a kernel.
Only the innermost such loop is split. In a step of an outer loop that is itself on a border, it has
no interior.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ...ir.expr import LoopCounter, Size, Symbol, may_overflow, symbol, symbols_of
from ...ir.facts import Facts
from ...ir.sizes import all_of, floordiv, le, maximum, minimum, select, stride_of, substitute
from ..kernel_ir.analysis import matmul_axes
from ..kernel_ir.plan import Launch, Let, Plan, Repeat, Step, flattened
from .proving import Site, proved, with_inner_loops, with_loops, within
from .speculation import checked, guesses, least, wrapped

#: A body with more steps than this is not worth three copies.
_LONGEST_BODY = 400
#: Where a margin could overflow, we assume that none of its sizes is further from zero.
_MODERATE = 1 << 30


def split_borders(plan: Plan) -> Plan:
    return with_loops(plan, partial(_innermost, outer=[]))


def _innermost(loop: Repeat, site: Site, outer: list[Size]) -> list[Step]:
    """`outer` has the guesses about the loops around it."""
    own = guesses(loop, site.facts, borders=True) if loop.shared else []
    margins = [*outer, *(x.margin for x in own)]
    new = with_inner_loops(loop, site, partial(_innermost, outer=margins))
    steps = list(flattened(new.body))
    is_heavy = len(steps) > _LONGEST_BODY or any(
        isinstance(x, Repeat) and (x.part or not isinstance(x.control, LoopCounter)) for x in steps
    )
    if is_heavy or _is_blocked(new) or loop.rotations or not any(x.has_border for x in own):
        return [new]
    return _split(loop, site.facts, margins)


def _is_blocked(loop: Repeat) -> bool:
    """Whether a step is a loop and a matmul, as in a blocked algorithm. Clamps cost it little."""
    has_matmul = any(isinstance(x, Launch) and matmul_axes(x.kernel) for x in loop.body)
    return has_matmul and any(isinstance(x, Repeat) for x in loop.body)


def _split(loop: Repeat, facts: Facts, margins: list[Size]) -> list[Step]:
    counter, (start, stop) = loop.counter, loop.span
    steps = flattened(proved(loop.body, within(loop, facts).given(*margins)))
    others = (least(x, loop) for step in steps for x in (*wrapped(step), *checked(step)))
    margins = [*margins, *(x for x in others if x is not None and stride_of(x, counter) != 0)]
    lows, highs, conditions, assumed = [start], [stop], list[Size](), list[Size]()
    for x in dict.fromkeys(margins):
        stride, rest = stride_of(x, counter), substitute(x, {counter: 0})
        ends = [substitute(x, {counter: i}) for i in (start, stop - 1)]
        if (moderate := _moderation([rest, -rest, *ends])) is None:
            continue
        assumed += [*moderate, x]
        conditions += (le(0, y) for y in moderate)
        if not isinstance(stride, int) or not stride:
            conditions += (le(0, y) for y in ends)
        elif stride > 0:
            lows.append(-floordiv(rest, stride))
        else:
            highs.append(floordiv(rest, -stride) + 1)
    first, last = (symbol(f"{counter}.{x}", 0, counter.hi + 1) for x in ("first", "last"))
    end, applies = maximum(stop, start), all_of(*conditions)
    return [
        Let(first, select(applies, minimum(maximum(*lows), end), end)),
        Let(last, select(applies, maximum(minimum(*highs), first), end)),
        replace(loop, part=(start, first), is_fallback=True),
        *proved([replace(loop, part=(first, last))], facts.given(*assumed)),
        replace(loop, part=(last, stop), is_fallback=True),
    ]


def _moderation(sizes: Iterable[Size]) -> list[Size] | None:
    """Margins which ensure that none of them overflows, even with 1 added, if there are any."""
    wide = [x + 1 for x in sizes if may_overflow(x) or may_overflow(x + 1)]
    names = sorted(symbols_of(*wide), key=str)
    narrow: dict[Symbol, Size] = {
        x: symbol(x.text, max(x.lo, -_MODERATE), min(x.hi, _MODERATE)) for x in names
    }
    if any(may_overflow(substitute(x, narrow)) for x in wide):
        return None
    return [y for x in names for y in (_MODERATE - x, _MODERATE + x)]
