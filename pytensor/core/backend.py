"""The primitives that every function is written over. Eager use runs them; a trace records them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from ...ir.dtypes import DType
from ...ir.expr import Expr, Size

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ...ir.shapes import Shape
    from ...ir.slices import Span
    from .array import Array
    from .memory_order import Order

#: From an iteration's number and the states: the new states, and the values to stack.
ForBody: TypeAlias = "Callable[[Size, list[Array]], tuple[list[Array], list[Array]]]"
#: From the mask of active elements and the states: the next condition, the body's results, and the
#: states with those results in their active elements.
WhileBody: TypeAlias = "Callable[[Array, list[Array]], tuple[Array, list[Array], list[Array]]]"


class Backend(ABC):
    """Each method is the op of that name in `ir.ops`, unless it says otherwise.

    As in NumPy, a 0-d result that is computed is a scalar, and a cast of a scalar is one too.
    """

    #: Operands with different back ends use the one with the highest priority.
    priority = 0

    @property
    def indexes_by_size(self) -> bool:
        """Whether a scalar index is read as an integer. A trace may leave it to a gather."""
        return True

    @abstractmethod
    def apply(self, op: str, /, *operands: Array, **attributes: Any) -> Array:
        """Any op of `ir.ops` that gives one new tensor. Only an op that needs more has a method.

        A trace records it by name, and a device runs its own method of that name.
        """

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

    def number(self, value: complex, dtype: DType) -> Array:
        """A Python number, which must fit, as a 0-d tensor."""
        return self.constant(np.array(value, dtype))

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
    def reinterpreted(self, x: Array, dtype: DType) -> Array:
        """A view of each element's bits, as a `dtype` of the same size."""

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
    def gather(self, x: Array, indices: Sequence[Array], axis: int) -> Array: ...

    @abstractmethod
    def nonzero(self, mask: Array) -> tuple[Array, ...]: ...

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

    @abstractmethod
    def for_loop(
        self, count: Size, body: ForBody, states: list[Array], axis: int | None
    ) -> tuple[list[Array], list[Array]]:
        """The last states, and the stacks. With no `axis`, the body gives nothing to stack."""

    @abstractmethod
    def while_loop(self, active: Array, body: WhileBody, states: list[Array]) -> list[Array]:
        """The states once no element is active."""

    def as_result_of(self, x: Array, operands: Sequence[Any] | None) -> Array:
        """Marks `x` as fresh memory, in C order if the operands are, or with None in any order."""
        return x

    def with_gradient(self, x: Array, surrogate: Callable[[], Array] | None) -> Array:
        """The new tensor `x`, differentiated as if it were the surrogate, or else a constant.

        This gives a composite function PyTorch's gradient where that of its parts would differ.
        """
        return x

    def position(self, x: Array) -> Size:
        """`read`, for an index."""
        return self.read(x)

    def clamp(self, x: Array, least: Array, greatest: Array, dtype: DType) -> Array:
        """As `map`."""
        raised = self.map("maximum", [least, x], [dtype] * 2)
        return self.map("minimum", [greatest, raised], [dtype] * 2)

    def map_into(
        self, out: Array, fn: str, operands: Sequence[Array], dtypes: Sequence[DType]
    ) -> bool:
        """`map`, straight into the writable `out`. False if it has done nothing."""
        return False

    def widening_matmul(
        self, left: DType, right: DType, sums: DType
    ) -> Callable[[Array, Array], Array] | None:
        """A `matmul` of such narrow operands as they are, if there is one that beats casts."""
        return None

    def is_inside(self, index: Array, size: Size) -> bool:
        """True only if it is known that every element indexes an axis of `size`."""
        return False

    def are_inside(self, indices: Sequence[tuple[Array, Size]]) -> bool:
        """The same for several, on a device where asking once is cheaper."""
        return False

    def select(self, x: Array, mask: Array, axis: int) -> Array:
        """The elements where `mask`, which covers the axes from `axis` on, is true."""
        return self.gather(x, self.nonzero(mask), axis)


