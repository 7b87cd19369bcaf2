"""The shape rule of each structural op. The builder, the verifier and eager tensors share them.

A rule states its conditions through `require`. Eagerly, and where a condition is provably false,
that raises. Where it cannot be decided, the builder turns it into a check at run time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeAlias

from .expr import Call, Size, bounds, product, total
from .sizes import all_of, any_of, eq, floordiv, le, lt, minimum, shortest

Shape: TypeAlias = "tuple[Size, ...]"

#: NumPy's own limit.
MAX_RANK = 64


class Require(Protocol):
    def __call__(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        """Unless `condition` holds, raise `error` with `sizes` in the `{}` holes of `text`."""


def require_now(condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
    """Raise if `condition` is known to be false."""
    if condition == 0:
        first, *rest = text.split("{}")
        raise error(first + "".join(f"{x}{after}" for x, after in zip(sizes, rest, strict=True)))


def holes(shape: Shape) -> str:
    """Message text that shows a shape as Python would."""
    return "({},)" if len(shape) == 1 else f"({', '.join(['{}'] * len(shape))})"


def show(shape: Shape) -> str:
    return holes(shape).format(*shape)


def dense_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def valid(require: Require, shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} axes, got {len(shape)}")
    condition = all_of(*(le(0, size) for size in shape))
    require(condition, ValueError, f"negative sizes are not allowed, got {holes(shape)}", *shape)
    return shape


def same(require: Require, what: str, shapes: Sequence[Shape]) -> Shape:
    """The one shape that all of `shapes` must be."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            text = f"{what} must be equal, got {holes(result)} and {holes(shape)}"
            equal = all_of(*map(eq, result, shape)) if len(shape) == len(result) else 0
            require(equal, ValueError, text, *result, *shape)
            result = tuple(map(_better_known, result, shape))
    return result


def broadcast(require: Require, shapes: Iterable[Shape]) -> Shape:
    """NumPy's rule, except that a symbolic size stretches only if it is provably at most 1."""
    result: Shape = ()
    for shape in shapes:
        if shape == result or not shape or not result:
            result = result or shape
            continue
        rank = max(len(shape), len(result))
        pairs = list(map(_broadcast_axis, _padded(result, rank), _padded(shape, rank)))
        text = f"shapes {holes(result)} and {holes(shape)} cannot be broadcast together"
        require(all_of(*(fits for _, fits in pairs)), ValueError, text, *result, *shape)
        result = tuple(size for size, _ in pairs)
    return result


def stretches(size: Size) -> bool:
    """Whether broadcasting reads element 0 all along an axis of this size."""
    return size != 0 and bounds(size)[1] <= 1


def expand(require: Require, source: Shape, target: Shape) -> Shape:
    """`-1` keeps a size, and 1 may become any size, 0 included."""
    if not target:
        raise ValueError("the target shape for expand cannot be empty")
    text = f"cannot expand shape {holes(source)} to {holes(target)}"
    added = len(target) - len(source)
    require(int(added >= 0), ValueError, text, *source, *target)
    kept = [old if new == -1 else new for old, new in zip(source, target[added:], strict=True)]
    shape = valid(require, (*target[:added], *kept))
    fits = (
        any_of(eq(old, new), eq(old, 1) if stretches(old) else 0)
        for old, new in zip(source, kept, strict=True)
    )
    require(all_of(*fits), ValueError, text, *source, *target)
    return shape


def reshape(require: Require, source: Shape, target: Shape) -> Shape:
    """One size may be `-1`, and is then whatever is left."""
    count, shape = product(source), target
    text = f"cannot reshape a tensor of size {{}} into shape {holes(target)}"
    if target.count(-1) > 1:
        raise ValueError(f"only one size in a reshape can be -1, got {show(target)}")
    if -1 in target:
        known = product(valid(require, tuple(size for size in target if size != -1)))
        require(lt(0, known), ValueError, text, count, *target)
        shape = tuple(floordiv(count, known) if size == -1 else size for size in target)
    require(eq(count, product(valid(require, shape))), ValueError, text, count, *target)
    return shape


def permute(source: Shape, axes: Sequence[int]) -> Shape:
    if sorted(axes) != list(range(len(source))):
        raise ValueError(f"axes {tuple(axes)} are not an order of the {len(source)} axes")
    return tuple(source[axis] for axis in axes)


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes this one."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def slice(require: Require, source: Shape, axis: int, start: Size, step: int, size: Size) -> Shape:
    """Elements `start`, `start + step`, ..., `size` of them, all within the axis."""
    _check_axes(source, [axis])
    if step == 0:
        raise ValueError("slice step cannot be zero")
    ends = (start, start + (size - 1) * step)
    first, last = ends if step > 0 else reversed(ends)
    inside = any_of(eq(size, 0), all_of(lt(0, size), le(0, first), lt(last, source[axis])))
    text = f"a slice of size {{}} from {{}} in steps of {step} leaves an axis of size {{}}"
    require(inside, IndexError, text, size, start, source[axis])
    return (*source[:axis], size, *source[axis + 1 :])


