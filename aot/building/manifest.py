"""What an artifact says about its ops, as `docs/artifacts.md` documents it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...ir import dtypes
from ...ir.errors import CHECK_ERRORS
from ...ir.expr import symbols_of
from ...ir.graph import Func, nested, with_passes
from ...ir.signature import MAX_OPERANDS
from ...ir.types import TensorType
from .. import VERSION
from .targets import Targets

CUDA_SUFFIX = "_cuda"


def describe(
    name: str,
    funcs: Sequence[Func],
    targets: Targets,
    docs: Mapping[str, str],
    sources: Mapping[str, str],
) -> dict[str, Any]:
    """Functions of one name are the overloads of one op."""
    ops: dict[str, Any] = {}
    pairs = (
        (x if targets.levels else None, x + CUDA_SUFFIX if targets.architectures else None)
        for x in symbols(name, with_passes(funcs))
    )
    for func in funcs:
        op = ops.setdefault(func.name, {"doc": docs.get(func.name), "overloads": []})
        op["overloads"].append(overload_entry(func, pairs))
    return {
        "name": name,
        "opkiln": VERSION,
        "system": targets.system,
        "levels": list(targets.levels),
        "architectures": list(targets.architectures),
        "sources": dict(sources),
        "ops": ops,
    }


def overload_entry(func: Func, pairs: Iterator[tuple[str | None, str | None]]) -> dict[str, Any]:
    """It takes its symbols for the CPU and for GPUs from `pairs`, and then so do its passes."""
    if max(len(func.arguments), len(func.returned)) > MAX_OPERANDS:
        raise ValueError(f"{func.name}: an op has at most {MAX_OPERANDS} arguments and results")
    symbol, cuda_symbol = next(pairs)
    overload: dict[str, Any] = {
        "symbol": symbol,
        "cuda_symbol": cuda_symbol,
        "arguments": [_argument(func, name) for name in func.arguments],
        "results": [_type(x.type) for x in func.returned],
        "returns_tuple": func.returns_tuple,
        "sized_by_data": _is_sized_by_data(func),
    }
    overload |= {key: x for key, x in func.interface.items() if key != "sizes"}
    if raises := _further_errors(func):
        overload["raises"] = raises
    if func.gradient:
        overload["gradient"] = {
            key: overload_entry(x, pairs) if isinstance(x, Func) else [*x]
            for key, x in func.gradient._asdict().items()
            if not callable(x)
        }
    return overload


def symbols(name: str, funcs: Sequence[Func]) -> list[str]:
    """The C name of each function."""
    if not all(func.name for func in funcs):
        raise ValueError("an op's name cannot be empty")
    return [c_name(f"opkiln_{name}_{func.name}_{number}") for number, func in enumerate(funcs)]


def defaults_symbol(name: str) -> str:
    return c_name(f"opkiln_{name}_defaults")


def exported_symbols(manifest: Mapping[str, Any]) -> list[str]:
    """The functions that its header declares."""
    entries = (entry for op in manifest["ops"].values() for entry in op["overloads"])
    own = (entry[key] for entry in entries for key in ("symbol", "cuda_symbol"))
    return [defaults_symbol(manifest["name"]), *filter(None, own)]


def c_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text)


def _argument(func: Func, name: str) -> dict[str, Any]:
    written = {"written": True} if name in func.written else {}
    argument = {"name": name, **_type(func.arguments[name].type), **written}
    if argument["shape"]:  # An expression is passed as a size of its own, and then checked.
        argument["shape"] = [func.interface.get("sizes", {}).get(x, x) for x in argument["shape"]]
    return argument


def _type(type: TensorType) -> dict[str, Any]:
    shape = [size if isinstance(size, int) else str(size) for size in type.shape]
    return {"dtype": dtypes.name(type.dtype), "shape": None if type.scalar else shape}


def _further_errors(func: Func) -> list[str]:
    """The exceptions that it may raise, beyond those that every op may."""
    raised = {op["error"] for op in nested(func.operations) if op.name == "check"}
    return sorted(raised - {error.__name__ for error in (*CHECK_ERRORS, RuntimeError)})


def _is_sized_by_data(func: Func) -> bool:
    from_data = {
        op["symbol"]
        for op in func.operations
        if "symbol" in op.attributes and not op.operands[0].type.scalar
    }
    for op in func.operations:
        if op.name == "let" and not from_data.isdisjoint(symbols_of(op["value"])):
            from_data.add(op["name"])
    return not from_data.isdisjoint(symbols_of(*(n for x in func.returned for n in x.type.shape)))
