"""Guesses how the comparisons in a loop's indices come out at nearly all of its steps.

A slice is seldom clamped, `(j + 1) % w` seldom wraps, and `if j == 0` is seldom true. Each guess
is a margin that is affine in the counter, so the host can tell where it holds. A wrong one costs
only time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from ...ir.expr import Call, LoopCounter, Size, Symbol, bounds, may_overflow, symbols_of, terms
from ...ir.facts import Facts, calls_in, conjuncts, margin
from ...ir.sizes import floordiv, is_condition, stride_of, substitute
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Buffer, Index
from ..kernel_ir.plan import Check, Launch, Repeat, Step, flattened, named_in
from .proving import proved, within

#: In an imagined call: a length that the loop goes along, any other size, and the widest border.
_LONG, _SHORT, _BORDER = 1 << 20, 4, 1 << 10
#: Settling the inner comparisons of a size shows those around them.
_ROUNDS = 6


class Guess(NamedTuple):
    #: It is not negative where the guess is right.
    margin: Size
    #: Whether we expect it to be wrong at a few steps, the first or the last.
    has_border: bool


def wrapped(step: Step) -> Iterator[Size]:
    """Each of its indices that counts from the end if it is negative, which it seldom is."""
    for wrap in (x for size in _sizes(step) for x in calls_in(size) if x.function == "select"):
        negative = margin(wrap.arguments[0])
        if negative is not None and not k.loop_variables(negative):
            yield -negative - 1


def checked(step: Step) -> Iterator[Size]:
    if isinstance(step, Check):
        yield from (x for x in map(margin, conjuncts(step.condition)) if x is not None)


def guesses(loop: Repeat, facts: Facts, borders: bool) -> list[Guess]:
    """Without `borders`, only those that should hold at every step."""
    if not isinstance(counter := loop.control, LoopCounter):
        return []
    found, body, scale = dict[Size, Guess](), loop.body, _Scale(loop, counter)
    for _ in range(_ROUNDS):
        steps = list(flattened(body))
        calls = dict.fromkeys(x for step in steps for x in _choices(step))
        new = [x for call in calls for x in scale.guesses(call)]
        if found or any(borders or not x.has_border for x in new):
            new += scale.judged(x for step in steps for x in wrapped(step))
            lengths = (x for x in calls if x.function == "max" and x.arguments[1:] == (0,))
            new += scale.judged(x.arguments[0] for x in lengths)
        if not (new := [x for x in new if x.margin not in found and (borders or not x.has_border)]):
            break
        found |= ((x.margin, x) for x in new)
        body = proved(body, within(loop, facts).given(*found))
    return [*found.values()]


def least(x: Size, loop: Repeat) -> Size | None:
    """Its least value within one step, if that is affine in the counter and known before it."""
    steps = list(flattened(loop.body))
    for inner in reversed([x for x in steps if isinstance(x, Repeat)]):
        if isinstance(inner.control, LoopCounter) and inner.control in symbols_of(x):
            if not isinstance(stride := stride_of(x, inner.control), int):
                return None
            start, stop = inner.span
            x = substitute(x, {inner.control: start if stride > 0 else stop - 1})
    for axis in sorted(k.loop_variables(x), key=str):
        if not isinstance(stride := stride_of(x, axis), int):
            return None
        x = substitute(x, {axis: 0 if stride > 0 else k.limit(axis) - 1})
    named = named_in(loop.body)
    named |= {x.control for x in steps if isinstance(x, Repeat) and isinstance(x.control, Symbol)}
    is_known = named.isdisjoint(symbols_of(x)) and not k.loop_variables(x)
    return x if is_known and stride_of(x, loop.counter) is not None else None


def _sizes(step: Step) -> list[Size]:
    if isinstance(step, Launch):
        return step.kernel.sizes()
    if isinstance(step, Repeat) and isinstance(step.control, LoopCounter):
        return [*step.span]
    return [step.condition] if isinstance(step, Check) else []


def _choices(step: Step) -> Iterator[Call]:
    """The calls that take one of a few affine forms, but for checks and the wraps of indices."""
    for x in (x for size in _sizes(step) for x in calls_in(size)):
        if x.function == "mod" or (x.function in ("min", "max") and not is_condition(x)):
            yield x
    for node in k.walk(step.kernel.roots if isinstance(step, Launch) else ()):
        if isinstance(node, Index) and is_condition(node.index):
            yield from (x for x in calls_in(node.index) if x.function in ("lt", "le", "eq"))


class _Scale:
    """Evaluates margins in an imagined call, in which the loop is long."""

    def __init__(self, loop: Repeat, counter: LoopCounter) -> None:
        self._loop, self._counter = loop, counter
        kernels = [x.kernel for x in flattened(loop.body) if isinstance(x, Launch)]
        accesses = [place for kernel in kernels for place in kernel.places()]
        self._counted = _growing(loop.span[1] - loop.span[0])
        self._indexed = _growing(*(n for x, at in accesses for n in _along(x, at, counter)))

    def guesses(self, call: Call) -> list[Guess]:
        if self._counter not in call.symbols:
            return []
        found = self._outcome(call)
        wide = [x for x in call.arguments if found and may_overflow(x)]
        return [*self.judged(2**62 + sign * x for x in wide for sign in (1, -1)), *found]

    def _outcome(self, call: Call) -> list[Guess]:
        a, b = call.arguments[:2]
        match call.function:
            case "mod":
                both = self.judged([a, b - a - 1])
                return both if len(both) == 2 else []
            case "eq":
                return self.judged([a - b - 1, b - a - 1])
            case "lt" | "le":
                slack = b - a - (call.function == "lt")
                return self.judged([slack, -slack - 1])
        return self.judged(x - y for x, y in permutations(call.arguments, 2))

    def judged(self, margins: Iterable[Size]) -> list[Guess]:
        """Those that hold along most of the loop. None compares two counters."""
        found, (start, stop) = [], self._loop.span
        for x in (least(x, self._loop) for x in margins):
            if x is None or any(map(self._is_other_counter, symbols_of(x))):
                continue
            low, high = sorted(self._at(x, i) for i in (start, stop - 1))
            if low > -_BORDER and high >= (_BORDER if low < 0 else 0):
                found.append(Guess(x, low < 0))
        return found

    def _is_other_counter(self, x: Symbol) -> bool:
        return isinstance(x, LoopCounter) and x is not self._counter

    def _at(self, x: Size, step: Size) -> int:
        """An array that the loop strides through is taken to be long enough."""
        indexed = _LONG if stride_of(x, self._counter) in (1, -1) else _LONG * _BORDER
        sizes = dict.fromkeys(self._indexed, indexed) | dict.fromkeys(self._counted, _LONG)
        x = substitute(x, {self._counter: step})
        while counters := [y for y in symbols_of(x) if isinstance(y, LoopCounter)]:
            x = substitute(x, {y: floordiv(y.count, 2) for y in counters})
        values = {y: max(min(sizes.get(y, _SHORT), y.hi), y.lo) for y in symbols_of(x)}
        return bounds(substitute(x, values))[0]


def _growing(*sizes: Size) -> frozenset[Symbol]:
    """The symbols that they grow with."""
    return symbols_of(*(x for n in sizes for atoms, f in terms(n).items() if f > 0 for x in atoms))


def _along(buffer: Buffer, offset: Size, counter: LoopCounter) -> Sequence[Size]:
    """The length of the axis that the counter seems to index, if it indexes any."""
    moving = [atoms for atoms in terms(offset) if counter in symbols_of(*atoms)]
    factors = symbols_of(*(x for atoms in moving for x in atoms if counter not in x.symbols))
    axes = zip(buffer.shape, buffer.strides, strict=True)
    lengths = [n for n, stride in axes if moving and symbols_of(stride) <= factors]
    return [n for n in lengths if not isinstance(n, int)][:1]
