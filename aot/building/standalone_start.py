"""Runs when a standalone module is imported. It is embedded as text, and opkiln is not there.

The modules that convert and explain unusual calls are embedded too, and run only when one comes.
"""

from __future__ import annotations

import struct
import sys
from itertools import takewhile
from types import ModuleType
from typing import Any


class Op:
    """`__call__` is a slot that holds a builtin function, so no Python frame lies on the way in."""

    __slots__ = ("__call__", "__dict__")
    __call__: Any

    def __init__(self, module: str, name: str, doc: str | None, general: Any) -> None:
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__, self._general = module, doc, general

    def __get__(self, instance: object, owner: type | None = None) -> Op:
        """So that `help` takes it for a function."""
        return self

    @property
    def __signature__(self) -> Any:
        return self._general().__signature__

    @property
    def signatures(self) -> Any:
        return self._general().signatures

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

    def new_op(name: str, entry: dict[str, Any]) -> Op:
        compiled: list[Any] = []

        def general() -> Any:
            if not compiled:
                embedded(".aot.runtime").native = native
                *_, calls = map(embedded, ["", ".ir", ".aot", *sources])
                compiled.append(calls.CompiledOp(name, entry, addresses.__getitem__, None))
                op.__call__ = compiled[0].__call__
            return compiled[0]

        symbols = [x["symbol"] for x in takewhile(_is_plain, entry["overloads"])]
        words = [word for symbol in symbols for word in (addresses[symbol], *rows[symbol])]
        table = struct.pack(f"{len(words) + 1}q", *words, 0)
        op = Op(module.__name__, name, entry["doc"], general)
        op.__call__ = native.bind((table, lambda *args, **kwargs: general()(*args, **kwargs)))
        return op

    embedded(".aot.settings").start_runtime(native)
    vars(module).update((name, new_op(name, entry)) for name, entry in ops.items())
    vars(module)["__all__"] = list(ops)


def _is_plain(overload: dict[str, Any]) -> bool:
    """Whether native code alone can serve it. A bf16 result needs ml_dtypes."""
    is_bf16 = any(x["dtype"] == "bf16" for x in overload["results"])
    return not is_bf16 and overload.keys().isdisjoint(["fixed", "batch", "structure"])
