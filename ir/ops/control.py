"""Loops, branches and checks. A loop takes its first states, and gives its last ones first."""

from __future__ import annotations

from typing import Any

from .. import shapes
from ..definition import NewSize, Trait
from ..dtypes import BOOL
from ..errors import RAISED_ERRORS
from ..expr import LoopCounter, Size, Symbol, loop_counter, symbols_of
from ..graph import Region
from ..shapes import Require, Shape
from ..sizes import maximum
from ..types import UNSIZED, TensorType
from .registry import choice, define

_COUNTER = NewSize("step", lambda name, *_, count, **__: loop_counter(name, count))


@define(
    0,
    Trait.LOOP,
    more=True,
    body="region",
    count="size",
    counter="symbol",
    axes="ints",
    new_size=_COUNTER,
)
def _for(
    require: Require,
    *states: TensorType,
    body: Region,
    count: Size,
    counter: Symbol,
    axes: tuple[int, ...],
) -> list[TensorType]:
    """Runs `count` times, if that is positive. The body takes the states, and gives new ones.

    It then gives one more value for each of `axes`, along which those of all steps are stacked.
    """
    if not isinstance(counter, LoopCounter) or counter.count != count:
        raise ValueError(f"{counter} is not a counter of {count} steps")
    kept, given = [x._replace(scalar=False) for x in states], _yielded(body)
    _check_states("take", [x.type for x in body.arguments], kept)
    if len(given) != len(kept) + len(axes):
        raise TypeError(
            f"the body must yield {len(kept)} states and a value for each of {len(axes)} axes, "
            f"got {len(given)} values"
        )
    _check_states("yield", given[: len(kept)], kept)
    for y, axis in zip(given[len(kept) :], axes, strict=True):
        if not 0 <= axis <= y.rank:
            raise ValueError(f"cannot stack {y} along axis {axis}")
        if not symbols_of(*y.shape).isdisjoint({counter, UNSIZED, *body.symbols()}):
            raise ValueError(f"cannot stack {y}, whose shape may change from step to step")
        shape = (*y.shape[:axis], maximum(count, 0), *y.shape[axis:])
        kept.append(TensorType(y.dtype, shapes.valid(require, shape)))
    return kept


@define(
    0,
    Trait.LOOP | Trait.REORDERS,
    more=True,
    since=3,
    body="region",
    count="size",
    counter="symbol",
    axes="ints",
    independent="int",
    new_size=_COUNTER,
)
def _range(
    require: Require, *states: TensorType, independent: int, **loop: Any
) -> list[TensorType]:
    """Python's `for`. If `independent` is 1, its steps are promised to touch different elements."""
    if independent not in (0, 1):
        raise ValueError(f"`independent` must be 0 or 1, got {independent}")
    types = _for(require, *states, **loop)
    assert isinstance(types, list)
    return types


@define(1, Trait.BRANCHES, since=3, then="region", otherwise="region")
def _if(
    require: Require, condition: TensorType, *, then: Region, otherwise: Region
) -> list[TensorType]:
    """The region that is not taken raises nothing."""
    if condition.dtype != BOOL or condition.shape:
        raise TypeError(f"the operand of if must be a 0-d bool, got {condition}")
    if then.arguments or otherwise.arguments:
        raise TypeError("the regions of if take no arguments")
    first, second = _yielded(then), _yielded(otherwise)
    if first != second:
        listed = (", ".join(map(str, types)) for types in (first, second))
        raise TypeError("the regions of if must yield alike, got ({}) and ({})".format(*listed))
    if not symbols_of(*(n for x in first for n in x.shape)).isdisjoint(then.symbols()):
        raise ValueError("a result of if has a size that is named inside it")
    return first


@define(1, Trait.LOOP | Trait.MASKED, more=True, body="region")
def _while(
    require: Require, running: TensorType, *states: TensorType, body: Region
) -> list[TensorType]:
    """Runs while any element of `running` is true. The body takes that and the states.

    It gives new ones, which take effect only in the elements that were running.
    """
    if running.dtype != BOOL or running.is_unsized:
        raise TypeError(f"the first operand of while must be bool and sized, got {running}")
    for state in states:
        if state.shape[: running.rank] != running.shape:
            raise ValueError(f"the shape of {running} must be a prefix of that of {state}")
    kept = [x._replace(scalar=False) for x in (running, *states)]
    _check_states("take", [x.type for x in body.arguments], kept)
    _check_states("yield", _yielded(body), kept)
    return kept[1:]


def _yielded(body: Region) -> list[TensorType]:
    return [x.type._replace(scalar=False) for x in body.results]


def _check_states(verb: str, got: list[TensorType], states: list[TensorType]) -> None:
    if got != states:
        wanted, found = (", ".join(map(str, types)) for types in (states, got))
        raise TypeError(f"the body must {verb} the states ({wanted}), got ({found})")


def _checked(*, condition: int, error: str, message: str, sizes: tuple[int, ...]) -> None:
    _check(shapes.require_now, condition=condition, error=error, message=message, sizes=sizes)


@define(
    0, Trait.EFFECT, condition="size", error="str", message="str", sizes="sizes", reference=_checked
)
def _check(
    require: Require, *, condition: Size, error: str, message: str, sizes: Shape
) -> list[TensorType]:
    """Raises unless `condition` holds. This is the only op with an effect."""
    if message.count("{}") != len(sizes):
        raise ValueError(f"the message of a check needs one {{}} for each of {len(sizes)} sizes")
    require(
        condition, choice({e.__name__: e for e in RAISED_ERRORS}, error, "error"), message, *sizes
    )
    return []
