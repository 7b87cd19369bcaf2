"""Reads a manifest, and refuses one that lacks anything that the runtime relies on.

Keys that we do not know are kept, so a later release may add some without a new runtime version.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from ...ir import dtypes

#: Raises a ValueError that continues the sentence "manifest.some.path ...".
_Check = Callable[[Any], None]
_DTYPES = frozenset([*map(dtypes.name, dtypes.SUPPORTED), "bf16"])
#: What the native entry has room for: arguments or results, and axes.
_MAX_OPERANDS, _MAX_RANK, _MAX_NESTING = 256, 64, 16
_OF_CALLS = ("fixed", "batch", "structure", "gradient")


def parse_manifest(text: bytes, version: int) -> dict[str, Any]:
    """`version` is the oldest runtime that the header allows."""
    try:
        manifest: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its manifest is not JSON: {error}") from None
    try:
        _MANIFEST(manifest)
        _at("fingerprints", _or_null(_fingerprints), manifest.get("fingerprints"))
        _at("weights", _LENGTH, manifest.get("weights", 0))
    except ValueError as error:
        raise ValueError(f"its manifest{error}") from None
    if version < 3 and manifest.get("weights"):
        raise ValueError(f'its manifest is of version {version}, which has no "weights"')
    if version < oldest_runtime(manifest):
        raise ValueError(
            f"its manifest is of version {version}, in which an op must have one result, or return "
            'a tuple, and has no "written", "raises", "fixed", "batch" or "structure"'
        )
    return manifest


def oldest_runtime(manifest: Mapping[str, Any]) -> int:
    """Version 1 would let an op write to a copy. It also has no None, and fewer exceptions.

    Version 2 would take a file with weights for damaged.
    """
    if manifest.get("weights"):
        return 3
    for entry in (entry for op in manifest["ops"].values() for entry in op["overloads"]):
        writes = any(x.get("written") for x in entry["arguments"])
        if writes or any(key in entry for key in ("fixed", "batch", "structure")):
            return 2
        if entry.get("raises") or not (entry["results"] or entry["returns_tuple"]):
            return 2
    return 1


def _value(noun: str, accepts: Callable[[Any], object]) -> _Check:
    def check(x: Any) -> None:
        if not accepts(x):
            raise ValueError(f" must be {noun}")

    return check


def _or_null(check: _Check) -> _Check:
    return lambda x: None if x is None else check(x)


def _list(item: _Check, least: int = 0, most: int = 1 << 20) -> _Check:
    def check(x: Any) -> None:
        if type(x) is not list or not least <= len(x) <= most:
            raise ValueError(f" must be a list of {least} to {most} items")
        for n, value in enumerate(x):
            _at(n, item, value)

    return check


def _object(each: _Check | None = None, /, **fields: _Check) -> _Check:
    """With the keys `fields`, or with any keys whose values pass `each`."""

    def check(x: Any) -> None:
        if type(x) is not dict:
            raise ValueError(" must be an object")
        for key, field in (dict.fromkeys(x, each) if each else fields).items():
            if key not in x:
                raise ValueError(f" lacks {key!r}")
            _at(key, field, x[key])

    return check


def _at(key: int | str, check: _Check, x: Any) -> None:
    try:
        check(x)
    except ValueError as error:
        raise ValueError(f"[{key!r}]{error}") from None


def _overload(x: Any) -> None:
    _OVERLOAD(x)
    _at("raises", _list(_TEXT), x.get("raises", []))
    if not x["returns_tuple"] and len(x["results"]) > 1:
        raise ValueError(" must have one result or none, or return a tuple")
    names = [argument["name"] for argument in x["arguments"]]
    _at("declared", _TEXT, x.get("declared", ""))
    _at("fixed", _object(_LITERAL), x.get("fixed", {}))
    _at("defaults", _object(_default), x.get("defaults", {}))
    _at("parameters", _list(_TEXT), x.get("parameters", names))
    if sorted(x.get("parameters", names)) != sorted([*names, *x.get("fixed", ())]):
        raise ValueError(" must list each argument and each fixed name among its parameters")
    if "batch" in x:
        _at("batch", _object(arguments=_list(_TEXT, least=1), columns=_FLAG), x["batch"])
        batched = [y for y in x["arguments"] if y["name"] in x["batch"]["arguments"]]
        if not batched or any(len(y["shape"] or ()) < 2 for y in [*batched, *x["results"]]):
            raise ValueError(" must give its batched arguments and its results two batch axes")
    if "structure" in x:
        is_nested = type(x["structure"]) is dict and x["returns_tuple"]
        if not is_nested or _tensors_in(x["structure"]) != len(x["results"]):
            raise ValueError(" must have a structure with a place for each of its results")
    if "gradient" in x:
        _at("gradient", lambda gradient: _gradient(gradient, x), x["gradient"])


def _gradient(x: Any, entry: Any) -> None:
    places = _list(_LENGTH, most=_MAX_OPERANDS)
    _object(forward=_pass, backward=_pass, kept=places, cotangents=places, arguments=places)(x)
    forward, backward, count = x["forward"], x["backward"], len(entry["arguments"])
    given = len(entry["results"]) + sum(y.get("written", False) for y in entry["arguments"])
    limits = {"kept": count + len(forward["results"]), "cotangents": given, "arguments": count}
    seeds = len(x["cotangents"]) * (2 if x["cotangents"][1:] else 1)
    if not (
        all(place < limit for key, limit in limits.items() for place in x[key])
        and len(forward["arguments"]) == count
        and len(forward["results"]) >= given
        and len(backward["arguments"]) == len(x["kept"]) + seeds
        and len(backward["results"]) == len(x["arguments"])
    ):
        raise ValueError(" must have passes that fit its places, and the overload")


def _pass(x: Any) -> None:
    if type(x) is dict and not (x.get("returns_tuple") and x.keys().isdisjoint(_OF_CALLS)):
        raise ValueError(f" must return a tuple, and have none of {', '.join(_OF_CALLS)}")
    _overload(x)


def _overloads(x: Any) -> None:
    _list(_overload, least=1)(x)
    for before, entry in pairwise(list[Any]([{}, *x])):
        batch = entry.get("batch", {})
        if batch.get("columns") and before.get("batch") != {**batch, "columns": False}:
            raise ValueError(" must have one for rows before each for columns")


def _default(x: Any) -> None:
    if type(x) is dict and "number" in x:
        _object(number=_TEXT)(x)
    elif type(x) is dict:
        _object(bytes=_TEXT, dtype=_TYPE["dtype"], shape=_or_null(_list(_LENGTH)))(x)
    elif type(x) is not float:
        _LITERAL(x)


def _tensors_in(x: Any, depth: int = 0) -> int:
    if x is None or x == "tensor":
        return int(x is not None)
    match x if depth <= _MAX_NESTING else None:
        case {"tuple": list(parts)}:
            return sum(_tensors_in(part, depth + 1) for part in parts)
        case {"dict": dict(named)} | {"namedtuple": dict(named), "module": str(), "name": str()}:
            return sum(_tensors_in(part, depth + 1) for part in named.values())
    raise ValueError(" has a malformed structure")


def _argument(x: Any) -> None:
    _ARGUMENT(x)
    _at("written", _FLAG, x.get("written", False))
    if x.get("written") and x["shape"] is None:
        raise ValueError(" must be a tensor, as it is written")


def _fingerprints(x: Any) -> None:
    _FINGERPRINTS(x)
    _at("names", _object(_list(_TEXT)), x.get("names", {}))


_TEXT = _value("a string", lambda x: type(x) is str)
_FLAG = _value("true or false", lambda x: type(x) is bool)
_LITERAL = _value("a choice", lambda x: x is None or type(x) in (bool, int, str))
_LENGTH = _value("a length", lambda x: type(x) is int and x >= 0)
_SYMBOL = _value(
    "the C name of an op",
    lambda x: type(x) is str and x.startswith("opkiln_") and x.isascii() and x.isidentifier(),
)
_SIZE = _value("a size", lambda x: type(x) is str or (type(x) is int and x >= 0))
_TYPE = {
    "dtype": _value("a dtype such as f32", lambda x: type(x) is str and x in _DTYPES),
    "shape": _or_null(_list(_SIZE, most=_MAX_RANK)),
}
_ARGUMENT = _object(name=_TEXT, **_TYPE)
_OVERLOAD = _object(
    symbol=_or_null(_SYMBOL),
    cuda_symbol=_or_null(_SYMBOL),
    arguments=_list(_argument, most=_MAX_OPERANDS),
    results=_list(_object(**_TYPE), most=_MAX_OPERANDS),
    returns_tuple=_FLAG,
    sized_by_data=_FLAG,
)
_MANIFEST = _object(
    name=_TEXT,
    opkiln=_TEXT,
    system=_TEXT,
    levels=_list(_TEXT),
    architectures=_list(_TEXT),
    sources=_object(_TEXT),
    ops=_object(_object(doc=_or_null(_TEXT), overloads=_overloads)),
)
_STEP = _value("a step of a read", lambda x: type(x) is list and len(x) in (2, 4))
_FINGERPRINTS = _object(reads=_object(_list(_list(_STEP, least=1))), values=_object(_list(_TEXT)))
