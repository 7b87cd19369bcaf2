"""An op's signatures as Python calls them: with names, defaults, choices and batch axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..ir import dtypes
from .arguments import Overload, Parameter, bind, python_number, type_text

if TYPE_CHECKING:
    import inspect

#: An overload in a manifest.
Entry: TypeAlias = Mapping[str, Any]
#: The keys of the two passes in the "gradient" of an entry.
PASSES = ("forward", "backward")


class Case:
    """One signature, with no dtype variable and no choice left in it."""

    def __init__(
        self,
        names: Sequence[str],
        parameters: Sequence[Parameter],
        fixed: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> None:
        """Each of `names` is one of the `parameters` of the machine code, or else is `fixed`."""
        self.names, self.parameters, self.fixed, self.defaults = names, parameters, fixed, defaults
        cores = [tuple(x.shape or ()) for x in parameters if x.batched]
        self.is_batched = bool(cores)
        #: Whether its batched arguments have just one size between them.
        self.takes_axis = [*map(len, {*cores} - {()})] == [1] and "axis" not in names
        #: Its machine code so far. Under True is that for a core axis that is not the last.
        self.code: dict[bool, Overload] = {}

    @property
    def any_code(self) -> Overload:
        """All that it has give the same results."""
        return next(iter(self.code.values()))

    def __str__(self) -> str:
        types = {x.name: str(x) for x in self.parameters}
        return ", ".join(types.get(name) or repr(self.fixed[name]) for name in self.names)

    def bind(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Any, Any]:
        """Each argument by its name, `out` and `axis`."""
        named = dict(kwargs)
        out = None if "out" in self.names else named.pop("out", None)
        axis = named.pop("axis", -1) if self.takes_axis else -1
        if self.is_batched and "axis" in named and "axis" not in self.names:
            raise TypeError(f"{op} takes no axis=, as its batched arguments have not just one size")
        given = bind(op, self.names, args, named, self.defaults)
        return dict(zip(self.names, given, strict=True)), out, axis

    def may_overlap(self, other: Case) -> bool:
        """Whether one call might fit both, with no argument converted."""
        kinds = [{x.name: x for x in case.parameters} for case in (self, other)]
        for name in (x for x in self.names if x in other.names):
            x, y = kinds[0].get(name), kinds[1].get(name)
            if not x or not y:
                literals = [case.fixed[name] for case in (self, other) if name in case.fixed]
                typed = x or y
                is_number = typed and typed.shape is None and isinstance(literals[0], int)
                if not (is_number if typed else is_same(*literals)):
                    return False
            elif x.shape is None or y.shape is None:
                if x.shape is not y.shape:
                    return False
            elif x.dtype != y.dtype or (len(x.shape) != len(y.shape) and not x.batched | y.batched):
                return False
        return True


def is_same(x: Any, value: Any) -> bool:
    """Whether an argument is the one that a signature names. True is not 1."""
    x = python_number(x) if isinstance(x, np.generic | int) else x
    if isinstance(value, str):
        return isinstance(x, str) and x == value
    if type(x) is tuple and type(value) is tuple:
        return len(x) == len(value) and all(map(is_same, x, value))
    if isinstance(value, float | complex):
        return repr(x) == repr(value)
    return x is value or (type(x) is type(value) and bool(x == value))


def cases_of(entries: Iterable[Mapping[str, Any]], address: Callable[[str], int]) -> list[Case]:
    """From the overloads of an op in a manifest."""
    cases: list[Case] = []
    for entry in entries:
        overload, batch = Overload(entry, address), entry.get("batch") or {}
        if not (columns := batch.get("columns", False)):
            parameters = [
                x._replace(shape=(x.shape or ())[2:], batched=True)
                if x.name in batch.get("arguments", ())
                else x
                for x in overload.parameters
            ]
            names = entry.get("parameters") or [x.name for x in parameters]
            defaults = {name: decoded(x) for name, x in entry.get("defaults", {}).items()}
            cases.append(Case(names, parameters, entry.get("fixed", {}), defaults))
        cases[-1].code[columns] = overload
    return cases


def by_signature(entries: Iterable[Entry]) -> list[list[Entry]]:
    """For each case, the overload for rows, and then any for columns."""
    groups: list[list[Entry]] = []
    for entry in entries:
        groups += [] if entry.get("batch", {}).get("columns") else [[]]
        groups[-1].append(entry)
    return groups


def signatures_of(entries: Iterable[Entry]) -> list[str]:
    """As they were declared, one for each case."""
    firsts = (first for first, *_ in by_signature(entries))
    return [x.get("declared") or ", ".join(map(type_text, x["arguments"])) for x in firsts]


def python_signature(cases: Sequence[Case]) -> inspect.Signature:
    """A name that Python could not spell gives way to a positional one."""
    import inspect
    import keyword

    new, longest = inspect.Parameter, max(cases, key=lambda case: len(case.names))
    fewest = min(len(case.names) for case in cases)
    defaults = dict.fromkeys(longest.names[fewest:], ...) | dict(longest.defaults)
    parameters, kind = list[inspect.Parameter](), new.POSITIONAL_OR_KEYWORD
    for n, name in enumerate(longest.names):
        if name not in defaults and parameters and parameters[-1].default is not new.empty:
            kind = new.KEYWORD_ONLY  # type: ignore[assignment]
        is_name = name.isidentifier() and not keyword.iskeyword(name)
        spelt = name if is_name else f"arg{n}" + "_" * max(map(len, longest.names))
        parameters.append(new(spelt, kind, default=defaults.get(name, new.empty)))
    if any(case.takes_axis for case in cases) and "axis" not in longest.names:
        parameters.append(new("axis", new.KEYWORD_ONLY, default=-1))
    codes = [x for case in cases for x in case.code.values()]
    if "out" not in longest.names and any(x.results and not x.sized_by_data for x in codes):
        parameters.append(new("out", new.KEYWORD_ONLY, default=None))
    return inspect.Signature(parameters)


def encoded(default: Any) -> Any:
    """As JSON. Raises TypeError unless it is None, a string, a number or an array of numbers."""
    x = python_number(default) if not isinstance(default, np.generic) else default
    if x is None or isinstance(x, bool | int | str) or (type(x) is float and math.isfinite(x)):
        return x
    if type(x) in (float, complex):
        return {"number": repr(x)}
    array = np.asarray(x)
    dtype = dtypes.name(dtypes.supported(array.dtype))
    data = array.astype(array.dtype.newbyteorder("<")).tobytes().hex()
    shape = None if isinstance(x, np.generic) else list(array.shape)
    return {"dtype": dtype, "shape": shape, "bytes": data}


def decoded(x: Any) -> Any:
    if not isinstance(x, dict):
        return x
    if "number" in x:
        return complex(x["number"]) if "j" in x["number"] else float(x["number"])
    array = np.frombuffer(bytes.fromhex(x["bytes"]), dtypes.parse(x["dtype"]))
    return array[0] if x["shape"] is None else array.reshape(x["shape"])
