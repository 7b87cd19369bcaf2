"""The functions that generated kernels call. Each is inlined, for the types that it is given.

A vector is a tuple of scalars in one thread. Arithmetic goes lane by lane, and spreads a
scalar across the lanes. `lanes(left, 4)` is `(0, 1, 2, 3)`, except that where fewer than four
elements are `left` the dead lanes repeat the last live one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

from ...ir import dtypes
from ...ir.scalar import REDUCTIONS, SCALAR_OPS
from .. import abi
from ..llvm import BF16, F32, I64, U8, U64, Type, Value, packed
from ..scalar.ops import CONVERSIONS, compensated_sum, is_better, lower
from .geometry import BLOCK, WARP
from .thread import Pointer, Thread
from .writer import conversion_name

Vector: TypeAlias = "Value | list[Value]"

FUNCTIONS: dict[str, Callable[..., Any]] = {}
_TYPES = {dtypes.name(x): abi.register_type(x) for x in dtypes.SUPPORTED} | {"bf16": BF16}


def _function(body: Callable[..., Any]) -> Callable[..., Any]:
    return FUNCTIONS.setdefault(body.__name__, body)


def _lanes_of(x: Vector) -> list[Value]:
    return x if isinstance(x, list) else [x]


def _by_lane(body: Callable[..., Any]) -> Callable[..., Any]:
    """A function of scalars as one of vectors. Several results give as many vectors."""

    def each(t: Thread, *operands: Any) -> Any:
        width = max((len(x) for x in operands if isinstance(x, list)), default=0)
        if not width:
            return body(t, *operands)
        results = [
            body(t, *(x[n] if isinstance(x, list) else x for x in operands)) for n in range(width)
        ]
        if isinstance(results[0], tuple):
            return tuple(map(list, zip(*results, strict=True)))
        return None if results[0] is None else results

    each.__name__ = body.__name__
    return each


# Arithmetic


def _scalar_op(fn: str, t: Thread, *operands: Value) -> Value:
    return lower(_MATH, t, fn, *operands)


def _libdevice(fn: str, t: Thread, *operands: Value) -> Value:
    return t.intrinsic(fn, *operands)


def _convert(fn: str, type: Type, t: Thread, x: Value) -> Value:
    # A narrow cast of a float out of range could leave stray bits in its register.
    is_inexact = x.type.kind == "float" or x.type.is_packed
    narrows = is_inexact and type.kind in ("int", "uint") and type.bits < 32
    return CONVERSIONS[fn](x.to(I64) if narrows and fn == "cast" else x, type)


def _define(name: str, body: Callable[..., Any], by_lane: bool = True) -> None:
    def named(t: Thread, *operands: Any) -> Any:
        return body(t, *operands)

    FUNCTIONS[name] = _by_lane(named) if by_lane else named


for _fn in SCALAR_OPS:
    _define(_fn, partial(_scalar_op, _fn))
for _name, _type in _TYPES.items():
    for _fn in CONVERSIONS:
        _define(conversion_name(_fn, _name), partial(_convert, _fn, _type))
_define("from_parts", lambda t, real, imag: packed.from_parts(real, imag))
_define("quotient", lambda t, x, y: (x.to(U64) // y.to(U64)).to(I64))
_define("rest", lambda t, x, y: (x.to(U64) % y.to(U64)).to(I64))
_define("add_compensated", lambda t, total, carried, x: compensated_sum(total, carried, x))
_define("inside", lambda t, i, size: t.min(t.max(t.select(i < 0, i + size, i), 0), size - 1))


@_function
@_by_lane
def same(t: Thread, x: Value, y: Value) -> Value:
    """Equal, or both NaN."""
    equal = partial(_scalar_op, "equal", t)
    return equal(x, y) | ~(equal(x, x) | equal(y, y))


def _logaddexp(t: Thread, x: Value, y: Value) -> Value:
    tail = t.intrinsic("log1p", t.intrinsic("exp", -abs(x - y)))
    return t.select(x.eq(y), x + math.log(2), t.max(x, y) + tail)


def _hypot(t: Thread, x: Value, y: Value) -> Value:
    """libdevice may round up to infinity when one side is the greatest float."""
    x, y, negligible = abs(x), abs(y), 2.0 ** -(13 if x.type == F32 else 27)
    general = t.intrinsic("hypot", x, y)
    return t.select(y <= x * negligible, x, t.select(x <= y * negligible, y, general))


_MATH: dict[str, Callable[..., Value]] = {fn: partial(_libdevice, fn) for fn in SCALAR_OPS}
_MATH |= {"logaddexp": _logaddexp, "hypot": _hypot}


@_function
@_by_lane
def multiply_add(t: Thread, x: Value, y: Value, z: Value) -> Value:
    """Real floats are rounded once."""
    if x.type.kind == "float":
        return t.muladd(x, y, z)
    return _scalar_op("add", t, _scalar_op("multiply", t, x, y), z)


def _track(combine: str, t: Thread, best: Value, at: Value, x: Value, position: Value) -> Any:
    better = is_better(combine, x, best)
    return t.select(better, x, best), t.select(better, position, at)


for _fn in ("maximum", "minimum"):
    _define(f"track_{_fn}", partial(_track, _fn))


# Vectors


@_function
def repeat(t: Thread, x: Value, width: Value) -> Vector:
    return [x] * int(width.text)


@_function
def lanes(t: Thread, left: Value, width: Value) -> Vector:
    return [t.const(I64, 0), *(t.min(left - 1, n) for n in range(1, int(width.text)))]


@_function
def live(t: Thread, lanes: list[Value]) -> Vector:
    return [lane.eq(n) for n, lane in enumerate(lanes)]


# Pointer


@_function
def shared(t: Thread, example: Value, length: Value) -> Pointer:
    return t.shared(example.type, int(length.text))


@_function
@_by_lane
def gather(t: Thread, memory: Pointer, offset: Value) -> Value:
    return t.read(memory, offset)[0]


@_function
@_by_lane
def scatter(t: Thread, memory: Pointer, offset: Value, x: Value, wanted: Value) -> None:
    with t.if_(wanted):
        t.write(memory, offset, [x])


@_function
def load_aligned(t: Thread, memory: Pointer, offset: Value, width: Value) -> Vector:
    count = int(width.text)
    step = min(count, 16 // memory.element.size)
    return [x for n in range(0, count, step) for x in t.read(memory, offset + n, step)]


@_function
def load(t: Thread, memory: Pointer, offset: Value, stride: Value, lanes: list[Value]) -> Vector:
    """One wide access if the lanes are all live, adjacent and aligned, or else one for each."""
    parts = [t.variable(0, memory.element) for _ in lanes]
    with t.either(_is_one_access(t, memory, offset, stride, lanes)) as (wide, narrow):
        with wide:
            for part, x in zip(
                parts,
                _lanes_of(load_aligned(t, memory, offset, t.const(I64, len(lanes)))),
                strict=True,
            ):
                part.value = x
        with narrow:
            for part, lane in zip(parts, lanes, strict=True):
                part.value = t.read(memory, offset + lane * stride)[0]
    return [part.value for part in parts]


@_function
def store(
    t: Thread, memory: Pointer, offset: Value, stride: Value, lanes: list[Value], x: Vector
) -> None:
    values, step = x if isinstance(x, list) else [x] * len(lanes), 16 // memory.element.size
    with t.either(_is_one_access(t, memory, offset, stride, lanes)) as (wide, narrow):
        with wide:
            for n in range(0, len(lanes), step):
                t.write(memory, offset + n, values[n : n + step])
        with narrow:
            scatter(t, memory, [offset + lane * stride for lane in lanes], values, live(t, lanes))


def _is_one_access(
    t: Thread, memory: Pointer, offset: Value, stride: Value, lanes: list[Value]
) -> Value:
    size = min(memory.element.size * len(lanes), 16)
    return stride.eq(1) & lanes[-1].eq(len(lanes) - 1) & t.is_aligned(memory, offset, size)


# Threads. A group is `width` neighbouring threads, a power of two up to the whole block, and every
# thread of the block must call a group function.

_define("thread", lambda t: t.register("tid.x"), by_lane=False)
_define("block", lambda t: t.register("ctaid.x"), by_lane=False)
_define("barrier", lambda t: t.barrier(), by_lane=False)


def _group_reduce(fn: str, t: Thread, x: Vector, width: Value) -> Value:
    """The whole group's lanes combined, in every thread of it."""
    me = t.register("tid.x")

    def butterfly(x: Value, count: Value, most: int) -> Value:
        for distance in (1 << n for n in range(most.bit_length() - 1)):
            x = t.select(count > distance, _scalar_op(fn, t, x, t.shuffle(x, me ^ distance)), x)
        return x

    total = t.variable(butterfly(reduce(partial(_scalar_op, fn, t), _lanes_of(x)), width, WARP))
    with t.if_(width > WARP):
        warps = width >> 5
        total.value = butterfly(
            _of_warp(t, total.value, me & (warps - 1), width), warps, BLOCK // WARP
        )
    return total.value


