"""Rewrites of one kernel that keep its meaning. Back ends choose which to apply."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product as points
from typing import TypeVar

from ...ir.dtypes import BOOL, I64, DType
from ...ir.expr import Size, Symbol, index, product
from ...ir.scalar import REDUCTIONS
from ...ir.shapes import dense_strides
from ...ir.sizes import all_of, ceildiv, eq, floordiv, maximum, minimum, mod, stride_of, substitute
from . import nodes as k
from .kernel import Kernel, Parallel, Scan, Selection, Store
from .nodes import Buffer, Indexed, Loop, Node, Reduce, limit, offset

_T = TypeVar("_T")


def assume_dense(kernel: Kernel) -> tuple[Size, Kernel]:
    """The condition that the arguments are C-contiguous, and the kernel for that case."""
    used = set(kernel.symbols())
    strides = {
        stride: dense
        for buffer in kernel.buffers()
        for stride, dense in zip(buffer.strides, dense_strides(buffer.shape), strict=True)
        if buffer.kind == "argument" and isinstance(stride, Symbol) and stride in used
    }
    return all_of(*map(eq, strides, strides.values())), kernel.substituted(strides)


def simplify(kernel: Kernel, longest_unrolled: int) -> Kernel:
    return collapse(unroll_short_reductions(kernel, longest_unrolled))


def unroll_short_reductions(kernel: Kernel, longest: int) -> Kernel:
    """The loads of a reduction of a few elements can then be hoisted one by one."""

    def unroll(node: Node) -> Node:
        if not isinstance(node, Reduce):
            return node
        reduction, count = REDUCTIONS[node.fn], product(map(limit, node.axes))
        if reduction.gives_index:
            return node if node.axes else k.const(I64, 0)
        if not isinstance(count, int) or count > longest:
            return node
        if count > 1 and count * len(list(k.walk([node.body]))) > 16 * longest:
            return node
        ranges = [range(size) for size in map(limit, node.axes) if isinstance(size, int)]
        terms = [
            k.substitution(dict(zip(node.axes, point, strict=True)))(node.body)
            for point in (points(*ranges) if count else ())
        ]
        return unrolled(node.fn, node.dtype, terms)

    return kernel.rewritten(k.rewriting(unroll))


def unrolled(fn: str, dtype: DType, terms: Sequence[Node]) -> Node:
    """The reduction of a few terms."""
    reduction = REDUCTIONS[fn]
    if reduction.is_ordered(dtype):
        # As NumPy's, it starts from 1, which only a complex infinity can tell.
        one = [k.const(dtype, 1)] if dtype.kind == "c" or not terms else []
        return reduce(lambda x, y: k.apply("multiply", x, y), [*one, *terms])
    # Two products are both rounded, so that equal and opposite ones cancel.
    unrounded = set(filter(k.is_real_product, terms)) if fn == "sum" and len(terms) > 2 else ()

    def combine(x: Node, y: Node) -> Node:
        for term, other in ((y, x), (x, y)):
            if term in unrounded:
                a, b = term.operands
                return k.multiply_add(a, b, other)
        return k.apply(reduction.combine, x, y)

    if not terms or (fn == "sum" and dtype.kind in "fc"):
        # A sum starts from +0.0, so that of negative zeros alone is positive, as in NumPy.
        terms = [k.const(dtype, reduction.identity(dtype)), *terms]
    return _chained(terms, combine)


def _chained(items: Sequence[_T], combine: Callable[[_T, _T], _T]) -> _T:
    """Combine in order up to seven items, as NumPy does, and in halves above that."""
    if len(items) < 8:
        return items[0] if len(items) == 1 else combine(_chained(items[:-1], combine), items[-1])
    half = len(items) // 2
    return combine(_chained(items[:half], combine), _chained(items[half:], combine))


def collapse(kernel: Kernel) -> Kernel:
    """Merge each pair of neighbouring axes that every index walks as if they were one."""

    def collapse_reduction(node: Node) -> Node:
        if not isinstance(node, Reduce):
            return node
        axes, merged = _merged_axes(node.axes, [node.body], [])
        return k.reduce(node.fn, axes, k.substitution(merged)(node.body), node.dot)

    kernel = kernel.rewritten(k.rewriting(collapse_reduction))
    if isinstance(kernel.kind, Selection):
        return kernel
    offsets: list[Size] = [store.offset for store in kernel.stores]
    if isinstance(kernel.kind, Scan):
        offsets.append(kernel.kind.axis)  # As an index, it merges with no other.
    axes, merged = _merged_axes(kernel.axes, kernel.roots, offsets)
    return replace(kernel.substituted(merged), axes=axes)


def _merged_axes(
    axes: Sequence[Symbol], roots: list[Node], indices: list[Size]
) -> tuple[tuple[Symbol, ...], dict[Symbol, Size]]:
    runs = [[axis] for axis in axes[:1]]
    for axis in axes[1:]:
        if _walked_as_one(runs[-1][-1], axis, roots, indices):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    merged = [index("_".join(map(str, run)), product(map(limit, run))) for run in runs]
    values: dict[Symbol, Size] = {}
    for run, variable in zip(runs, merged, strict=True):
        values |= dict.fromkeys(run[:-1], 0) | {run[-1]: variable}
    return tuple(merged), values


def _walked_as_one(outer: Symbol, inner: Symbol, roots: list[Node], indices: list[Size]) -> bool:
    pair, indices = {outer, inner}, list(indices)
    for node in k.walk(roots, lambda node: not pair.isdisjoint(node.variables)):
        if pair.isdisjoint(node.variables):
            continue
        if isinstance(node, Indexed):
            indices.append(node.index)
        if isinstance(node, Reduce) and pair & k.loop_variables(*node.axes, *map(limit, node.axes)):
            return False
    strides = [(stride_of(i, outer), stride_of(i, inner)) for i in indices]
    return all(b is not None and a == b * limit(inner) for a, b in strides)


def flattened(kernel: Kernel, axes: Sequence[Symbol]) -> tuple[Kernel, Symbol]:
    """With one axis in the place of the last of `axes`, even if its indices must then divide."""
    flat, values = _unravelled(axes)
    kept = (flat if x is axes[-1] else x for x in kernel.axes if x not in axes[:-1])
    return replace(kernel.substituted(values), axes=tuple(kept)), flat


def flattened_sum(node: Reduce) -> Node:
    """The same for all the axes of a reduction."""
    flat, values = _unravelled(node.axes)
    return k.reduce(node.fn, [flat], k.substitution(values)(node.body), node.dot)


def _unravelled(axes: Sequence[Symbol]) -> tuple[Symbol, dict[Symbol, Size]]:
    flat = index("_".join(map(str, axes)), product(map(limit, axes)))
    values: dict[Symbol, Size] = {axes[0]: flat}
    for axis in reversed(axes[1:]):
        rest = values[axes[0]]
        values |= {axes[0]: floordiv(rest, limit(axis)), axis: mod(rest, limit(axis))}
    return flat, values


def at_zero(kernel: Kernel, axis: Symbol) -> Kernel:
    """For when `axis` has one element."""
    others = tuple(other for other in kernel.axes if other is not axis)
    return replace(kernel.substituted({axis: 0}), axes=others)


def jam(kernel: Kernel, axis: Symbol, copies: int) -> Kernel:
    """Unroll and jam: each point does `copies` neighbours along `axis`, in shared loads and loops.

    Past the end of the axis, copies repeat its last element.
    """
    tile = index(f"{axis}.tile", ceildiv(limit(axis), copies))
    variants = [
        kernel.substituted(
            {axis: minimum(tile * copies + n, limit(axis) - 1) if n else tile * copies}
        )
        for n in range(copies)
    ]
    stores = tuple(store for variant in variants for store in variant.stores)
    return Kernel(tuple(tile if a is axis else a for a in kernel.axes), stores)


def splittable(kernel: Kernel) -> list[Reduce]:
    """The kernel's outermost reductions, if `split` applies to them, and otherwise none."""
    outermost = k.reductions(k.outside_reductions(kernel.roots))
    alike = all(r.axes == outermost[0].axes and not r.is_ordered for r in outermost)
    # A reduction that has been hoisted, or would be, would be repeated for each chunk.
    hoisted = any(r.variables != set(kernel.axes) for r in outermost) or any(
        inner.variables.isdisjoint(r.axes)
        for r in outermost
        for inner in k.reductions(k.walk([r.body]))
    )
    return outermost if alike and not hoisted and kernel.is_parallel else []


