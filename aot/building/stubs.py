"""The `.pyi` of a standalone extension module."""

from __future__ import annotations

import keyword
from collections.abc import Mapping
from typing import Any

from ...ir import dtypes
from ..arguments import number_types, returns_none, written_names


def stub(manifest: Mapping[str, Any]) -> str:
    writes = any(written_names(o) for op in manifest["ops"].values() for o in op["overloads"])
    lines = [
        f"from typing import {'Annotated, ' * writes}overload",
        "",
        "import numpy as np",
        "from numpy.typing import NDArray",
    ]
    for name, op in manifest["ops"].items():
        for entry in op["overloads"] if _is_name(name) else ():
            lines += ["", *["@overload"] * (len(op["overloads"]) > 1), _definition(name, entry)]
            lines.append(f"    {op['doc']!r}" if op["doc"] else "    ...")
    return "\n".join([*lines, ""])


def _definition(name: str, entry: Mapping[str, Any]) -> str:
    results = ", ".join(_annotation(x["dtype"], ()) for x in entry["results"])
    returns = f"tuple[{results or '()'}]" if entry["returns_tuple"] else results or "None"
    names = [
        x["name"] if _is_name(x["name"]) else f"arg{n}" for n, x in enumerate(entry["arguments"])
    ]
    types = map(_parameter_type, entry["arguments"])
    parameters = [f"{name}: {type}" for name, type in zip(names, types, strict=True)]
    if "out" not in names and not entry["sized_by_data"] and not returns_none(entry):
        parameters.append(f"*, out: {returns} | None = None")
    return f"def {name}({', '.join(parameters)}) -> {returns}:"


def _parameter_type(argument: Mapping[str, Any]) -> str:
    type = _annotation(argument["dtype"], argument["shape"])
    return f'Annotated[{type}, "written"]' if argument.get("written") else type


def _annotation(name: str, shape: Any) -> str:
    if name == "bf16":
        return "float" if shape is None else "NDArray[np.generic]"
    dtype = dtypes.parse(name)
    return number_types(dtype)[-1].__name__ if shape is None else f"NDArray[np.{dtype.name}]"


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)
