"""Loops as functions of a state. Eagerly they just run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ...ir import dtypes, shapes
from ...ir.dtypes import BOOL, DType
from ...ir.expr import Size
from ...ir.shapes import Shape
from ...ir.sizes import all_of, eq
from ...ir.slices import span
from ...ir.types import TensorType
from ..core import operands, trees, widening
from ..core.array import Array
from ..core.backend import backend_of, current
from ..core.predication import blend, predicated, zero_inactive
from .assignment import is_castable
from .manipulation import broadcast_to, reshape

__all__ = ["fori_loop", "prange", "scan", "while_loop"]


def prange(*bounds: Any) -> range:
    """`range`, with the promise that the steps of a `for` over it touch different elements."""
    return range(*bounds)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, axis: int = 0
) -> tuple[Any, Any]:
    """`carry, y = step(carry, x)` for each `x` along `axis` of `xs`, starting from `init`.

    Gives the last carry, and every `y` stacked along `axis`. The carry, `xs` and `y` may each be a
    tensor or a tuple of them, and the carry and `y` may be None.
    """
    carried, sources = _State("scan", init), _tensors("scan", "xs", xs)
    axes = [operands.as_axis(axis, x.ndim) for x in sources]
    if not sources:
        raise ValueError("scan needs at least one tensor in xs; without any, use fori_loop")
    count = sources[0]._shape[axes[0]]
    for n, (x, along) in enumerate(zip(sources, axes, strict=True)):
        text = f"scan: the tensors of xs have sizes {{}} and {{}} along axis {axis}"
        current().require(eq(x._shape[along], count), ValueError, text, count, x._shape[along])
        sources[n] = broadcast_to(x, (*x._shape[:along], count, *x._shape[along + 1 :]))
    outputs: list[Any] = []

    def advance(i: Size, states: list[Array]) -> tuple[list[Array], list[Array]]:
        items = (_item(x, along, i) for x, along in zip(sources, axes, strict=True))
        given = carried.called(step, carried.whole(states), trees.rebuilt(xs, items))
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise TypeError(f"scan: step must return (carry, y), got {_outline(given)}")
        ys = _tensors("scan", "y", given[1])
        if not outputs:
            outputs.append(trees.rebuilt(given[1], iter(ys)))
        elif (now := _described(trees.rebuilt(given[1], iter(ys)))) != _described(outputs[0]):
            raise ValueError(f"scan: y changes from {_described(outputs[0])} to {now}")
        return carried.checked(given[0]), ys

    states, stacks = current().for_loop(count, advance, carried.first, axis)
    return carried.whole(states), trees.rebuilt(outputs[0], iter(stacks))


def fori_loop(start: Any, stop: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """`state = body(i, state)` for each `i` in `range(start, stop)`. Gives the last state.

    The state is a tensor or a tuple of them. In an op, the bounds may be symbolic, and `i` is.
    """
    carried, first = _State("fori_loop", state), _bound("start", start)

    def advance(i: Size, states: list[Array]) -> tuple[list[Array], list[Array]]:
        new = carried.called(body, operands.as_number(first + i), carried.whole(states))
        return carried.checked(new), []

    states, _ = current().for_loop(_bound("stop", stop) - first, advance, carried.first, None)
    return carried.whole(states)


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """`state = body(state)` for as long as `cond(state)` holds, each element on its own.

    The state is a tensor or a tuple of them, and the shape of `cond`'s result is a prefix of each
    one's shape. An element whose condition has been false no longer changes, and raises no errors.
    """
    carried = _State("while_loop", state)

    def test(states: list[Array]) -> Array:
        given = cond(carried.whole(_copies(states)))
        if isinstance(given, tuple | list) or not operands.is_operand(given):
            raise TypeError(f"while_loop: cond must return one bool tensor, got {_outline(given)}")
        if (mask := operands.tensor(given)).dtype != BOOL:
            raise TypeError(f"while_loop: cond must return bool, got {dtypes.name(mask.dtype)}")
        return mask

    first = test(carried.first)
    for name, x in zip(carried.names, carried.first, strict=True):
        text = "while_loop: cond's shape {} must be a prefix of the shape {} of " + name
        _require_equal(first._shape, x._shape[: first.ndim], text, x._shape)
    lead = carried.first[0]._shape[: first.ndim] if carried.first else first._shape
    carried.first = [broadcast_to(x, lead + x._shape[len(lead) :]) for x in carried.first]

    def advance(mask: Array, states: list[Array]) -> tuple[Array, list[Array], list[Array]]:
        with predicated(mask) if lead else nullcontext():
            new = carried.checked(carried.called(body, carried.whole(_copies(states))))
            kept = [blend(mask, *pair) for pair in zip(new, states, strict=True)] if lead else new
            again = test(kept)
        _require_equal(lead, again._shape, "while_loop: cond's shape changes from {} to {}")
        return broadcast_to(again, lead), new, kept

    active = zero_inactive(broadcast_to(first, lead))
    return carried.whole(current().while_loop(active, advance, _copies(carried.first)))


def _item(x: Array, axis: int, i: Size) -> Array:
    """Element `i` along `axis`. An axis with none gives zeros."""
    backend, shape = backend_of(x, i), x._shape[:axis] + x._shape[axis + 1 :]
    if x._shape[axis] == 0:
        return broadcast_to(backend.constant(np.zeros((), x.dtype)), shape)._as_scalar()
    item = reshape(backend.slice(x, axis, span(i, 1, 1)), shape)
    return item if shape else item[()]


def _bound(name: str, x: Any) -> Size:
    try:
        return operands.as_size(x)
    except TypeError:
        raise TypeError(
            f"fori_loop: {name} must be one integer, got {_described(x)}; "
            "for a count that differs among elements, use while_loop"
        ) from None


def _copies(tensors: Sequence[Array]) -> list[Array]:
    """The user's functions may write to what they are given."""
    return [x.copy() for x in tensors]


