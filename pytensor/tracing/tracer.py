"""The back end that records each primitive as IR, and the tensors that it gives."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...aot.arguments import number_types
from ...ir import blobs, dtypes, shapes
from ...ir.dtypes import I64, U64, DType
from ...ir.expr import Size, product
from ...ir.graph import Operation, Region, Value
from ...ir.scalar import REDUCTIONS
from ...ir.shapes import Shape
from ...ir.sizes import eq, le
from ...ir.slices import Slide, Span, window_attributes
from ...ir.types import TensorType
from ..core import operands
from ..core.backend import ForBody, TracingBackend, WhileBody, eager, tracing
from ..core.memory_order import Order
from ..core.number import Number, Symbolic
from ..methods import Array
from . import layouts, loop_functions
from .aliases import CAPTURED, Alias, Aliases, Captured, Memory, Scope
from .flat import Flat
from .regions import Block, RegionBuilder

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Traced(Symbolic, Array):
    """A tensor inside an op. It has a dtype and a shape, but no elements yet."""

    __slots__ = ("_alias", "_either", "_is_scalar", "_trace")
    #: Not known until the op is called. Passing it as `device=` is harmless.
    device = None
    __hash__ = Symbolic.__hash__  # type: ignore[assignment]

    def __init__(self, trace: Trace, alias: Alias, is_scalar: bool = False) -> None:
        self._trace, self._alias, self._is_scalar = trace, alias, is_scalar
        self._either = None

    def __repr__(self) -> str:
        sizes = ", ".join(map(self._trace.spelled, self._shape))
        return f"<traced {dtypes.name(self.dtype)}[{sizes}]>"

    @property
    def _backend(self) -> Trace:
        return self._trace

    @property
    def _shape(self) -> Shape:
        return self._alias.value.type.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(operands.as_number, self._shape))

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._alias = self._trace.reshaped_in_place(self, operands.as_sizes(shape))

    @property
    def dtype(self) -> DType:
        return self._alias.value.type.dtype

    @property
    def flat(self) -> Flat:
        return Flat(self)

    def item(self) -> Any:
        text = "can only convert an array of size 1 to a Python scalar"
        self._trace.require(eq(product(self._shape), 1), ValueError, text)
        element = self.reshape(()).copy()._as_scalar()
        if (kind := number_types(self.dtype)[-1]) is int and self.dtype != U64:
            return operands.as_number(self._trace.read(element))
        return Number(self._trace, kind, element.astype(U64 if kind is int else np.dtype(kind)))

    def view(self, dtype: Any = None) -> Array:
        return self._trace.reinterpreted(
            self._viewable(), self.dtype if dtype is None else dtypes.supported(dtype)
        )._as_kind_of(self)

    def _twin(self, is_scalar: bool) -> Array:
        return Traced(self._trace, self._alias, is_scalar)


class Trace(TracingBackend):
    def __init__(self, builder: RegionBuilder) -> None:
        self.builder, self.aliases = builder, Aliases(builder)
        #: The open regions, outermost first.
        self.blocks: list[Block] = []
        #: Parts of ndarrays that a name may stand for after a join, and so must not change.
        self.pinned: list[Captured] = []
        #: Whether what is being traced may be differentiated.
        self.differentiates = False
        self._arguments: dict[str, Alias] = {}
        self._sizes, self._casts = ChainMap[Value, Size](), ChainMap[tuple[Value, DType], Value]()

    def value(self, x: Array) -> Value:
        return self.aliases.read(self.alias(x))

    def alias(self, x: Array) -> Alias:
        return cast(Traced, self.adopt(x))._alias

    def _constant_value(self, x: Array) -> NDArray[Any] | None:
        """The elements of a constant, even one that has been reshaped."""
        op = self.value(x).producer
        while op and op.name == "reshape":
            op = op.operands[0].producer
        static = all(isinstance(size, int) for size in x._shape)
        return op["value"].reshape(x._shape) if op and op.name == "constant" and static else None

    def adopt(self, x: Array) -> Array:
        """An eager tensor is copied into a constant."""
        if tracing.get() is not self or (isinstance(x, Traced) and x._trace is not self):
            raise TypeError("a traced value has escaped from the op that it belongs to")
        if isinstance(x, Traced):
            return x
        return self.constant(np.asarray(eager().adopt(x)))._as_kind_of(x)

    def as_result_of(self, x: Array, operands: Sequence[Any] | None) -> Array:
        value = self.value(x)
        if operands is None:
            return Traced(self, Alias(value, None))
        known = [
            self.alias(z).layout if isinstance(z, Traced) else layouts.of_array(z) for z in operands
        ]
        known = list(map(layouts.unless_broadcast, known))
        return Traced(self, Alias(value, layouts.of_result(value.type, known, follows=False)))

    def may_alias_older(self, x: Array, time: int) -> bool:
        return self.alias(x).may_share_memory_made_before(time)

    def _new(self, value: Value, is_scalar: bool = False) -> Array:
        """C-contiguous, and sharing no memory."""
        return Traced(self, Alias(value, layouts.dense(value.type)), is_scalar)

    def fresh(self, value: Value) -> Array:
        """The same, and a scalar if it is 0-d."""
        return self._new(value, is_scalar=not value.type.rank)

    def _computed(self, value: Value, operands: Sequence[Array], follows: bool = False) -> Array:
        layout = layouts.of_result(value.type, [self.alias(x).layout for x in operands], follows)
        return Traced(self, Alias(value, layout), is_scalar=not value.type.rank)

    def apply(self, op: str, /, *operands: Array, **attributes: Any) -> Array:
        tensors = list(map(self.adopt, operands))
        value = self.builder.value(op, *map(self.value, tensors), **attributes)
        return self._computed(value, tensors)

    def _view_op(self, name: str, source: Alias, /, *more: Array, **attributes: Any) -> Operation:
        operands = self.aliases.current(source), *map(self.value, more)
        return cast(Operation, self.builder.value(name, *operands, **attributes).producer)

    def _view(self, name: str, x: Array, /, *more: Array, **attributes: Any) -> Traced:
        op = self._view_op(name, source := self.alias(x), *more, **attributes)
        return Traced(self, self.aliases.view(source, op, layouts.of_view(source.layout, op)))

    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        self.builder.require(condition, error, text, *sizes)

    def spelled(self, size: Size) -> str:
        return self.builder.spelled(size)

    def knows(self, condition: Size) -> bool:
        return self.builder.knows(condition)

    def memory_order(self, x: Array) -> Order:
        layout = self.alias(x).layout
        return layout.order if layout else ()

    def constant(self, value: NDArray[Any]) -> Array:
        """A broadcast axis stays one, and takes no room in the artifact."""
        live = value[(*(np.s_[:1] if stride == 0 else np.s_[:] for stride in value.strides), ...)]
        copy = blobs.snapshot(live, dtypes.supported(value.dtype))
        result = self.builder.value("constant", value=copy)
        layout = layouts.of_array(live)
        x = Traced(self, Alias(result, layout, Memory(CAPTURED), captured=Captured(live, copy)))
        return x if copy.shape == value.shape else self.expand(x, value.shape)

    def iota(self, size: Size) -> Array:
        return self.apply("iota", size=size)

    def size(self, value: Size) -> Array:
        return self.apply("size", value=value)

    def read(self, x: Array, name: str = "") -> Size:
        value = self.value(x)
        if (known := self._constant_value(x)) is not None:
            return int(known)
        if x.dtype == U64:
            size = self.read(self.cast(x, I64))
            self.require(le(0, size), OverflowError, "an integer of 2**63 or more cannot be a size")
            return size
        if value not in self._sizes:
            self._sizes[value] = self.builder.new_symbol("read", value.type, name)
            self.builder.create("read", value, symbol=self._sizes[value])
        return self._sizes[value]

    def position(self, x: Array) -> Size:
        """A counter plus an integer from outside the region is a sum, whose checks hoist."""
        found = self._as_sum(self.value(x)) if x.dtype == I64 else None
        return self.read(x) if found is None else found

    def _as_sum(self, x: Value) -> Size | None:
        op = x.producer
        if op and op.name == "size":
            return cast(Size, op["value"])
        if op and op.name == "constant":
            return int(op["value"])
        if not self.blocks[-1].defines(x):
            return self._read_where_defined(x)
        if not op or op.name != "map" or op["fn"] not in ("add", "subtract"):
            return None
        left, right = map(self._as_sum, op.operands)
        if left is None or right is None:
            return None
        return left + right if op["fn"] == "add" else left - right

    def _read_where_defined(self, x: Value) -> Size:
        if x not in self._sizes:
            home = next((block for block in self.blocks if block.defines(x)), None)
            symbol = (home.sizes if home else self._sizes.maps[-1])[x] = self.builder.new_symbol(
                "read", x.type
            )
            with self.builder.before_open_regions(home):
                self.builder.create("read", x, symbol=symbol)
        return self._sizes[x]

    def map(self, fn: str, operands: Sequence[Array], dtypes: Sequence[DType]) -> Array:
        shape = shapes.broadcast(self.require, (x._shape for x in operands))
        tensors = list(map(self.adopt, operands))
        values = [self._converted(x, dtype) for x, dtype in zip(tensors, dtypes, strict=True)]
        alike = (
            x if x.type.shape in ((), shape) else self.builder.value("expand", x, shape=shape)
            for x in values
        )
        return self._computed(self.builder.value("map", *alike, fn=fn), tensors, follows=True)

    def cast(self, x: Array, dtype: DType) -> Array:
        x = self.adopt(x)
        return self._copy_of(x, self._converted(x, dtype))._as_kind_of(x)

    def _converted(self, x: Array, dtype: DType) -> Value:
        value = self.value(x)
        if x.dtype != dtype and (value, dtype) not in self._casts:
            self._casts[value, dtype] = self.builder.value("cast", value, dtype=dtype)
        return self._casts.get((value, dtype), value)

    def _copy_of(self, x: Array, value: Value) -> Array:
        return Traced(self, Alias(value, layouts.of_copy(value.type, self.alias(x).layout)))

    def with_gradient(self, x: Array, surrogate: Callable[[], Array] | None) -> Array:
        if not self.differentiates:
            return x
        return self.detached(x, *[surrogate()] if surrogate else [])

    def detached(self, x: Array, *surrogate: Array) -> Array:
        value = self.builder.value("detach", *map(self.value, (x, *surrogate)))
        return self._copy_of(x, value)._as_kind_of(x)

    def contiguous(self, x: Array, copy: bool) -> Array:
        return self._new(self.value(x), x._is_scalar) if copy else self._reshaped(x, x._shape, True)

    def filled_like(self, x: Array, element: Array) -> Array:
        return self._copy_of(x, self.value(self.expand(element, x._shape) if x.ndim else element))

    def reduce(self, fn: str, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        if fn in ("min", "max") and dtype == I64 and (known := self._constant_value(x)) is not None:
            # The bounds of constant indices are checked now, not at each call.
            reduction = REDUCTIONS[fn]
            extreme = reduction.reference(known, axes, I64, initial=reduction.identity(I64))
            return self.constant(np.asarray(extreme)).copy()
        return self.apply("reduce", self.cast(x, dtype), fn=fn, axes=axes)

    def matmul(self, left: Array, right: Array) -> Array:
        result = self.apply("matmul", left, right)
        return self._new(self.value(result)) if result.ndim == 2 else result

    def slice(self, x: Array, axis: int, span: Span) -> Array:
        return self._view("slice", x, axis=axis, **span._asdict())

    def permute(self, x: Array, axes: tuple[int, ...]) -> Array:
        return self._view("permute", x, axes=axes)

    def expand(self, x: Array, shape: Shape) -> Array:
        view = self._view("expand", x, shape=shape)
        view._alias.read_only = True
        return view

    def reshape(self, x: Array, shape: Shape, copy: bool | None = None) -> Array:
        source = self.contiguous(x, copy=True) if copy else x
        return self._reshaped(source, shape, must_view=copy is False)

    def reshaped_in_place(self, x: Array, shape: Shape) -> Alias:
        """For `x.shape = shape`, which all who hold that object must see."""
        alias = self.alias(x)
        is_shared = alias.memory.refusal or alias.memory.family in self.aliases.doubts.peers
        is_outer = alias.made < self.aliases.scope.start and self.blocks
        if x._is_scalar or is_shared or is_outer or alias in self._arguments.values():
            raise TypeError("an op cannot assign to this tensor's shape; use x = x.reshape(...)")
        return self.alias(self.reshape(x, shape, copy=False))

    def _reshaped(
        self, x: Array, shape: Shape, packed: bool = False, must_view: bool = False
    ) -> Array:
        op = self._view_op("reshape", source := self.alias(x), shape=shape)
        return Traced(self, self.aliases.reshaped(source, op, packed, must_view))

    def part(self, fn: str, x: Array) -> Array:
        return self._view("map", x, fn=fn)

    def reinterpreted(self, x: Array, dtype: DType) -> Array:
        return (
            self.permute(x, tuple(range(x.ndim)))
            if dtype == x.dtype
            else self._view("bitcast", x, dtype=dtype)
        )

    def diagonal(self, x: Array) -> Array:
        steps = self.iota(x._shape[-1])
        return self._view("gather", x, steps, steps, axis=x.ndim - 2)

    def windows(self, x: Array, axis: int, width: Size) -> Array:
        return self._view("window", x, **window_attributes([Slide(axis, width)]))

    def read_only(self, x: Array) -> Array:
        view = self._view("permute", x, axes=tuple(range(x.ndim)))
        view._alias.read_only = True
        return view

    def pick(self, x: Array, indices: Sequence[Array], axis: int) -> Array:
        """It is a gather, as a slice would need the host to read them."""
        return self._view("gather", x, *indices, axis=axis)

    def every(self, x: Array, axis: int, start: Size, step: Size, count: Size) -> Array:
        places = self.iota(count) * self.size(step) + self.size(start)
        return self._view("gather", x, places, axis=axis)

    def gather(self, x: Array, indices: Sequence[Array], axis: int) -> Array:
        result = self.apply("gather", x, *indices, axis=axis)
        if axis and indices[0].ndim and result.ndim > 1:  # NumPy puts the indices' axes outermost.
            self.alias(result).layout = None
        return result

    def check_writable(self, x: Array) -> None:
        self.aliases.check_writable(self.alias(x))

    def assign(self, x: Array, view: Array, values: Array) -> None:
        values = self.adopt(values)
        # `x[key] += 1` ends by assigning the view that it has just written to.
        if not self.alias(view).is_same_view(self.alias(values)):
            self.aliases.write(self.alias(x), self.alias(view), self.value(values))

    def scatter(
        self, fn: str, x: Array, view: Array, values: Array, indices: Sequence[Array], axis: int
    ) -> None:
        self.assign(x, view, self.apply("scatter", view, values, *indices, fn=fn, axis=axis))

    def nonzero(self, mask: Array) -> tuple[Array, ...]:
        value = self.value(mask)
        if (known := self._constant_value(mask)) is not None:  # Then its size is static.
            return tuple(self.constant(positions).copy() for positions in np.nonzero(known))
        count = self.builder.new_symbol("nonzero", value.type)
        results = self.builder.create("nonzero", value, symbol=count)
        # NumPy's are the columns of one matrix.
        return tuple(
            Traced(self, Alias(x, None)) if mask.ndim > 1 else self._new(x) for x in results
        )

    def for_loop(
        self, count: Size, body: ForBody, states: list[Array], axis: int | None
    ) -> tuple[list[Array], list[Array]]:
        return loop_functions.for_loop(self, count, body, states, axis)

    def while_loop(self, active: Array, body: WhileBody, states: list[Array]) -> list[Array]:
        return loop_functions.while_loop(self, active, body, states)

    def choose(
        self, test: Array, then: Callable[[], Array], otherwise: Callable[[], Array]
    ) -> Array:
        regions = {}
        for name, compute in ("then", then), ("otherwise", otherwise):
            with self.inside(block := self.block(is_statement=False)):
                block.region.results = (self.value(compute()),)
            regions[name] = block.region
        (result,) = self.builder.create("if", self.value(test), **regions)
        return self.fresh(result)

    def block(self, types: Iterable[TensorType] = (), is_statement: bool = True) -> Block:
        """An empty region, for an op of the innermost open one."""
        region = Region(tuple(Value(type._replace(scalar=False)) for type in types))
        sizes, casts = self._sizes.new_child(), self._casts.new_child()
        return Block(region, Scope(is_statement), set(), sizes, casts)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outside = self._sizes, self._casts
        self._sizes, self._casts = block.sizes, block.casts
        self.blocks.append(block)
        try:
            with self.builder.appending_to(block), self.aliases.inside(block.scope):
                yield
        finally:
            self.blocks.pop()
            self._sizes, self._casts = outside

    def scalar(self, value: Value) -> Array:
        return self._new(value, is_scalar=True)

    def unsized(self, vector: Value) -> Value:
        """As it crosses the edge of a region, if its length may differ there."""
        return self.builder.value("unsize", vector)

    @property
    def indexes_by_size(self) -> bool:
        return bool(self.blocks) and all(block.is_statement for block in self.blocks)

    def argument(self, name: str) -> Array | Number:
        value = self.builder.func.arguments[name]
        alias = self._arguments[name] = self.aliases.argument(value)
        x, kind = Traced(self, alias), number_types(value.type.dtype)[-1]
        if not value.type.scalar:
            return x
        is_size = kind in (bool, int) and x.dtype != U64
        return Number(self, kind, self.read(x, name) if is_size else x)

    def written_arguments(self) -> dict[str, Value]:
        """The last value of each. Raises if what the caller would see is in doubt."""
        if any(captured.has_changed() for captured in self.pinned):
            raise TypeError(
                "an ndarray is written to after a branch or a loop has given it another name, "
                "which an op cannot follow; make the array with pt.zeros or the like"
            )
        last = {name: self.aliases.current(x) for name, x in self._arguments.items()}
        return {name: last[name] for name, x in self._arguments.items() if x.version}
