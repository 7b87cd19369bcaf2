"""The start-up code of a standalone extension module."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...ir import dtypes
from ..arguments import Overload
from ..interface import PASSES

#: In the order in which they can be run.
_EMBEDDED = (
    *(
        "ir/errors",
        "ir/dtypes",
        "aot/settings",
        "aot/structures",
        "aot/pytorch",
        "aot/arguments",
        "aot/interface",
    ),
    *("aot/batches", "aot/mismatches", "aot/routing", "aot/calls"),
)


def start_up_code(manifest: Mapping[str, Any]) -> tuple[str, list[str]]:
    """A script that needs `_module`, `_native` and `_addresses`; and the symbols of those."""
    folders = {"ir": Path(dtypes.__file__).parent, "aot": Path(__file__).parents[1]}
    sources = {
        f".{package}.{name}": (folders[package] / f"{name}.py").read_text("utf-8")
        for package, name in (path.split("/") for path in _EMBEDDED)
    }
    entries = [entry for op in manifest["ops"].values() for entry in op["overloads"]]
    entries += [x["gradient"][key] for x in entries if "gradient" in x for key in PASSES]
    rows = {entry["symbol"]: Overload(entry, len).row() for entry in entries}
    script = Path(__file__).with_name("standalone_start.py").read_text("utf-8")
    call = f"start(_module, _native, _addresses, {manifest['ops']!a}, {rows!a}, {sources!a})"
    return f"{script}\n{call}\n", list(rows)