def group_scan(
    fn: str, identity: float, t: Thread, x: Vector, width: Value
) -> tuple[Vector, Value]:
    """For each lane, all the group's lanes before it combined; and all of them combined."""
    me, combine = t.register("tid.x"), partial(_scalar_op, fn, t)
    if fn == "add" and _lanes_of(x)[0].type.kind == "complex":
        neutral = t.const(_lanes_of(x)[0].type, complex(identity, identity))
    else:
        neutral = _lanes_of(x)[0].like(identity)
    prefixes = [neutral]
    for lane in _lanes_of(x):
        prefixes.append(combine(prefixes[-1], lane))

    def scan(x: Value, count: Value, most: int, of: Value) -> tuple[Value, Value]:
        """Among `count` neighbouring lanes: what lies before the place `of`, and the total."""
        place, first = me & (count - 1), me & -count
        for distance in (1 << n for n in range(most.bit_length() - 1)):
            x = t.select(place >= distance, combine(t.shuffle(x, me - distance), x), x)
        return t.select(of > 0, t.shuffle(x, first + of - 1), neutral), t.shuffle(
            x, first + count - 1
        )

    near = t.min(width, WARP)
    before, total = map(t.variable, scan(prefixes.pop(), near, WARP, me & (near - 1)))
    with t.if_(width > WARP):
        warps = width >> 5
        theirs = _of_warp(t, total.value, me & (warps - 1), width)
        earlier, total.value = scan(theirs, warps, BLOCK // WARP, (me >> 5) & (warps - 1))
        before.value = combine(earlier, before.value)
    results = [combine(before.value, prefix) for prefix in prefixes]
    return results if isinstance(x, list) else results[0], total.value


@_function
def running_products(
    t: Thread, carried: Value, x: Vector, left: Value, width: Value, is_first: Value
) -> tuple[Vector, Value]:
    """`carried` times the group's lanes up to each one, and up to the last of those `left`.

    One member multiplies them in order. If `is_first`, it starts from the first lane as it is.
    """
    me, factors, type = t.register("tid.x"), _lanes_of(x), carried.type
    count = len(factors)
    slots = t.shared(type, BLOCK * count, f"factors_{type.kind}{type.bits}_{count}")
    first = (me & -width) * count
    end = first + t.min(left, width * count)
    t.write(slots, me * count, factors)
    t.barrier()
    with t.if_((me & (width - 1)).eq(0)):
        product = t.variable(t.select(is_first, factors[0], carried))
        n = t.variable(first + is_first.to(I64))
        with t.while_(lambda: n.value < end):
            product.value = _scalar_op("multiply", t, product.value, t.read(slots, n.value)[0])
            t.write(slots, n.value, [product.value])
            n.value += 1
    t.barrier()
    products, (last,) = t.read(slots, me * count, count), t.read(slots, end - 1)
    t.barrier()
    return products if isinstance(x, list) else products[0], last


def _of_warp(t: Thread, x: Value, warp: Value, width: Value) -> Value:
    """The `x` that all lanes of another warp of this group have."""
    me, slots = (
        t.register("tid.x"),
        t.shared(U8 if x.type.kind == "bool" else x.type, BLOCK // WARP),
    )
    with t.if_((me & (WARP - 1)).eq(0)):
        t.write(slots, me >> 5, [x.to(slots.element)])
    t.barrier()
    theirs = t.read(slots, ((me & -width) >> 5) + warp)[0]
    t.barrier()
    return theirs.to(x.type)


for _fn in {reduction.combine for reduction in REDUCTIONS.values()}:
    _define(f"group_{_fn}", partial(_group_reduce, _fn), by_lane=False)
for _fn, _identity in (("add", -0.0), ("multiply", 1)):
    _define(f"scan_{_fn}", partial(group_scan, _fn, _identity), by_lane=False)
