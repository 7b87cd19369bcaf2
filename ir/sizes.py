"""Functions of sizes that simplify as they build, and the small prover behind them.

Each takes plain ints too and then gives a plain int, so a shape rule written with them serves
eager tensors and symbolic ones alike. A condition is a size that is 1 or 0. Division rounds down,
as in Python; a zero divisor gives an unspecified value, and never traps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, cast
from zlib import crc32

from .expr import (
    Call,
    Expr,
    LoopCounter,
    Size,
    Symbol,
    Terms,
    bounds,
    call,
    may_overflow,
    polynomial,
    product,
    terms,
    total,
)

if TYPE_CHECKING:  # Eager use has no symbolic sizes, and starts sooner without that module.
    from .piecewise import Piecewise

#: How many atoms a proof may replace, and among how many calls it may choose each.
_PROOF_DEPTH, _MOST_CALLS = 4, 6
#: The values among which a counterexample is sought, and at how many points.
_SAMPLES, _POINTS = (-1000, -1, 0, 1, 2, 3, 6, 13, 100, 1001, 2**40), 16


# Proofs


def provably_le(x: Size, y: Size) -> bool:
    """True only if `x <= y` always holds. False means that it is untrue or that we cannot tell."""
    return bounds(x)[1] <= bounds(y)[0] or _nonnegative(y - x, _PROOF_DEPTH)


def within(x: Size, limit: Size) -> bool:
    """True only if `0 <= x < limit` always holds."""
    return provably_le(0, x) and provably_le(x + 1, limit)


@lru_cache(maxsize=4096)
def _nonnegative(x: Size, depth: int) -> bool:
    """If its pieces do not tell, replace one atom with a bound that can only lower `x`."""
    from .piecewise import is_nonnegative, piecewise

    lo, hi = bounds(x)
    if isinstance(x, int) or lo >= 0 or hi < 0:
        return lo >= 0
    if x.depth and all(map(_is_free, x.symbols)) and min(_samples(x)) < 0:
        return False  # Most of what is asked is untrue, and the search is longest when it fails.
    verdict = is_nonnegative(x) if x.depth else None
    if verdict or (verdict is False and _is_free(piecewise(x).base)):
        return verdict
    atoms = dict.fromkeys(atom for monomial in terms(x) for atom in monomial)
    if not depth or sum(isinstance(atom, Call) for atom in atoms) > _MOST_CALLS:
        return False
    for atom in atoms:
        slope, rest = _linear_in(x, atom)
        if slope is None or bounds(slope)[0] < 0 < bounds(slope)[1]:
            continue
        rising = bounds(slope)[0] >= 0
        if isinstance(atom, Symbol):
            limit = atom.count if isinstance(atom, LoopCounter) else atom.limit
            if not rising and limit is not None:
                return _nonnegative(rest + slope * (limit - 1), depth)
        elif isinstance(atom, Call) and _call_nonnegative(atom, slope, rest, rising, depth - 1):
            return True
    return False


def _is_free(x: Expr) -> bool:
    """Whether `x` may have every value in its range, whatever the other symbols are."""
    return type(x) is Symbol and x.limit is None


@lru_cache(maxsize=4096)
def _samples(x: Size) -> tuple[int, ...]:
    """Its values at a few points, which are the same for all expressions."""
    if isinstance(x, int):
        return (x,) * _POINTS
    if isinstance(x, Symbol):
        picks = (_SAMPLES[crc32(f"{n}{x}{n * n}".encode()) % len(_SAMPLES)] for n in range(_POINTS))
        return tuple(min(max(pick, x.lo), x.hi) for pick in picks)
    if isinstance(x, Call):
        values = map(FUNCTIONS[x.function][0], *map(_samples, x.arguments))
        return cast("tuple[int, ...]", tuple(values))
    factors = (zip(*map(_samples, (n, *atoms)), strict=True) for atoms, n in terms(x).items())
    return tuple(sum(map(math.prod, point)) for point in zip(*factors, strict=True))


def _call_nonnegative(atom: Call, slope: Size, rest: Size, rising: bool, depth: int) -> bool:
    """Whether `slope * atom + rest` is provably not negative."""
    if atom.function in ("min", "max", "select"):
        cases = atom.arguments[1:] if atom.function == "select" else atom.arguments
        one_is_enough = atom.function == ("max" if rising else "min")
        proofs = (_nonnegative(rest + slope * case, depth) for case in cases)
        return any(proofs) if one_is_enough else all(proofs)
    a, b = atom.arguments
    if atom.function == "mod" and not rising and bounds(b)[0] > 0:
        return _nonnegative(rest + slope * (b - 1), depth)
    if atom.function == "floordiv" and isinstance(b, int):
        # b * atom lies in [a - b + 1, a], and the sum is an integer, so above -1 is enough.
        return _nonnegative(b * rest + slope * (a - b + 1 if rising else a) + b - 1, depth)
    return False


def _linear_in(x: Size, atom: Expr) -> tuple[Size | None, Size]:
    slope: Terms = {}
    rest: Terms = {}
    for monomial, factor in terms(x).items():
        others = tuple(a for a in monomial if a is not atom)
        if len(monomial) - len(others) > 1:
            return None, x
        (rest if others == monomial else slope)[others] = factor
    return polynomial(slope), polynomial(rest)


@lru_cache(maxsize=4096, typed=True)
def stride_of(x: Size, variable: Symbol) -> Size | None:
    """How much `x` grows when `variable` grows by 1, or None if that depends on `variable`."""
    if isinstance(x, int) or variable not in x.symbols:
        return 0
    slope, rest = _linear_in(x, variable)
    hidden = any(isinstance(part, Expr) and variable in part.symbols for part in (slope, rest))
    return None if hidden else slope


# Conditions


def le(x: Size, y: Size) -> Size:
    if isinstance(x, int) and isinstance(y, int):
        return int(x <= y)
    return 1 if provably_le(x, y) else 0 if provably_le(y + 1, x) else call("le", (x, y), 0, 1)


def lt(x: Size, y: Size) -> Size:
    if isinstance(x, int) and isinstance(y, int):
        return int(x < y)
    return 1 if provably_le(x + 1, y) else 0 if provably_le(y, x) else call("lt", (x, y), 0, 1)


def eq(x: Size, y: Size) -> Size:
    if x == y or (isinstance(x, int) and isinstance(y, int)):
        return int(x == y)
    if provably_le(x + 1, y) or provably_le(y + 1, x):
        return 0
    if provably_le(x, y) and provably_le(y, x):
        return 1
    return call("eq", sorted((x, y), key=_order), 0, 1)


def all_of(*conditions: Size) -> Size:
    return _minimum(1, *conditions)


def any_of(*conditions: Size) -> Size:
    return _maximum(0, *conditions)


def select(condition: Size, x: Size, y: Size) -> Size:
    return shortest(_select(condition, x, y))


def _select(condition: Size, x: Size, y: Size) -> Size:
    if isinstance(condition, int) or x == y:
        return x if x == y or condition else y
    (x_lo, x_hi), (y_lo, y_hi) = bounds(x), bounds(y)
    return call("select", (condition, x, y), min(x_lo, y_lo), max(x_hi, y_hi))


# Extremes


def minimum(*sizes: Size) -> Size:
    return shortest(_minimum(*sizes))


def maximum(*sizes: Size) -> Size:
    return shortest(_maximum(*sizes))


def _minimum(*sizes: Size) -> Size:
    return _extreme("min", min, provably_le, sizes)


def _maximum(*sizes: Size) -> Size:
    return _extreme("max", max, lambda x, y: provably_le(y, x), sizes)


def _extreme(
    function: str,
    pick: Callable[[list[int]], int],
    beats: Callable[[Size, Size], bool],
    sizes: tuple[Size, ...],
) -> Size:
    if len(numbers := [x for x in sizes if isinstance(x, int)]) == len(sizes):
        return pick(numbers)
    kept: list[Size] = []
    for x in sorted({case for size in sizes for case in _cases(function, size)}, key=_order):
        if not any(beats(other, x) for other in kept):
            kept = [other for other in kept if not beats(x, other)] + [x]
    if len(kept) == 1:
        return kept[0]
    lo, hi = (pick([bounds(x)[end] for x in kept]) for end in (0, 1))
    return call(function, kept, lo, hi)


def _cases(function: str, x: Size) -> tuple[Size, ...]:
    """`max(a, b) + c` is the greater of `a + c` and `b + c`."""
    offset = terms(x).get((), 0)
    inner = x - offset
    if isinstance(inner, Call) and inner.function == function:
        return tuple(argument + offset for argument in inner.arguments)
    return (x,)


def _order(x: Size) -> tuple[bool, str]:
    return isinstance(x, int), str(x)


# Division


def floordiv(x: Size, divisor: Size) -> Size:
    return shortest(_floordiv(x, divisor))


def _floordiv(x: Size, divisor: Size) -> Size:
    if isinstance(x, int) and isinstance(divisor, int):
        return x // divisor if divisor else 0
    if isinstance(divisor, int) and divisor <= 0:
        return _floordiv(-x, -divisor) if divisor else 0
    whole, rest = _divide(x, divisor)
    if rest == 0 or within(rest, divisor):
        return whole
    (lo, hi), least = bounds(rest), bounds(divisor)[0]
    if isinstance(divisor, int):
        lo, hi = lo // divisor, hi // divisor
    elif lo >= 0 and least >= 0:
        if isinstance(rest, Call) and rest.function == "floordiv":
            dividend, first = rest.arguments
            if bounds(first)[0] >= 0:
                return whole + floordiv(dividend, first * divisor)
        lo = 0
    else:
        lo, hi = -max(-lo, hi), max(-lo, hi)
    return whole + call("floordiv", (rest, divisor), lo, hi)


def mod(x: Size, divisor: Size) -> Size:
    if isinstance(x, int) and isinstance(divisor, int):
        return x % divisor if divisor else 0
    if divisor == 0:
        return 0
    _, rest = _divide(x, divisor)
    if isinstance(rest, int) and isinstance(divisor, int):
        return rest % divisor
    if rest == 0 or within(rest, divisor):
        return rest
    lo, hi = bounds(divisor)
    return call("mod", (rest, divisor), min(lo + 1, 0), max(hi - 1, 0))


def ceildiv(x: Size, divisor: Size) -> Size:
    return floordiv(x + divisor - 1, divisor)


def _divide(x: Size, divisor: Size) -> tuple[Size, Size]:
    """`whole` and `rest` such that `x == whole * divisor + rest`, by dividing leading terms."""
    (leading, scale), *others = terms(divisor).items()
    whole: Terms = {}
    for monomial, factor in terms(x).items():
        remaining = list(monomial)
        for atom in leading:
            if atom not in remaining:
                break
            remaining.remove(atom)
        else:
            if factor % scale == 0:
                whole[tuple(remaining)] = factor // scale
    rest = x - polynomial(whole) * divisor
    if others and len(terms(rest)) >= len(terms(x)):
        return 0, x
    return polynomial(whole), rest


# Spelling


def shortest(x: Size) -> Size:
    """`x`, or the same function spelt from its pieces, so that no chain of steps makes it grow."""
    return _respelt(x) if isinstance(x, Expr) and _calls(x) > 1 else x


@lru_cache(maxsize=4096)
def _respelt(x: Expr) -> Size:
    from .piecewise import piecewise

    if isinstance(x, Call) and all(map(is_condition, x.arguments)):
        return x  # Passes look for the parts of a condition.
    new = _spelt(piecewise(x))
    # A size of at most 1 broadcasts, and only its range says so.
    is_worse = (is_condition(x) and not is_condition(new)) or may_overflow(new) > may_overflow(x)
    return x if is_worse or len(str(new)) >= len(x.text) else new


def is_condition(x: Size) -> bool:
    return 0 <= bounds(x)[0] <= bounds(x)[1] <= 1


def _spelt(function: Piecewise) -> Size:
    from .piecewise import Piecewise, agrees

    base, pieces = function
    if len(pieces) == 1:
        constant, floors = pieces[0].formula
        parts = (n * _floordiv(f.scale * base + f.offset, f.divisor) for f, n in floors)
        return total([constant, *parts])
    half = len(pieces) // 2
    low, high = (_spelt(Piecewise(base, part)) for part in (pieces[:half], pieces[half:]))
    for extreme in (_maximum, _minimum) if len(pieces) <= 3 else ():
        if agrees(both := extreme(low, high), function):
            return both
    return _select(lt(base, pieces[half].first), low, high)


# Rewriting

FUNCTIONS: dict[str, tuple[Callable[..., Size], int | None]] = {
    # name: the function, and how many arguments it takes (None for two or more)
    "min": (minimum, None),
    "max": (maximum, None),
    "floordiv": (floordiv, 2),
    "mod": (mod, 2),
    "lt": (lt, 2),
    "le": (le, 2),
    "eq": (eq, 2),
    "select": (select, 3),
}


def substitute(x: Size, values: Mapping[Symbol, Size]) -> Size:
    """Replace symbols and simplify. With an int for every symbol, this evaluates `x`."""
    if isinstance(x, int) or x.symbols.isdisjoint(values):
        return x
    if isinstance(x, Symbol):
        return values[x]
    if isinstance(x, Call):
        return FUNCTIONS[x.function][0](*(substitute(a, values) for a in x.arguments))
    return total(
        factor * product(substitute(atom, values) for atom in monomial)
        for monomial, factor in terms(x).items()
    )


def recombine(x: Size) -> Size:
    """Turn `d * floordiv(a, d) + mod(a, d)` back into `a`, which undoes a reshape's index map."""
    for atom in dict.fromkeys(atom for monomial in terms(x) for atom in monomial):
        if isinstance(atom, Call) and atom.function == "mod":
            a, d = atom.arguments
            slope, rest = _linear_in(x, atom)
            if slope is not None:
                joined = rest + slope * (a - d * floordiv(a, d))
                if _calls(joined) < _calls(x):
                    return recombine(joined)
    return x


def _calls(x: Size) -> int:
    return str(x).count("(")
