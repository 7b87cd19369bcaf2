"""The text of one Python function."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ...ir import dtypes
from ...ir.dtypes import DType

#: Python's limits on how deeply loops nest, and on indentation.
_DEEPEST_LOOP, _DEEPEST_SUITE = 20, 98


def literal(dtype: DType, value: complex) -> str:
    if dtype.kind == "c":
        parts = (literal(dtypes.real_part(dtype), x) for x in (value.real, value.imag))
        return f"from_parts({', '.join(parts)})"
    number = int(value.real) if dtype.kind == "b" else value
    if isinstance(number, int) and number >= 2**63:
        number -= 2**64
    return f"{dtypes.name(dtype)}({number!r})"


class TooDeep(Exception):
    """Python would refuse the function."""


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        #: The keyword of each open suite.
        self._open: list[str] = []
        self._taken: Counter[str] = Counter()

    def name(self, hint: str) -> str:
        """A new variable. Its number keeps it apart from keywords and device functions.

        The hint's own number is dropped, so that the kernels of repeated layers have one source.
        """
        stem = re.sub(r"^[^A-Za-z]+|[^A-Za-z].*", "", hint) or "v"
        self._taken[stem] += 1
        return f"{stem}_{self._taken[stem] - 1}"

    def line(self, text: str) -> None:
        self.lines.append("    " * (1 + len(self._open)) + text)

    def let(self, hint: str, expression: str) -> str:
        self.line(f"{(name := self.name(hint))} = {expression}")
        return name

    @contextmanager
    def suite(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._open.append(header.split()[0])
        if self._open.count("while") > _DEEPEST_LOOP or len(self._open) > _DEEPEST_SUITE:
            raise TooDeep
        start = len(self.lines)
        yield
        if len(self.lines) == start:
            self.line("pass")
        self._open.pop()

    @contextmanager
    def loop(self, hint: str, stop: object, start: object = 0, step: object = 1) -> Iterator[str]:
        """A `while`, which Numba compiles much sooner than a `range`."""
        counter = self.let(hint, f"i64({start})")
        with self.suite(f"while {counter} < {stop}"):
            yield counter
            self.line(f"{counter} += {step}")


def conversion_name(fn: str, dtype: str) -> str:
    """A cast is just the name of its dtype, as in `f32(x)`."""
    return dtype if fn == "cast" else f"{fn}_{dtype}"