def split(kernel: Kernel, axis: Symbol, chunk: Size) -> tuple[list[Buffer], Kernel, Kernel]:
    """Reduce each `chunk` of `axis` in parallel into buffers, then reduce those: both kernels."""
    part, within = chunks(axis, chunk)
    narrow = k.substitution({axis: part * chunk + within})
    shape = (limit(part), *map(limit, kernel.axes))
    stores: list[Store] = []

    def partial(fn: str, whole: Reduce) -> Callable[[Symbol, k.Bindings], Node]:
        axes = [within if a is axis else a for a in whole.axes]
        value = k.reduce(fn, axes, narrow(whole.body), whole.dot)
        if REDUCTIONS[fn].gives_index:
            value = k.apply("add", value, k.index_value(part * chunk, {}))
        buffer = k.dense_buffer(f"partial{len(stores)}", "temporary", value.dtype, shape)
        stores.append(Store(buffer, offset((part, *kernel.axes), buffer.strides), value))
        return lambda at, bound: k.load(buffer, offset((at, *kernel.axes), buffer.strides), bound)

    def combined(whole: Reduce) -> Node:
        results = partial(whole.fn, whole)
        if not REDUCTIONS[whole.fn].gives_index:
            return k.reduce(whole.fn, [part], results(part, {}))
        extremes = partial(whole.fn.removeprefix("arg"), whole)
        best = index(f"{axis}.best", limit(part))
        return results(best, {best: k.reduce(whole.fn, [part], extremes(part, {}))})

    second = replaced(kernel, {whole: combined(whole) for whole in splittable(kernel)})
    second = replace(second, kind=Parallel(joins_partials=True))
    return [s.buffer for s in stores], Kernel((part, *kernel.axes), tuple(stores)), second


