"""Runs a Python function on stand-ins for its arguments, and records the IR of what it does."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..aot.arguments import number_types
from ..ir import dtypes, shapes
from ..ir.builder import Builder
from ..ir.canonicalise import canonicalise
from ..ir.dtypes import I64, U64, DType
from ..ir.errors import CHECK_ERRORS, Location, located
from ..ir.expr import Size
from ..ir.graph import Func, Region, Value
from ..ir.scalar import REDUCTIONS
from ..ir.shapes import Shape
from ..ir.sizes import le
from ..ir.slices import Span
from ..ir.types import TensorType
from . import operands
from .aliases import ARGUMENT, CAPTURED, Alias, Memory, clock
from .array import Array
from .backend import Backend, eager, tracing
from .number import Number, Unknowable

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Traced(Unknowable, Array):
    """A tensor inside an op. It has a dtype and a shape, but no elements yet."""

    __slots__ = ("_alias", "_trace", "_value")
    #: Not known until the op is called. Passing it as `device=` is harmless.
    device = None

    def __init__(self, trace: Trace, value: Value, alias: Alias | None = None) -> None:
        self._trace, self._value, self._alias = trace, value, alias or Alias(Memory())

    def __repr__(self) -> str:
        return f"<traced {self._value.type}>"

    @property
    def _backend(self) -> Trace:
        return self._trace

    @property
    def _shape(self) -> Shape:
        return self._value.type.shape

    @property
    def dtype(self) -> DType:
        return self._value.type.dtype


class Trace(Backend):
    rank = 100

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._loop_start = 0

    def value(self, x: Array) -> Value:
        """An eager tensor is copied into a constant."""
        if tracing.get() is not self or (isinstance(x, Traced) and x._trace is not self):
            raise TypeError("a traced value has escaped from the op that it belongs to")
        if isinstance(x, Traced):
            x._alias.check_current()
            self.builder.check_in_scope([x._value])
            return x._value
        return self.value(self.constant(np.asarray(eager().adopt(x))))

    def _known(self, x: Array) -> NDArray[Any] | None:
        """The elements of a constant, even one that has been reshaped."""
        op = self.value(x).producer
        while op and op.name == "reshape":
            op = op.operands[0].producer
        static = all(isinstance(size, int) for size in x._shape)
        return op["value"].reshape(x._shape) if op and op.name == "constant" and static else None

    def adopt(self, x: Array) -> Array:
        value = self.value(x)
        return x if isinstance(x, Traced) else Traced(self, value, Alias(Memory(CAPTURED)))

    def as_argument(self, x: Array) -> Array:
        """`x` as the body of an inlined op gets it."""
        return Traced(self, self.value(x), Alias(Memory(ARGUMENT)))

    def _view(self, name: str, x: Array, /, **attributes: Any) -> Array:
        source = cast(Traced, self.adopt(x))
        value = self.builder.value(name, source._value, **attributes)
        return Traced(self, value, source._alias.view(broadcast=name == "expand"))

    def _op(self, name: str, /, *operands: Array, **attributes: Any) -> Array:
        return Traced(self, self.builder.value(name, *map(self.value, operands), **attributes))

    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        self.builder.require(condition, error, text, *sizes)

    def knows(self, condition: Size) -> bool:
        return self.builder.knows(condition)

    def constant(self, value: NDArray[Any]) -> Array:
        """A broadcast axis stays one, and takes no room in the artifact."""
        once = tuple(np.s_[:1] if stride == 0 else np.s_[:] for stride in value.strides)
        copy = np.array(value[once], dtypes.supported(value.dtype), order="C")
        x = Traced(self, self.builder.value("constant", value=copy), Alias(Memory(CAPTURED)))
        return x if copy.shape == value.shape else self.expand(x, value.shape)

    def iota(self, size: Size) -> Array:
        return self._op("iota", size=size)

    def size(self, value: Size) -> Array:
        return self._op("size", value=value)

    def read(self, x: Array, name: str = "") -> Size:
        value = self.value(x)
        if (known := self._known(x)) is not None:
            return int(known)
        if x.dtype == U64:
            size = self.read(self.cast(x, I64))
            self.require(le(0, size), OverflowError, "an integer of 2**63 or more cannot be a size")
            return size
        symbol = self.builder.new_symbol("read", value.type, name)
        self.builder.create("read", value, symbol=symbol)
        return symbol

    def map(self, fn: str, operands: Sequence[Array], dtypes: Sequence[DType]) -> Array:
        shape = shapes.broadcast(self.require, (x._shape for x in operands))
        alike = [self.cast(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
        return self._op(
            "map", *(x if x._shape in ((), shape) else self.expand(x, shape) for x in alike), fn=fn
        )

    def cast(self, x: Array, dtype: DType) -> Array:
        return Traced(self, self.value(x)) if x.dtype == dtype else self._op("cast", x, dtype=dtype)

    def reduce(self, fn: str, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        if fn in ("min", "max") and dtype == I64 and (known := self._known(x)) is not None:
            # The bounds of constant indices are checked now, not at each call.
            reduction = REDUCTIONS[fn]
            extreme = reduction.reference(known, axes, I64, initial=reduction.identity(I64))
            return self.constant(np.asarray(extreme)).copy()
        return self._op("reduce", self.cast(x, dtype), fn=fn, axes=axes)

    def cumulative(self, fn: str, x: Array, axis: int) -> Array:
        return self._op("cumulative", x, fn=fn, axis=axis)

    def matmul(self, left: Array, right: Array) -> Array:
        return self._op("matmul", left, right)

    def slice(self, x: Array, axis: int, span: Span) -> Array:
        return self._view("slice", x, axis=axis, **span._asdict())

    def permute(self, x: Array, axes: tuple[int, ...]) -> Array:
        return self._view("permute", x, axes=axes)

    def expand(self, x: Array, shape: Shape) -> Array:
        return self._view("expand", x, shape=shape)

    def reshape(self, x: Array, shape: Shape, copy: bool | None = None) -> Array:
        return self._view("reshape", self.cast(x, x.dtype) if copy else x, shape=shape)

    def concat(self, pieces: Sequence[Array], axis: int) -> Array:
        return self._op("concat", *pieces, axis=axis)

    def gather(self, x: Array, indices: Sequence[Array], axis: int) -> Array:
        return self._op("gather", x, *indices, axis=axis)

    def sort(self, x: Array) -> Array:
        return self._op("sort", x)

    def search(self, table: Array, queries: Array, side: str) -> Array:
        return self._op("search", table, queries, side=side)

    def check_writable(self, x: Array) -> None:
        cast(Traced, self.adopt(x))._alias.check_writable(self._loop_start)

    def assign(self, x: Array, view: Array, values: Array) -> None:
        """Undoes the views that lead from `x` to `view`, and gives `x` the result as its value."""
        assert isinstance(x, Traced)
        whole, part, new = self.value(x), self.value(view), self.value(values)
        starts: list[Size] = [0] * x.ndim
        steps = [1] * x.ndim
        while part is not whole and (op := part.producer):
            (part,) = op.operands
            if op.name == "slice":
                starts[op["axis"]], steps[op["axis"]] = op["start"], op["step"]
            elif op.name == "permute":
                back = tuple(map(op["axes"].index, range(part.type.rank)))
                new = self.builder.value("permute", new, axes=back)
            else:
                new = self.builder.value(op.name, new, shape=part.type.shape)
        x._value = self.builder.value(
            "insert", whole, new, starts=tuple(starts), steps=tuple(steps)
        )
        x._alias.record_write(self.builder.locate())

    def scatter(
        self, fn: str, x: Array, view: Array, values: Array, indices: Sequence[Array], axis: int
    ) -> None:
        self.assign(x, view, self._op("scatter", view, values, *indices, fn=fn, axis=axis))

    def note_item(self, x: Array, key: object, item: Array) -> None:
        if isinstance(x, Traced) and isinstance(item, Traced) and item is not x:
            item._alias.item_of = x._alias, key, x._alias.writes

    def note_assignment(self, x: Array, key: object, value: object) -> None:
        if isinstance(x, Traced) and isinstance(value, Traced):
            x._alias.take_back(key, value._alias)

    def nonzero(self, mask: Array) -> tuple[Array, ...]:
        value = self.value(mask)
        if (known := self._known(mask)) is not None:  # So the result's size is not symbolic.
            return tuple(self.constant(positions).copy() for positions in np.nonzero(known))
        count = self.builder.new_symbol("nonzero", value.type)
        return tuple(Traced(self, x) for x in self.builder.create("nonzero", value, symbol=count))

    def body(
        self, states: Sequence[Array], step: Callable[[list[Array]], Sequence[Array]]
    ) -> Region:
        """What `step` does with stand-ins for `states`, as the body of a loop."""
        types = [self.value(x).type for x in states]
        outside, self._loop_start = self._loop_start, next(clock)
        try:
            with self.builder.region(types) as body:
                given = step([Traced(self, x) for x in body.arguments])
                body.results = tuple(map(self.value, given))
        finally:
            self._loop_start = outside
        return body

    def raise_if_run(self, error: IndexError, steps: Size) -> None:
        """For a body with an index that is never in bounds. A loop of no `steps` is still right."""
        if le(steps, 0) == 0 or not _is_ours(_frames(error)[-1][0]):
            raise error
        self.require(le(steps, 0), IndexError, str(error))

    def loop(self, name: str, states: Sequence[Array], /, **attributes: Any) -> list[Array]:
        results = self.builder.create(name, *map(self.value, states), **attributes)
        return [Traced(self, x) for x in results]

    def argument(self, name: str) -> Array | Number:
        value = self.builder.func.arguments[name]
        x, kind = Traced(self, value, Alias(Memory(ARGUMENT))), number_types(value.type.dtype)[-1]
        if not value.type.scalar:
            return x
        is_size = kind in (bool, int) and x.dtype != U64
        return Number(self, kind, self.read(x, name) if is_size else x)


def trace(
    name: str,
    function: Callable[..., Any],
    parameters: Mapping[str, TensorType],
    definition: Location | None,
) -> Func:
    """The canonical IR of `function(*arguments)`. Our errors point at the user's line."""
    builder = Builder(name, parameters, definition)
    builder.locate = lambda: _user_location(sys._getframe()) or definition
    backend = Trace(builder)
    token = tracing.set(backend)
    try:
        returned = function(*map(backend.argument, parameters))
        several = isinstance(returned, tuple | list)
        results = [backend.value(_result(x)) for x in (returned if several else [returned])]
    except CHECK_ERRORS as error:
        frames = _frames(error)
        if not _is_ours(frames[-1][0]) or type(error) not in (
            *CHECK_ERRORS,
            np.exceptions.AxisError,
        ):
            raise
        at = next(
            (
                _location(f.f_code, i, f.f_code.co_filename)
                for f, i in reversed(frames)
                if not _is_ours(f)
            ),
            definition,
        )
        raise located(error, f"{at}: {name}" if at else name).with_traceback(
            error.__traceback__
        ) from None
    finally:
        tracing.reset(token)
    return canonicalise(builder.finish(results, several))


def _result(x: Any) -> Array:
    if not operands.is_operand(x) or isinstance(x, list | tuple):
        raise TypeError(
            f"an op returns a tensor or a flat tuple of tensors, got {type(x).__name__}"
        )
    return operands.tensor(x)


def _frames(error: BaseException) -> list[tuple[FrameType, int]]:
    frames, entry = [], error.__traceback__
    while entry:
        frames.append((entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return frames


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("opkiln.", "numpy."))


def _user_location(frame: FrameType | None) -> Location | None:
    while frame and frame.f_code is not trace.__code__:
        if not _is_ours(frame):
            return _location(frame.f_code, frame.f_lasti, frame.f_code.co_filename)
        frame = frame.f_back
    return None


@lru_cache(maxsize=4096)
def _location(code: CodeType, instruction: int, file: str) -> Location:
    """`file` is part of the cache's key, as code objects from different files can be equal."""
    line, _, column, _ = next(islice(code.co_positions(), instruction // 2, None))
    return Location(file, line or code.co_firstlineno, (column or 0) + 1)
