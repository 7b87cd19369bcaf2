"""Results that are dicts, namedtuples or nested tuples. Machine code gives their tensors in order.

In a manifest a structure is "tensor", null for None, {"tuple": [...]}, {"dict": {...}} or
{"namedtuple": {...}, "module": ..., "name": ...}.
"""

from __future__ import annotations

import sys
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

TENSOR, MAX_DEPTH = "tensor", 16
#: The namedtuples that traces in this process have returned, some of which no module can name.
_traced: dict[tuple[str, str, tuple[str, ...]], Any] = {}


def flattened(x: Any, leaves: list[Any], depth: int = 0) -> Any:
    """The structure of `x`. All else in it is appended to `leaves`."""
    if depth > MAX_DEPTH:
        raise TypeError(f"an op's results nest at most {MAX_DEPTH} deep")

    def each(items: Any) -> list[Any]:
        return [flattened(item, leaves, depth + 1) for item in items]

    if isinstance(x, dict):
        if type(x) is not dict or any(type(key) is not str for key in x):
            raise TypeError("an op can return only a plain dict, whose keys are strings")
        return {"dict": dict(zip(x, each(x.values()), strict=True))}
    if isinstance(x, tuple) and hasattr(kind := type(x), "_make"):
        fields: tuple[str, ...] = x._fields  # type: ignore[attr-defined]
        _traced[kind.__module__, kind.__qualname__, fields] = kind
        named = dict(zip(fields, each(x), strict=True))
        return {"namedtuple": named, "module": kind.__module__, "name": kind.__qualname__}
    if isinstance(x, tuple):
        return {"tuple": each(x)}
    if x is not None:
        leaves.append(x)
    return None if x is None else TENSOR


def is_plain(structure: Any) -> bool:
    """Whether the native entry gives it so: as None, a tensor or a flat tuple."""
    return not isinstance(structure, dict) or all(x == TENSOR for x in structure.get("tuple", [0]))


def parts(structure: dict[str, Any]) -> list[Any]:
    if "tuple" in structure:
        return [*structure["tuple"]]
    return [*structure["dict" if "dict" in structure else "namedtuple"].values()]


def builder(structure: dict[str, Any]) -> Callable[[Sequence[Any]], Any]:
    """A function from the tensors to the result."""
    if all(x == TENSOR for x in parts(structure)):
        return _maker(structure)
    build = _reader(structure)
    return lambda tensors: build(iter(tensors))


def _reader(structure: Any) -> Callable[[Iterator[Any]], Any]:
    if not isinstance(structure, dict):
        return next if structure == TENSOR else lambda tensors: None
    make, readers = _maker(structure), list(map(_reader, parts(structure)))
    return lambda tensors: make([read(tensors) for read in readers])


def _maker(structure: dict[str, Any]) -> Callable[[Sequence[Any]], Any]:
    if "tuple" in structure:
        return tuple
    if "dict" in structure:
        keys = tuple(structure["dict"])
        return lambda items: dict(zip(keys, items))  # noqa: B905 (it is twice as fast)
    key = module, name, fields = structure["module"], structure["name"], (*structure["namedtuple"],)
    kind = sys.modules.get(module)
    for part in name.split("."):
        kind = getattr(kind, part, None)
    is_found = isinstance(kind, type) and getattr(kind, "_fields", None) == fields
    found: Any = _traced.get(key) or (kind if is_found else _stand_in(name, fields))
    return partial(tuple.__new__, found)


@cache
def _stand_in(name: str, fields: tuple[str, ...]) -> Any:
    """For a class whose module is not here. Nothing is imported to look for it."""
    make: Any = namedtuple
    kind = make("Result", fields, rename=True)
    kind.__name__ = kind.__qualname__ = name.rpartition(".")[2]
    kind.__reduce__ = lambda self: (_Recipe(kind), tuple(self))
    return kind


class _Recipe:
    """Pickles as a call that makes such a class, so that no module need have it."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def __call__(self, *items: Any) -> Any:
        return self._kind(*items)

    def __reduce__(self) -> tuple[Any, ...]:
        return namedtuple, (self._kind.__name__, self._kind._fields)