class EagerBackend(Backend):
    """Runs each primitive at once. Its storage is an ndarray or a `DeviceArray`."""

    def apply(self, op: str, /, *operands: Array, **attributes: Any) -> Array:
        result: Array = getattr(self, op)(*operands, **attributes)
        return result

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> Array:
        """A new tensor in C order, whose elements are whatever its memory held."""

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DType) -> Array:
        """As `empty`. On the CPU, its pages take no memory until they are written."""

    @abstractmethod
    def wrap(self, storage: Any) -> Array: ...

    @abstractmethod
    def copy(self, source: Any, out: Any) -> Any:
        """Broadcast and cast the storage `source` into `out`, which it does not overlap."""


class TracingBackend(Backend):
    """Appends each primitive to the IR of the op that is being traced."""

    priority = 100

    @abstractmethod
    def pick(self, x: Array, indices: Sequence[Array], axis: int) -> Array:
        """A view at scalar indices. A device never needs it, as its scalars become integers."""

    @abstractmethod
    def every(self, x: Array, axis: int, start: Size, step: Size, count: Size) -> Array:
        """A slice whose step is known only at run time."""

    @abstractmethod
    def choose(
        self, test: Array, then: Callable[[], Array], otherwise: Callable[[], Array]
    ) -> Array:
        """Computes just one of two tensors of one type. Neither function may write to another."""

    @abstractmethod
    def spelled(self, size: Size) -> str:
        """For a message: in the user's words, or else as "?"."""

    @abstractmethod
    def may_alias_older(self, x: Array, time: int) -> bool:
        """Whether `x` may share memory with a tensor from before that `time` on the `clock`."""


#: Orders the making of traced tensors, the writes to them and the starts of loops.
clock = count()
#: The trace of the op that is being defined, if any.
tracing: ContextVar[TracingBackend | None] = ContextVar("tracing", default=None)

_open_device: Callable[[int | None], EagerBackend]


def register_devices(open_device: Callable[[int | None], EagerBackend]) -> None:
    """`open_device` is called once for each GPU's number, and with None for the CPU."""
    global _open_device
    _open_device = open_device


@cache
def eager() -> EagerBackend:
    return _open_device(None)


@cache
def eager_on_gpu(number: int) -> EagerBackend:
    return _open_device(number)


def on_device(device: object, default: Backend | None = None) -> Backend:
    """For a `device=` argument. An op ignores it, and runs where its arguments are."""
    if device is None:
        return default or current()
    number = gpu_number(device)
    return tracing.get() or (eager() if number is None else eager_on_gpu(number))


def gpu_number(device: object) -> int | None:
    """None for the CPU."""
    kind, colon, number = str(device).partition(":")
    if str(device) != "cpu" and not (kind == "cuda" and (not colon or number.isdecimal())):
        raise ValueError(f'a device is "cpu", "cuda" or such as "cuda:1", got {device!r}')
    return None if kind == "cpu" else int(number or 0)


def current() -> Backend:
    """Where a tensor made from nothing belongs."""
    return tracing.get() or eager()


def is_unfused(backend: Backend) -> TypeGuard[EagerBackend]:
    """Whether each primitive is a pass over memory, so that a function should use few."""
    return isinstance(backend, EagerBackend) and not tracing.get()


def spelled(size: Size, otherwise: str = "?") -> str:
    """A size for a message, which never shows a name that the compiler has made."""
    text = trace.spelled(size) if (trace := tracing.get()) else str(size)
    return otherwise if text == "?" else text


def backend_of(*operands: object) -> Backend:
    """The back end for tensors, numbers and sizes that are used together."""
    best: Backend | None = None
    for x in operands:
        own: Backend | None = getattr(x, "_backend", None)
        if own and (best is None or own.priority > best.priority):
            best = own
        elif isinstance(x, Expr):
            best = current()
    return best or current()
