"""Describes all that an op's trace can depend on, without tracing it.

A walk starts at the op and follows what each of the project's functions reads. It gives each value
a label, such as `kernels.py:GAIN`, and a text. Neither depends on Python's version, its options or
the install's path, so the walk at a first call can be compared with the one at the build.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import (
    CodeType,
    FunctionType,
    ModuleType,
)
from typing import Any

import numpy as np

from . import digests
from .reads import Read, nested
from .values import (
    ANY,
    CATCHES,
    CONSTRUCTORS,
    UNBOUND,
    Describer,
    attribute,
    cell_value,
    is_trusted,
    is_written,
    members_of,
)

__all__ = [
    "ANY",
    "CATCHES",
    "CONSTRUCTORS",
    "MEMO",
    "OPEN",
    "UNBOUND",
    "Walk",
    "imported",
    "is_written",
    "place_of",
    "root_of",
]

#: The text of a dict that tracing fills. Of its entries, only those count that the build saw.
MEMO = "memo"
#: These begin the text of a dict that is only given keys. The first may gain entries.
OPEN, CLOSED = "at least the keys", "the keys"


class _Keyed:
    """A dict whose order the code cannot see."""

    def __init__(self, entries: dict[Any, Any], use: str) -> None:
        self.entries, self.use = entries, use


class Walk(Describer):
    """A subclass says what the project's functions read."""

    def reads(self, key: str, function: FunctionType) -> Iterable[Read]:
        """`key` names the function in the manifest."""
        raise NotImplementedError

    def is_memo(self, label: str, x: dict[Any, Any]) -> bool:
        raise NotImplementedError

    def counts(self, entry: str) -> bool:
        """Whether an entry of a memo is one that tracing used."""
        return True

    def module_code(self, file: str, function: FunctionType) -> CodeType | None:
        """That of `file` as it was built."""
        raise NotImplementedError

    def visit(self, label: str, x: object) -> None:
        """Hears of each value that the walk reaches."""

    def facts(self, label: str, op: object) -> Iterator[tuple[str, str]]:
        """Each label with its text. A value's parts are not looked at until it has been given."""
        labels: set[str] = set()
        seen: dict[int, tuple[str, object]] = {}
        queue: deque[tuple[str, Any]] = deque([(start := label, op)])
        while queue:
            label, x = queue.popleft()
            if type(x) is _Keyed:
                is_open = x.use == "memo" or (x.use == "index" and CATCHES not in self.names)
                found = list(self._entries(x.entries))
                queue += ((label + e, part) for e, part in found if self.counts(label + e))
                keys = sorted(digests.of_bytes(ending.encode()) for ending, _ in found)
                head = OPEN if is_open else CLOSED
                yield f"{label}@{head}", " ".join([head, *keys])
                continue
            if label in labels:
                continue
            labels.add(label)
            self.visit(label, x)
            if issubclass(type(x), dict) and self.is_memo(label, x):
                yield label, MEMO
                entries = ((label + ending, part) for ending, part in self._entries(x))
                queue += (entry for entry in entries if self.counts(entry[0]))
            elif text := self._leaf(x):
                yield label, text
            elif id(x) in seen:
                yield label, f"is {seen[id(x)][0]}"
            elif type(x) is FunctionType and self._is_ours(x):
                seen[id(x)], file = (label, x), self.file_of(x.__globals__)
                if file and (place := place_of(x.__code__, self.module_code(file, x))):
                    yield label, (key := f"{file}:{place}")
                else:  # Only its bytecode says what it does, and only to a like interpreter.
                    yield (key := label), f"generated {x.__code__.co_name}"
                    interpreter = f"{sys.implementation.cache_tag}-{sys.flags.optimize}"
                    yield f"{label}@{interpreter}", _of_bytecode(x.__code__)
                queue += self._inputs(label, file or label, x, self.reads(key, x))
            else:
                seen[id(x)] = label, x
                text, pieces = self._composite(x)
                parts = list(pieces)
                text += f" {digests.of_bytes(ascii([e for e, _ in parts]).encode())}"
                # Which of its attributes count depends on the op.
                is_ours = self._is_ours(x if issubclass(type(x), type) else type(x))
                yield label, f"{text} for {start}" if is_ours else text
                queue += ((label + ending, part) for ending, part in parts)

    def _inputs(
        self, label: str, file: str, function: FunctionType, reads: Iterable[Read]
    ) -> Iterator[tuple[str, Any]]:
        yield f"{label}.__defaults__", (function.__defaults__, function.__kwdefaults__)
        yield f"{label}.__dict__", dict(members_of(vars(function)))
        for (kind, name, *how), *path in reads:
            own = ["item", function.__globals__.get("__name__")]
            steps = [own if step[0] == "module" else step for step in path]
            if kind == "cell":
                yield _follow(f"{label}.<locals>.{name}", cell_value(function, name), steps)
            elif kind == "environ":
                value = sorted(os.environ.items()) if name is None else os.getenv(name, UNBOUND)
                yield f"{file}:os.environ{'' if name is None else f'[{name!a}]'}", value
            elif kind == "import":
                dotted = ".".join(filter(None, [name, how[1]]))
                yield f"{file}:import {'.' * how[0]}{dotted}", imported(function, name, *how)
            elif name == "globals":
                yield f"{file}:globals()", dict(members_of(function.__globals__))
            else:
                yield _follow(f"{file}:{name}", function.__globals__.get(name, UNBOUND), steps)


def root_of(module: ModuleType) -> str:
    """The folder that holds a module's top-level package."""
    path = os.path.abspath(str(module.__file__))
    for _ in range(module.__package__.count(".") + 2 if module.__package__ else 1):
        path = os.path.dirname(path)
    return path


def place_of(code: CodeType, module: CodeType | None) -> str | None:
    """Its line, its name, and its number among that line's lambdas. None if it is not there."""
    line, name = code.co_firstlineno, code.co_name
    found = [x for x in nested(module or code) if (x.co_firstlineno, x.co_name) == (line, name)]
    return f"{line}:{name}:{found.index(code) + 1}/{len(found)}" if code in found else None


def _follow(label: str, x: Any, steps: Iterable[list[Any]]) -> tuple[str, Any]:
    """As far along `steps` as is safe. Python, NumPy and opkiln are trusted."""
    for kind, key in steps:
        if x is os and key in ("environ", "getenv"):
            label, x = f"{label}.environ", os.environ
        elif x is sys.modules and kind != "item":
            break
        elif x is sys and key == "modules":
            label, x = f"{label}.modules", sys.modules
        elif kind == "keyed":
            if type(x) is dict:
                return label, _Keyed(x, key)
        elif isinstance(x, np.ndarray) or (isinstance(x, ModuleType) and is_trusted(x)):
            break
        elif kind == "attribute" and x is not UNBOUND:
            label, x = f"{label}.{key}", attribute(x, key)
        elif type(x) is dict or (x is os.environ and type(key) is str):
            label, x = f"{label}[{key!a}]", x.get(key, UNBOUND)
        else:
            break
    return label, "sys.modules" if x is sys.modules else x


def imported(function: FunctionType, module: str, level: int, name: str | None) -> Any:
    with suppress(Exception):
        found = __import__(module, function.__globals__, None, [name or "__name__"], level)
        return getattr(found, name) if name else found
    return UNBOUND


def _of_bytecode(code: CodeType) -> str:
    constants = [
        _of_bytecode(x) if isinstance(x, CodeType) else digests.of_data(x) for x in code.co_consts
    ]
    return digests.of_bytes(ascii([code.co_code, code.co_names, constants]).encode())
