"""Runs a Python function on placeholders for its arguments, and gives the IR of what it does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...aot.structures import flattened, is_plain
from ...ir.canonicalise import canonicalise
from ...ir.errors import CHECK_ERRORS, Location, blaming, located
from ...ir.graph import Func, Gradient
from ...ir.types import TensorType
from ..core import operands
from ..core.backend import tracing
from ..core.number import Symbolic, SymbolicList
from ..methods import Array
from . import locations
from .regions import RegionBuilder
from .tracer import Trace


def trace(
    name: str,
    function: Callable[..., Any],
    parameters: Mapping[str, TensorType],
    definition: Location | None,
    differentiate: Callable[[Func], Gradient | None] | None = None,
) -> Func:
    """The canonical IR of `function(*arguments)`. Our errors point at the user's line."""
    builder = RegionBuilder(name, parameters, definition)
    builder.locate = lambda: locations.of_caller(trace.__code__) or definition
    backend = Trace(builder)
    backend.differentiates = differentiate is not None
    token, leaves = tracing.set(backend), list[Any]()
    try:
        returned = function(*map(backend.argument, parameters))
        returned = _spread(returned) if isinstance(returned, SymbolicList) else returned
        structure = flattened(tuple(returned) if isinstance(returned, list) else returned, leaves)
        results = [backend.value(_result(x)) for x in leaves]
        written = backend.written_arguments()
    except CHECK_ERRORS as error:
        is_check = type(error) in (*CHECK_ERRORS, np.exceptions.AxisError)
        if not is_check or not locations.was_raised_by_us(error):
            raise
        at = locations.of_error(error) or definition
        raise located(error, f"{at}: {name}" if at else name).with_traceback(
            error.__traceback__
        ) from None
    except AttributeError as error:
        if isinstance(error.obj, Symbolic) and (at := locations.of_error(error)):
            error.args = (f"{at}: {name}: an op cannot use `.{error.name}` of a run-time value",)
        raise
    finally:
        tracing.reset(token)
    several = isinstance(structure, dict)
    func = canonicalise(
        traced := builder.finish([*results, *written.values()], several, [*written])
    )
    if differentiate:
        with blaming(f"{definition}: {name}" if definition else name):
            func.gradient = differentiate(traced)
    return func if is_plain(structure) else replace(func, interface={"structure": structure})


def _spread(items: Any) -> list[Any]:
    """The results in a list, of which there must be a known number."""
    return list(items) if isinstance(items._length, int) else [items]


def _result(x: Any) -> Array:
    if isinstance(x, SymbolicList):
        raise TypeError("an op cannot return a list that changes at run time; use np.array")
    if not operands.is_operand(x) or isinstance(x, list | tuple):
        raise TypeError(
            f"an op returns a tensor, None, or a tuple or a dict of those, got {type(x).__name__}"
        )
    return operands.tensor(x)
