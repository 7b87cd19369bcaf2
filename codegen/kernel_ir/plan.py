"""The host plan: the steps of one call, which are compiled into the artifact beside its kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...ir.expr import LoopCounter, Size, Symbol
from ...ir.graph import Func
from ...ir.shapes import Shape
from .kernel import Buffer, Kernel, dense_buffer


class Check(NamedTuple):
    """Fail unless `condition` holds. A condition whose arithmetic overflows does not hold."""

    condition: Size
    error: str
    message: str
    sizes: Shape = ()


class Allocate(NamedTuple):
    buffer: Buffer


class Release(NamedTuple):
    buffer: Buffer


class Read(NamedTuple):
    """Give `symbol` the value of a 0-d buffer."""

    symbol: Symbol
    buffer: Buffer


class Let(NamedTuple):
    symbol: Symbol
    value: Size


class Stride(NamedTuple):
    """Give `symbol` the stride in bytes that the caller passed for an axis of an argument."""

    symbol: Symbol
    argument: Buffer
    axis: int


class Count(NamedTuple):
    """Give `symbol` the number of points in the selection whose points `position` numbers.

    A kernel with that selection and no stores has counted them. Those that store them follow.
    """

    symbol: Symbol
    position: Symbol


class Launch(NamedTuple):
    kernel: Kernel


class Sort(NamedTuple):
    """Fill `order` with the positions that sort each row of `keys`, which it may overwrite.

    All four buffers are dense and of one shape, and the spare ones are scratch.
    """

    keys: Buffer
    order: Buffer
    spare_keys: Buffer
    spare_order: Buffer

    @staticmethod
    def of(keys: Buffer, order: Buffer) -> Sort:
        spares = (dense_buffer("spare", "temporary", x.dtype, x.shape) for x in (keys, order))
        return Sort(keys, order, *spares)


class Search(NamedTuple):
    """Fill `places` with the place in `table` of each of the dense `queries`."""

    table: Buffer
    queries: Buffer
    places: Buffer
    #: Whether a query goes after the elements that equal it.
    right: bool


class Branch(NamedTuple):
    """A back end's choice between two ways of doing the same thing."""

    condition: Size
    then: list[Step]
    otherwise: list[Step]


class Repeat(NamedTuple):
    """A loop that the host runs. The body allocates and releases all buffers but the `shared`."""

    body: list[Step]
    #: What counts the steps, or a 0-d bool that is read before each and says whether to go on.
    control: LoopCounter | Buffer
    shared: tuple[Buffer, ...]
    #: Each state, and the buffer in which a step leaves its next value. The two then swap memory.
    states: tuple[tuple[Buffer, Buffer], ...]


class OwnStep:
    """A step that one back end's planner makes, and that only its host knows."""


Step: TypeAlias = (
    Check
    | Allocate
    | Release
    | Read
    | Let
    | Stride
    | Count
    | Launch
    | Sort
    | Search
    | Branch
    | Repeat
    | OwnStep
)


@dataclass
class Plan:
    func: Func
    arguments: list[Buffer]
    steps: list[Step]


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step, on both sides of every branch and in every loop."""
    for step in steps:
        yield step
        if isinstance(step, Branch):
            yield from flattened([*step.then, *step.otherwise])
        elif isinstance(step, Repeat):
            yield from flattened(step.body)


def with_scratch(buffers: list[Buffer], kernels: Iterable[Kernel]) -> list[Step]:
    steps: list[Step] = [*map(Allocate, buffers), *map(Launch, kernels)]
    return [*steps, *map(Release, buffers)]


def branch(condition: Size, then: list[Step], otherwise: list[Step]) -> list[Step]:
    if isinstance(condition, int):
        return then if condition else otherwise
    return [Branch(condition, then, otherwise)]
