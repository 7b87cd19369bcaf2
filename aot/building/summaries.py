"""An overload in a manifest as a person reads it, in a header, a stub or `opkiln inspect`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...ir import dtypes
from ..arguments import number_problem, outcome_text, type_text, unboxed, written_names
from ..interface import Entry as Entry
from ..interface import decoded, is_same
from ..structures import TENSOR


def declared_overloads(entries: Sequence[Entry]) -> Iterator[tuple[Entry, bool]]:
    """Each but those for columns, and whether it takes `axis=`."""
    for entry, following in zip(entries, [*entries[1:], {}], strict=True):
        if not is_for_columns(entry):
            yield entry, is_for_columns(following)


def is_for_columns(entry: Entry) -> bool:
    return bool(entry.get("batch", {}).get("columns"))


def batched_names(entry: Entry) -> list[str]:
    return list(entry.get("batch", {}).get("arguments", ()))


def parameter_names(entry: Entry) -> list[str]:
    return list(entry.get("parameters") or (x["name"] for x in entry["arguments"]))


def fitting_defaults(entry: Entry) -> dict[str, Any]:
    """The function's defaults, less those with which a call would not reach this overload."""
    arguments, fixed = {x["name"]: x for x in entry["arguments"]}, entry.get("fixed", {})

    def fits(name: str, value: Any) -> bool:
        if name not in arguments:
            return name in fixed and is_same(value, fixed[name])
        dtype, shape = dtypes.parse(arguments[name]["dtype"]), arguments[name]["shape"]
        if shape is None:
            return not number_problem(dtype, unboxed(value))
        if value is None or isinstance(value, str):
            return False
        array = np.asarray(value)
        if name not in batched_names(entry):
            return array.dtype == dtype and array.ndim == len(shape)
        is_weak = not isinstance(value, np.generic) and not number_problem(dtype, value)
        return (is_weak or array.dtype == dtype) and array.ndim >= len(shape) - 2

    defaults = {name: decoded(x) for name, x in entry.get("defaults", {}).items()}
    return {name: x for name, x in defaults.items() if fits(name, x)}


def default_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 8 else "..."
    return repr(unboxed(value))


def call_text(name: str, entry: Entry, takes_axis: bool) -> str:
    """Such as `total(x: f64[..., n], how: 'sum' = 'sum', *, axis=-1) -> {'value': f64[...]}`."""
    batched, defaults = batched_names(entry), fitting_defaults(entry)
    types = {key: repr(x) for key, x in entry.get("fixed", {}).items()}
    types |= {x["name"]: _type(x, x["name"] in batched) for x in entry["arguments"]}
    parameters = [
        f"{key}: {types[key]}" + (f" = {default_text(defaults[key])}" if key in defaults else "")
        for key in parameter_names(entry)
    ]
    takes = ", ".join([*parameters, *["*, axis=-1"] * takes_axis])
    if not batched and "structure" not in entry:
        return f"{name}({takes}) -> {outcome_text(entry)}"
    results = (_type(x, bool(batched)) for x in entry["results"])
    gives, written = _nested(structure_of(entry), results), ", ".join(written_names(entry))
    return f"{name}({takes}) -> {gives}" + (f"; writes {written}" if written else "")


def structure_of(entry: Entry) -> Any:
    """As `aot.structures` has it, for plain results too."""
    flat = [TENSOR] * len(entry["results"])
    plain = {"tuple": flat} if entry["returns_tuple"] else next(iter(flat), None)
    return entry.get("structure", plain)


def result_paths(structure: Any) -> Iterator[str]:
    """How Python reaches each tensor in a result, such as `['span'].low`."""
    if structure == TENSOR:
        yield ""
    elif structure:
        steps = {f"[{n}]": x for n, x in enumerate(structure.get("tuple", ()))}
        steps |= {f"[{key!r}]": x for key, x in structure.get("dict", {}).items()}
        steps |= {f".{key}": x for key, x in structure.get("namedtuple", {}).items()}
        yield from (step + rest for step, x in steps.items() for rest in result_paths(x))


def _type(x: Entry, is_batched: bool) -> str:
    return type_text({**x, "shape": ["...", *x["shape"][2:]]} if is_batched else x)


def _nested(structure: Any, tensors: Iterator[str]) -> str:
    match structure:
        case {"tuple": parts}:
            return f"({', '.join(_nested(x, tensors) for x in parts)})"
        case {"dict": parts}:
            return f"{{{', '.join(f'{key!r}: {_nested(x, tensors)}' for key, x in parts.items())}}}"
        case {"namedtuple": parts, "name": name}:
            fields = ", ".join(f"{key}={_nested(x, tensors)}" for key, x in parts.items())
            return f"{name.rpartition('.')[2]}({fields})"
    return next(tensors) if structure == TENSOR else "None"
