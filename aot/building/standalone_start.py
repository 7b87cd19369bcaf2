"""Runs when a standalone module is imported. It is embedded as text, and opkiln is not there.

The modules that convert and explain unusual calls are embedded too, and run only when one comes.
"""

from __future__ import annotations

import struct
import sys
from types import ModuleType
from typing import Any


class Op:
    """`__call__` is a slot that holds a builtin function, so no Python frame lies on the way in."""

    __slots__ = ("__call__", "__dict__")
    __call__: Any

    def __init__(self, module: str, name: str, doc: str | None) -> None:
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = module, doc

    def __repr__(self) -> str:
        return f"<op {self.__module__}.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__


def start(
    module: ModuleType,
    native: Any,
    packed: bytes,
    ops: dict[str, Any],
    rows: dict[str, list[int]],
    sources: dict[str, str],
) -> None:
    """`rows` has each symbol's row of the call table, and `packed` their addresses in order."""
    root, addresses = (
        f"_opkiln_{id(native):x}",
        dict(zip(rows, memoryview(packed).cast("Q"), strict=True)),
    )

    def embedded(name: str) -> Any:
        made = sys.modules.get(f"{root}{name}")
        if made is None:
            made = ModuleType(f"{root}{name}")
            made.__package__ = (
                made.__name__ if name not in sources else made.__name__.rpartition(".")[0]
            )
            exec(compile(sources.get(name, "__path__ = []"), f"<opkiln{name}>", "exec"), vars(made))
            made = sys.modules.setdefault(made.__name__, made)
        return made

    def fallback(name: str) -> Any:
        compiled: list[Any] = []

        def call(*args: Any, **kwargs: Any) -> Any:
            if not compiled:
                embedded(".aot.runtime").native = native
                *_, calls = map(embedded, ["", ".ir", ".aot", *sources])
                compiled.append(calls.CompiledOp(name, ops[name], addresses.__getitem__, None))
            return compiled[0]._call(*args, **kwargs)

        return call

    embedded(".aot.settings").start_runtime(native)
    for name, entry in ops.items():
        # A bf16 result needs ml_dtypes, which only the fallback looks for.
        plain = (o for o in entry["overloads"] if all(r["dtype"] != "bf16" for r in o["results"]))
        symbols = [overload["symbol"] for overload in plain]
        words = [word for symbol in symbols for word in (addresses[symbol], *rows[symbol])]
        op = vars(module)[name] = Op(module.__name__, name, entry["doc"])
        op.__call__ = native.bind((struct.pack(f"{len(words) + 1}q", *words, 0), fallback(name)))
    vars(module)["__all__"] = list(ops)