def split_scan(
    kernel: Kernel, scan: Scan, chunk: Size
) -> tuple[list[Buffer], Kernel, Kernel, Kernel]:
    """Reduce each chunk, scan those totals, then scan each chunk from the total before it."""
    fn, axis, initial = scan.fn, scan.axis, scan.initial
    part, within = chunks(axis, chunk)
    (store,) = kernel.substituted({axis: part * chunk + within}).stores
    place = kernel.axes.index(axis)
    axes = (*kernel.axes[:place], part, *kernel.axes[place + 1 :])
    totals, sums = (
        k.dense_buffer(name, "temporary", store.buffer.dtype, tuple(map(limit, axes)))
        for name in ("totals", "sums")
    )
    here = offset(axes, totals.strides)
    before = k.load(sums, substitute(here, {part: maximum(part - 1, 0)}), {})
    start = k.apply("where", k.cast(k.index_value(part, {}), BOOL), before, initial)
    return (
        [totals, sums],
        Kernel(axes, (Store(totals, here, k.reduce(fn, [within], store.value)),)),
        Kernel(axes, (Store(sums, here, k.load(totals, here, {})),), Scan(fn, part, initial)),
        Kernel((*axes[: place + 1], within, *axes[place + 1 :]), (store,), Scan(fn, within, start)),
    )


def chunks(axis: Symbol, chunk: Size) -> tuple[Symbol, Symbol]:
    """Which chunk of `axis`, and which element within it."""
    part = index(f"{axis}.part", ceildiv(limit(axis), chunk))
    left = limit(axis) - (0 if limit(part) == 1 else part * chunk)
    return part, index(f"{axis}.within", minimum(chunk, left))


def replaced(kernel: Kernel, replacements: Mapping[Reduce, Node]) -> Kernel:
    """With other nodes for some of its outermost reductions."""
    done: dict[Node, Node] = dict(replacements.items())
    for node in k.outside_reductions(kernel.roots):
        if isinstance(node, Reduce | Loop):
            done.setdefault(node, node)
        else:
            done[node] = k.rebuilt(node, [done[x] for x in node.operands])
    return kernel.rewritten(done.__getitem__)


def loop_count(kernel: Kernel) -> int:
    nests: Iterable[Sequence[Symbol]] = (r.axes for r in k.reductions(k.walk(kernel.roots)))
    return len(kernel.axes) + sum(map(len, nests))
