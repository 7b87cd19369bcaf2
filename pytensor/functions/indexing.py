"""NumPy's indexing, as slices, reshapes, `nonzero` and one gather."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast, overload

import numpy as np

from ...aot.arguments import host_array, is_on_gpu
from ...ir import shapes
from ...ir.dtypes import BOOL, I64
from ...ir.expr import Expr, Size
from ...ir.sizes import all_of, any_of, eq, le, lt, select
from ...ir.slices import span
from ..core.array import Array
from ..core.backend import Backend, TracingBackend, backend_of
from ..core.memory_order import is_row_major
from ..core.number import Number
from ..core.operands import as_axis, converted, holds_traced, tensor
from ..core.predication import zero_inactive
from ..core.replaying import replay_exports
from .manipulation import broadcast_to, moveaxis, reshape, slice_axis, stack

__all__ = ["nonzero", "take"]


@overload
def nonzero(x: Any, /, as_tuple: Literal[True] = True) -> tuple[Array, ...]: ...
@overload
def nonzero(x: Any, /, as_tuple: Literal[False]) -> Array: ...
def nonzero(x: Any, /, as_tuple: bool = True) -> tuple[Array, ...] | Array:
    """Where `x` is not zero, in row-major order.

    The result is one 1-D int64 tensor for each axis, or with `as_tuple=False` one of shape
    (count, ndim).
    """
    x = tensor(x)
    if not x.ndim:
        raise ValueError("nonzero is not defined for a 0-d tensor; reshape it to (1,) first")
    positions = backend_of(x).nonzero(converted(x, BOOL))
    return positions if as_tuple else stack(positions, axis=1)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Array:
    """The elements at `indices` along `axis`, or along the flattened tensor."""
    x, picks = reshape(x, -1) if axis is None else tensor(x), index_tensor(indices)
    key = *[slice(None)] * as_axis(axis or 0, x.ndim), converted(picks, I64)._as_array()
    return in_c_order(getitem(x, key))


def in_c_order(gathered: Array) -> Array:
    backend = backend_of(gathered)
    is_so = is_row_major(backend.memory_order(gathered))
    return gathered if is_so else backend.contiguous(gathered, copy=False)


class ParsedIndex(NamedTuple):
    """What is left of `x[key]` once its slices, integers and Nones have been applied."""

    view: Array
    #: Each tensor in the key, with the axis that it starts at in `view` and in `x`.
    tensors: list[tuple[Array, int, int]]
    #: Whether the tensors' shape takes the place of their axes, or else comes first.
    in_place: bool = True

    @property
    def is_basic(self) -> bool:
        """Whether the key gives a view, as it has no tensors but scalars."""
        return all(item._is_index for item, _, _ in self.tensors)

    @property
    def mask(self) -> Array | None:
        """The only tensor in the key, if that is a mask."""
        lone = len(self.tensors) == 1 and self.tensors[0][0].dtype == BOOL
        return self.tensors[0][0] if lone else None


def getitem(x: Array, key: Any) -> Array:
    parsed = parse_index(x._viewable(), key)
    if parsed.is_basic:
        result = basic_view(parsed)
    else:
        backend = _backend_for(parsed)
        source, axis = with_indexed_axes_adjacent(backend, parsed)
        if (mask := parsed.mask) is not None:
            return backend.select(source, mask, axis)
        result = backend.gather(source, checked_indices(backend, parsed), axis)._as_array()
    if result.ndim or any(item is ... for item in _as_tuple(key)):
        return result
    return result.copy()._as_scalar()  # Later writes leave it alone.


def basic_view(parsed: ParsedIndex) -> Array:
    if not parsed.tensors:
        return parsed.view
    trace = cast(
        TracingBackend, _backend_for(parsed)
    )  # An eager scalar has become an integer by now.
    source, axis = with_indexed_axes_adjacent(trace, parsed)
    return trace.pick(source, checked_indices(trace, parsed), axis)


def _backend_for(parsed: ParsedIndex) -> Backend:
    return backend_of(parsed.view, *(item for item, _, _ in parsed.tensors))


def parse_index(x: Array, key: Any) -> ParsedIndex:
    items = _items(key, x.ndim)
    tensors: list[tuple[Array, int, int]] = []
    shape: list[Size] = []
    axis = 0
    for item in items:
        taken = _axes_taken(item)
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            if not _is_whole(item) or 0 in x._shape:
                x = slice_axis(x, axis, item.start, item.stop, item.step)
            shape.append(x._shape[axis])
        elif isinstance(item, Array):
            tensors.append((item if taken else reshape(item, 1), len(shape), axis))
            shape += x._shape[axis : axis + taken] or [1]
        elif item is not _BREAK:
            x = _pick(x, axis, item)
        axis += taken
    view = x if tuple(shape) == x._shape else reshape(x, shape)
    if not tensors:
        return ParsedIndex(view, [])
    # The tensors' shape replaces their axes if they are side by side, and otherwise comes first.
    # Plain integers count as tensors for this.
    places = [n for n, item in enumerate(items) if isinstance(item, Array | int | Expr)]
    return ParsedIndex(view, tensors, in_place=places[-1] - places[0] == len(places) - 1)


#: Where an ellipsis was. Even one that stands for no axes separates the items around it.
_BREAK = object()


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _as_tuple(key: Any) -> Sequence[Any]:
    is_tuple = isinstance(key, tuple) or (
        isinstance(key, list) and any(i is None or i is ... or isinstance(i, slice) for i in key)
    )
    return tuple(key) if is_tuple else (key,)


def _items(key: Any, rank: int) -> list[Any]:
    """Slices, Nones, sizes and tensors that between them cover every axis."""
    items = [_item(item) for item in _as_tuple(key)]
    taken = sum(map(_axes_taken, items))
    if taken > rank:
        raise IndexError(f"too many indices: the tensor has {rank} axes, and {taken} were indexed")
    ellipses = [n for n, item in enumerate(items) if item is _BREAK]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    place = ellipses[0] if ellipses else len(items)
    return [*items[:place], *[slice(None)] * (rank - taken), *items[place:]]


def _item(item: Any) -> Any:
    if item is None or type(item) is int or isinstance(item, slice):
        return item
    if item is ...:
        return _BREAK
    if isinstance(item, Number) and item.kind is int:
        return item.as_size()
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, Array) and item._is_index and item._backend.indexes_by_size:
        return item._backend.position(zero_inactive(item))
    return index_tensor(item)


def index_tensor(item: Any) -> Array:
    if not isinstance(item, Array | Number) and not holds_traced(item) and not is_on_gpu(item):
        array = host_array(item)
        if array.dtype.kind in "iu" or (not array.size and not isinstance(item, np.ndarray)):
            array = array.astype(I64, copy=False)
        item = array
    if not isinstance(item, np.ndarray) or item.dtype.kind in "biu":
        item = tensor(item)
    if item.dtype.kind not in "biu":
        raise IndexError(
            "an index is an integer, a slice, None, an ellipsis, or a tensor of integers or "
            f"booleans; got {item.dtype} data"
        )
    return tensor(item)


def _axes_taken(item: Any) -> int:
    if isinstance(item, Array) and item.dtype == BOOL:
        return item.ndim
    return 0 if item is None or item is _BREAK else 1


def _pick(x: Array, axis: int, position: Size) -> Array:
    """The axis stays, with size 1."""
    backend, size = backend_of(x, position), x._shape[axis]
    _require_inside(backend, all_of(le(-size, position), lt(position, size)), position, size, axis)
    return backend.slice(x, axis, span(position + select(lt(position, 0), size, 0), 1, 1))


def _require_inside(backend: Backend, inside: Size, position: Size, size: Size, axis: int) -> None:
    text = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    backend.require(inside, IndexError, text, position, size)


def with_indexed_axes_adjacent(backend: Backend, parsed: ParsedIndex) -> tuple[Array, int]:
    """The view with the axes that tensors index side by side, and the first of those."""
    x, tensors, in_place = parsed
    for item, axis, original in tensors:
        if item.dtype == BOOL:
            x = _fitted_to_mask(backend, x, item, axis, original)
    axes = [axis + n for item, axis, _ in tensors for n in range(_axes_taken(item))]
    return (x, axes[0]) if in_place else (moveaxis(x, axes, range(len(axes))), 0)


def checked_indices(backend: Backend, parsed: ParsedIndex) -> list[Array]:
    """An i64 tensor for each of those axes, all of one shape and within bounds."""
    tensors, sizes = parsed.tensors, parsed.view._shape
    groups = [nonzero(i) if i.dtype == BOOL else [converted(i, I64)] for i, _, _ in tensors]
    indices = [index for group in groups for index in group]

    def require(condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        backend.require(condition, IndexError, f"index {text}", *sizes)

    shape = shapes.broadcast(require, (index._shape for index in indices))
    pairs = zip(tensors, groups, strict=True)
    given = [(x, axis, original) for (item, axis, original), (x, *_) in pairs if item.dtype != BOOL]
    if not backend.are_inside([(index, sizes[axis]) for index, axis, _ in given]):
        for index, axis, original in given:
            check_bounds(backend, index, sizes[axis], original, shape)
    return [broadcast_to(index, shape) for index in indices]


def _fitted_to_mask(backend: Backend, x: Array, mask: Array, axis: int, original: int) -> Array:
    """`x` with the mask's own sizes, which proves to the compiler that its positions are inside."""
    for n, size in enumerate(mask._shape):
        text = f"a mask of size {{}} does not match axis {original + n}, whose size is {{}}"
        backend.require(eq(size, x._shape[axis + n]), IndexError, text, size, x._shape[axis + n])
    return broadcast_to(x, x._shape[:axis] + mask._shape + x._shape[axis + mask.ndim :])


def check_bounds(backend: Backend, index: Array, size: Size, axis: int, used: shapes.Shape) -> None:
    """As in NumPy, indices that broadcast to nothing are not checked."""
    if backend_of(index).is_inside(index, size):
        return
    index = zero_inactive(index)
    own, everything = backend_of(index), tuple(range(index.ndim))
    extremes = [own.reduce(fn, index, everything, I64) for fn in ("min", "max")]
    least, greatest = map(own.read, extremes)
    unused = any_of(*(eq(length, 0) for length in used)) if index.ndim else 0
    _require_inside(backend, any_of(unused, le(-size, least)), least, size, axis)
    _require_inside(backend, any_of(unused, lt(greatest, size)), greatest, size, axis)


replay_exports(globals())
