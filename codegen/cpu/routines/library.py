"""Functions that take too long to compile for each op that calls them.

Each is an object file of its own for a width of integer and a level. A compiling process makes it
once, and links it into the artifacts that name it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ...llvm import Function, Module, Operand, Type, Value
from ..levels import LEVELS

#: Takes the builder, the signed integer type, and the arguments. It gives the result, if any.
Body: TypeAlias = Callable[..., "Value | None"]


class LibraryFunction(NamedTuple):
    body: Body
    returns: Type
    parameters: tuple[Type, ...]

    def __call__(self, b: Function, word: Type, *arguments: Operand) -> Value:
        """Call the instance for the level of `b`."""
        symbol = Instance(self.body.__name__, word.bits, b.cpu).symbol
        if symbol == b.name:
            return b.call(b, *arguments)
        return b.extern(symbol, self.returns, self.parameters, *arguments)


_FUNCTIONS: dict[str, LibraryFunction] = {}


def in_library(returns: Type, *parameters: Type) -> Callable[[Body], LibraryFunction]:
    def register(body: Body) -> LibraryFunction:
        return _FUNCTIONS.setdefault(body.__name__, LibraryFunction(body, returns, parameters))

    return register


class Instance(NamedTuple):
    name: str
    bits: int
    level: str

    @property
    def symbol(self) -> str:
        return f"opkiln.{self.name}.{self.bits}.{self.level}"

    def define(self, module: Module) -> None:
        body, returns, parameters = _FUNCTIONS[self.name]
        b = module.function(self.symbol, returns, parameters, cpu=self.level)
        b.share_within_library()
        if (result := body(b, Type("int", self.bits), *b.arguments)) is not None:
            b.return_(result)


def instances_in(code: bytes) -> list[Instance]:
    """Those that an object file names. Every format keeps its symbols as C strings."""
    pattern = rf"opkiln\.({'|'.join(_FUNCTIONS)})\.(8|16|32|64)\.({'|'.join(LEVELS)})\0"
    found = sorted(set(re.findall(pattern.encode(), code)))
    return [Instance(name.decode(), int(bits), level.decode()) for name, bits, level in found]
