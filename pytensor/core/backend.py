"""The primitives that every function is written over. Eager use runs them; a trace records them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

from ...ir.dtypes import DType
from ...ir.expr import Expr, Size
from ...ir.shapes import Shape
from ...ir.slices import Span

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .array import Array
    from .memory_order import Order


class Backend(ABC):
    """Each method is the op of that name in `ir.ops`, unless it says otherwise.

    As in NumPy, a 0-d result that is computed is a scalar, and a cast of a scalar is one too.
    """

    #: Where operands have different back ends, the one that ranks highest serves.
    rank = 0

    @abstractmethod
    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None: ...

    def knows(self, condition: Size) -> bool:
        """Whether `condition` has been proved or required by now."""
        return condition == 1

    @abstractmethod
    def adopt(self, x: Array) -> Array:
        """`x` as one of this back end's own tensors, copied only if it is not one already."""

    @abstractmethod
    def memory_order(self, x: Array) -> Order:
        """Empty if it is not known."""

    @abstractmethod
    def constant(self, value: NDArray[Any]) -> Array: ...

    @abstractmethod
    def iota(self, size: Size) -> Array: ...

    @abstractmethod
    def size(self, value: Size) -> Array: ...

    @abstractmethod
    def read(self, x: Array) -> Size: ...

    @abstractmethod
    def map(self, fn: str, operands: Sequence[Array], dtypes: Sequence[DType]) -> Array:
        """Also casts the operands to `dtypes`, and broadcasts them."""

    @abstractmethod
    def cast(self, x: Array, dtype: DType) -> Array:
        """Copies, even if `x` has that dtype, and keeps its memory order."""

    @abstractmethod
    def contiguous(self, x: Array, copy: bool) -> Array:
        """In C order with no gaps. That is `x` itself if it is so already, unless `copy`."""

    @abstractmethod
    def filled_like(self, x: Array, element: Array) -> Array:
        """A new tensor with the shape and memory order of `x`, and `element` broadcast over it."""

    @abstractmethod
    def reduce(self, fn: str, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        """Also casts `x` to `dtype`."""

    @abstractmethod
    def cumulative(self, fn: str, x: Array, axis: int) -> Array: ...

    @abstractmethod
    def matmul(self, left: Array, right: Array) -> Array: ...

    @abstractmethod
    def slice(self, x: Array, axis: int, span: Span) -> Array: ...

    @abstractmethod
    def permute(self, x: Array, axes: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def expand(self, x: Array, shape: Shape) -> Array: ...

    @abstractmethod
    def reshape(self, x: Array, shape: Shape, copy: bool | None = None) -> Array:
        """A view if the strides allow one."""

    @abstractmethod
    def part(self, fn: str, x: Array) -> Array:
        """A view of the "real" or the "imag" part of complex numbers."""

    @abstractmethod
    def diagonal(self, x: Array) -> Array:
        """A view of the diagonal of the last two axes, which have one size."""

    @abstractmethod
    def windows(self, x: Array, axis: int, width: Size) -> Array:
        """A view of each run of `width` elements along `axis`, with the runs in a new last axis."""

    @abstractmethod
    def read_only(self, x: Array) -> Array:
        """A view that refuses writes."""

    @abstractmethod
    def concat(self, pieces: Sequence[Array], axis: int) -> Array: ...

    @abstractmethod
    def gather(self, x: Array, indices: Sequence[Array], axis: int) -> Array: ...

    @abstractmethod
    def nonzero(self, mask: Array) -> tuple[Array, ...]: ...

    @abstractmethod
    def sort(self, x: Array) -> Array: ...

    @abstractmethod
    def search(self, table: Array, queries: Array, side: str) -> Array: ...

    @abstractmethod
    def check_writable(self, x: Array) -> None:
        """Raise unless `assign` and `scatter` may change `x`."""

    @abstractmethod
    def assign(self, x: Array, view: Array, values: Array) -> None:
        """Change `x`, by giving its `view` the `values`, which have that shape and dtype."""

    @abstractmethod
    def scatter(
        self, fn: str, x: Array, view: Array, values: Array, indices: Sequence[Array], axis: int
    ) -> None:
        """As `assign`, with the result of a scatter into `view`."""

    def as_result_of(self, x: Array, operands: Sequence[Any] | None) -> Array:
        """Told that NumPy's `x` is new, and in C order if the operands are. None says no order."""
        return x

    def select(self, x: Array, mask: Array, axis: int) -> Array:
        """The elements where `mask`, which covers the axes from `axis` on, is true."""
        return self.gather(x, self.nonzero(mask), axis)


#: The trace of the op that is being defined, if any.
tracing: ContextVar[Backend | None] = ContextVar("tracing", default=None)


@cache
def eager() -> Backend:
    from ..eager.cpu import EagerCpu

    return EagerCpu()


@cache
def eager_on_gpu(number: int) -> Backend:
    from ..eager.cuda import EagerCuda

    return EagerCuda(number)


def on_device(device: object, default: Backend | None = None) -> Backend:
    """For a `device=` argument. An op ignores it, and runs where its arguments are."""
    if device is None:
        return default or current()
    kind, colon, number = str(device).partition(":")
    if str(device) != "cpu" and not (kind == "cuda" and (not colon or number.isdecimal())):
        raise ValueError(f'a device is "cpu", "cuda" or such as "cuda:1", got {device!r}')
    return tracing.get() or (eager() if kind == "cpu" else eager_on_gpu(int(number or 0)))


def current() -> Backend:
    """Where a tensor made from nothing belongs."""
    return tracing.get() or eager()


def backend_of(*operands: object) -> Backend:
    """The back end for tensors, numbers and sizes that are used together."""
    best: Backend | None = None
    for x in operands:
        own: Backend | None = getattr(x, "_backend", None)
        if own and (best is None or own.rank > best.rank):
            best = own
        elif isinstance(x, Expr):
            best = current()
    return best or current()