def _require_equal(shape: Shape, other: Shape, text: str, reported: Shape | None = None) -> None:
    """`text` has a hole for `shape`, and one for `reported`, which is `other` by default."""
    reported = other if reported is None else reported
    equal = all_of(*map(eq, shape, other)) if len(shape) == len(other) else 0
    message = text.format(shapes.holes(shape), shapes.holes(reported))
    current().require(equal, ValueError, message, *shape, *reported)


class _State:
    """A loop's state as a flat list of tensors, whose shapes and dtypes every step must keep."""

    def __init__(self, loop: str, state: Any) -> None:
        self._loop, self._form = loop, state
        self.first = _tensors(loop, "the state", state)
        self.names = [f"state{path}" if path else "the state" for path, _ in _leaves(state)]
        self._is_scalar = [x._is_scalar for x in self.first]
        #: The dtypes that `+=` has widened a scalar from, in the last step.
        self._widened: set[DType] = set()

    def whole(self, tensors: Sequence[Array]) -> Any:
        """Each is a scalar if it began as one."""
        pairs = zip(tensors, self._is_scalar, strict=True)
        return trees.rebuilt(
            self._form, (x._as_scalar() if was else x._as_array() for x, was in pairs)
        )

    def called(self, step: Callable[..., Any], *arguments: Any) -> Any:
        with widening.watched() as self._widened:
            return step(*arguments)

    def checked(self, state: Any) -> list[Array]:
        if (got := _outline(state)) != (wanted := _outline(self._form)):
            raise TypeError(f"{self._loop}: the state is {wanted}, but a step gives {got}")
        given = [x for _, x in _leaves(state)]
        return list(map(self._fitted, self.names, self.first, given))

    def _fitted(self, name: str, old: Array, given: Any) -> Array:
        new = operands.operand(given)
        if not isinstance(new, Array) and operands.common_dtype([old, new]) == old.dtype:
            new = operands.as_dtype(new, old.dtype, backend_of(old, new))
        new = operands.tensor(new)
        if not old.ndim and old.dtype in self._widened and is_castable(new.dtype, old.dtype):
            new = operands.converted(new, old.dtype)
        if new.dtype != old.dtype:
            raise TypeError(
                f"{self._loop}: {name} changes dtype from {dtypes.name(old.dtype)} to "
                f"{dtypes.name(new.dtype)}; start with that dtype, or use astype"
            )
        text = f"{self._loop}: {name} changes shape from {{}} to {{}}; a state keeps its shape"
        _require_equal(old._shape, new._shape, text)
        return broadcast_to(new, old._shape)


# A tree is a tensor, None, or a tuple or a list of trees.


def _leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, tuple | list):
        for n, item in enumerate(tree):
            yield from _leaves(item, f"{path}[{n}]")
    elif tree is not None:
        yield path, tree


def _tensors(loop: str, what: str, tree: Any) -> list[Array]:
    for _, x in _leaves(tree):
        if isinstance(x, dict | set | str):
            raise TypeError(
                f"{loop}: {what} must be a tensor or a tuple of them, got {type(x).__name__}"
            )
    return [operands.tensor(x) for _, x in _leaves(tree)]


def _outline(tree: Any, leaf: Callable[[Any], str] = lambda _: "a tensor") -> str:
    if isinstance(tree, tuple | list):
        return f"({', '.join(_outline(item, leaf) for item in tree)}{',' * (len(tree) == 1)})"
    return (
        leaf(tree) if operands.is_operand(tree) else "None" if tree is None else type(tree).__name__
    )


def _described(tree: Any) -> str:
    def leaf(x: Any) -> str:
        return str(TensorType(x.dtype, x._shape)) if isinstance(x, Array) else repr(x)

    return _outline(tree, leaf)