def insert(
    require: Require, target: Shape, piece: Shape, starts: Shape, steps: Sequence[int]
) -> Shape:
    """`piece` takes the place of a slice of every axis."""
    if not len(target) == len(piece) == len(starts) == len(steps):
        raise ValueError(
            f"inserting shape {show(piece)} into {show(target)} needs equal ranks, and a start "
            "and a step for each axis"
        )
    for axis, span in enumerate(zip(starts, steps, piece, strict=True)):
        slice(require, target, axis, *span)
    return target


def concat(require: Require, shapes: Sequence[Shape], axis: int) -> Shape:
    for shape in shapes:
        if len(shape) != len(shapes[0]):
            raise ValueError(f"cannot concatenate shapes {show(shapes[0])} and {show(shape)}")
    _check_axes(shapes[0], [axis])
    others = [(*shape[:axis], *shape[axis + 1 :]) for shape in shapes]
    rest = same(require, f"to concatenate along axis {axis}, the other sizes", others)
    return (*rest[:axis], _joined([shape[axis] for shape in shapes]), *rest[axis:])


def reduce(require: Require, source: Shape, axes: Sequence[int], name: str, empty: bool) -> Shape:
    """`empty` says whether the reduction `name` has a value for no elements."""
    _check_axes(source, axes)
    if not empty:
        text = f"{name} of a zero-size axis has no value; the shape is {holes(source)}"
        require(all_of(*(lt(0, source[axis]) for axis in axes)), ValueError, text, *source)
    return tuple(size for axis, size in enumerate(source) if axis not in axes)


def matmul(require: Require, left: Shape, right: Shape) -> Shape:
    """`[..., n, k]` by `[..., k, m]`, with equal leading sizes."""
    if min(len(left), len(right)) < 2:
        raise ValueError(f"matmul needs two matrices, got {show(left)} and {show(right)}")
    batch = same(require, "the batch sizes of a matmul", [left[:-2], right[:-2]])
    text = f"matmul: the inner sizes of {holes(left)} and {holes(right)} differ"
    require(eq(left[-1], right[-2]), ValueError, text, *left, *right)
    return (*batch, left[-2], right[-1])


def contract(
    require: Require, x: Shape, left: Sequence[int], y: Shape, right: Sequence[int]
) -> Shape:
    """`left` labels the axes of `x`, and `right` those of `y`. Both have each negative label."""
    summed = sum(label < 0 for label in {*left} & {*right})
    labels = range(-summed, len({*left, *right}) - summed)
    is_distinct = len({*left}) == len(left) == len(x) and len({*right}) == len(right) == len(y)
    if not is_distinct or {*left, *right} != {*labels}:
        raise ValueError(f"cannot contract {show(x)} and {show(y)} with labels {left} and {right}")
    sizes = dict(zip(right, y, strict=True))
    for label, size in zip(left, x, strict=True):
        (sizes[label],) = same(require, "contracted sizes", [(size,), (sizes.get(label, size),)])
    return valid(require, tuple(sizes[label] for label in labels[summed:]))


def gather(require: Require, source: Shape, indices: Sequence[Shape], axis: int) -> Shape:
    """One index tensor for each of the axes from `axis` on; their shape replaces those axes."""
    end = axis + len(indices)
    _check_axes(source, range(axis, end))
    picked = same(require, "the shapes of a gather's indices", indices)
    has_elements = all_of(*(lt(0, size) for size in source[axis:end]))
    picks_nothing = any_of(*(eq(size, 0) for size in picked))
    text = f"cannot take elements from a zero-size axis of shape {holes(source)}"
    require(any_of(has_elements, picks_nothing), IndexError, text, *source)
    return valid(require, (*source[:axis], *picked, *source[end:]))


def scatter(
    require: Require, target: Shape, values: Shape, indices: Sequence[Shape], axis: int
) -> Shape:
    """The values have the shape that a gather with these indices would give."""
    picked = gather(require, target, indices, axis)
    same(require, "the shapes of a scatter's values and of their places", [values, picked])
    return target


def _joined(lengths: Sequence[Size]) -> Size:
    """Their sum. That of `x[1:]` and `x[:1]` is the length of `x`, which may be joined again."""
    whole = shortest(total(lengths))
    wholes = (x for part in lengths if isinstance(part, Call) for x in part.arguments)
    return next((x for x in wholes if eq(x, whole) == 1), whole)


def _check_axes(shape: Shape, axes: Sequence[int]) -> None:
    if any(not 0 <= axis < len(shape) for axis in axes) or list(axes) != sorted(set(axes)):
        raise ValueError(f"expected ascending axes of shape {show(shape)}, got {list(axes)}")


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _broadcast_axis(x: Size, y: Size) -> tuple[Size, Size]:
    """The size of the result, and the condition for it."""
    if x == y or 1 in (x, y):
        return y if x == 1 else x, 1
    if stretches(x) and stretches(y):
        return minimum(x, y), 1
    if stretches(x) or stretches(y):
        short, long = (x, y) if stretches(x) else (y, x)
        return long, any_of(eq(short, 1), eq(short, long))
    return _better_known(x, y), eq(x, y)


def _better_known(x: Size, y: Size) -> Size:
    return y if isinstance(y, int) else x
