"""Takes a call of a NumPy function to its implementation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.backend import tracing
from ..functions import assignment
from . import (  # noqa: F401 (the table)
    arithmetic,
    grids,
    linear,
    making,
    ordering,
    quantiles,
    selecting,
    shaping,
    solving,
    statistics,
)
from .results import as_numpys
from .table import FUNCTIONS, signature_of, unsupported, with_options, writable

#: Options that cannot change a result, as an op has one class of array and chooses its own plan.
_HARMLESS = ("subok", "optimize", "overwrite_input", "like")


def has(function: Callable[..., Any]) -> bool:
    return _path(function).removeprefix("numpy.") in FUNCTIONS


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    path = _path(function)
    name, label = path.removeprefix("numpy."), path.replace("numpy.", "np.", 1)
    if (ours := FUNCTIONS.get(name)) is None:
        raise unsupported(label)
    out = kwargs.get("out")
    try:
        bound = _bound(function, ours, args, {k: v for k, v in kwargs.items() if k != "out"})
    except TypeError as error:
        raise TypeError(f"{label}: {error}") from None
    required, options = _split(bound)
    out = options.pop("out", out)
    if out is None:
        compute = partial(with_options, label, ours, required, options)
        if not tracing.get():  # A method of an eager tensor.
            return compute()
        return as_numpys(name, [*required, *options.values()], compute)
    target = writable(label, out)
    if "out" in signature_of(ours).parameters:
        options["out"] = target
    return assignment.update(target, label, with_options(label, ours, required, options))


def _path(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def _bound(
    function: Callable[..., Any],
    ours: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> inspect.BoundArguments:
    try:
        return signature_of(function).bind(*args, **kwargs)
    except ValueError:  # Before NumPy 2.4, the functions that are written in C have no signature.
        pass
    except TypeError:
        if function is not np.arange:  # It takes its dtype by position, whatever it declares.
            raise
    return signature_of(ours).bind(*args, **kwargs)


def _split(bound: inspect.BoundArguments) -> tuple[list[Any], dict[str, Any]]:
    """The arguments that go by position, and the options that differ from their defaults."""
    required: list[Any] = []
    options: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            options |= value
        elif parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            required.append(value)
        elif not (
            value is parameter.default or (type(value) is str and value == parameter.default)
        ):
            options[name] = value
    return required, {name: x for name, x in options.items() if name not in _HARMLESS}
