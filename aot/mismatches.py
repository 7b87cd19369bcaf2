"""Says why a call fits none of an op's signatures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import dtypes
from .arguments import Parameter, number_problem
from .interface import Case, is_same

#: The nearness of a value that is not the one that a signature names.
_CHOICE = -1


class Problem(NamedTuple):
    #: Which argument, and how nearly it fits. Of several problems, the furthest is reported.
    progress: tuple[int, int]
    error: type[Exception]
    name: str
    wanted: str
    got: str
    note: str = ""
    #: Whether the argument is such as a choice could list.
    is_literal: bool = False


def mismatch(op: str, problems: Sequence[Problem]) -> Exception:
    """There is one for each signature."""
    best = max(problems, key=lambda problem: problem.progress)
    alike = [x for x in problems if x.progress in (best.progress, (best.progress[0], _CHOICE))]
    is_choice = best.progress[1] < 1 and any(x.progress[1] == _CHOICE for x in alike)
    error = ValueError if is_choice and best.is_literal else best.error
    wanted = " or ".join(dict.fromkeys(x.wanted for x in alike))
    return error(f"{op}: {best.name} must be {wanted}, got {best.got}{best.note}")


def first_problem(case: Case, values: Mapping[str, Any], axis: int = -1) -> Problem | None:
    """Each tensor among `values` is storage. `axis` is where a batched one has its core."""
    parameters, sizes = {x.name: x for x in case.parameters}, dict[str, tuple[int, str]]()
    for n, name in enumerate(case.names):
        x = values[name]
        if name in case.fixed:
            if not is_same(x, wanted := case.fixed[name]):
                return Problem((n, _CHOICE), ValueError, name, repr(wanted), described(x))
        elif found := _misfit(parameters[name], x, sizes, axis):
            nearness, error, note = found
            is_literal = getattr(x, "dtype", np.dtype(object)).kind in "OU" and not np.ndim(x)
            wanted = str(parameters[name])
            return Problem((n, nearness), error, name, wanted, described(x), note, is_literal)
    return None


def _misfit(
    parameter: Parameter, x: Any, sizes: dict[str, tuple[int, str]], axis: int
) -> tuple[int, type[Exception], str] | None:
    dtype = dtypes.parse(parameter.dtype)
    if parameter.shape is None:
        problem = number_problem(dtype, x)
        return problem and (problem[0] is OverflowError, *problem)
    if x.dtype != dtype:
        return 0, TypeError, ""
    shape, rank = tuple(x.shape), len(parameter.shape)
    if len(shape) < rank or (len(shape) > rank and not parameter.batched):
        return 1, ValueError, ""
    if parameter.batched and rank == 1 and not -len(shape) <= axis < len(shape):
        return 1, np.exceptions.AxisError, f"; it has no axis {axis}"
    core = (shape[axis],) if parameter.batched and rank == 1 else shape[len(shape) - rank :]
    for size, actual in zip(parameter.shape, core, strict=True):
        known, source = (
            (size, "")
            if isinstance(size, int)
            else sizes.setdefault(size, (actual, parameter.name))
        )
        if actual != known or actual > 2**60:
            note = f"; {size} is {known} in {source}" if actual != known else "; that is too long"
            return 2, ValueError, note if source else ""
    return None


def described(x: Any) -> str:
    is_array = hasattr(x, "strides") and hasattr(x, "dtype") and not isinstance(x, np.generic)
    if is_array and x.dtype.kind not in "OU":
        return f"{dtypes.name(x.dtype)}[{', '.join(map(str, x.shape))}]"
    x = x.item() if isinstance(x, np.ndarray) and not x.ndim else x
    small = type(x) in (bool, float, complex) or (type(x) is int and x.bit_length() < 256)
    is_short = x is None or (type(x) is str and len(x) < 80)
    return repr(x) if small or is_short else f"a value of type {type(x).__name__}"
