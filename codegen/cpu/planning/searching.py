"""Keeps the early exit of a search, such as `any`, whose chunks threads share."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from ....ir.dtypes import BOOL
from ....ir.expr import Size, Symbol, index, symbol
from ....ir.scalar import REDUCTIONS
from ....ir.sizes import minimum, substitute
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Node, Reduce
from ...kernel_ir.plan import Launch, Read, Step, branch, with_scratch
from ..tasks import MAX_TASKS


def split_search(kernel: Kernel, axis: Symbol, chunk: Size) -> list[Step]:
    """The caller's thread tries the first chunk alone. Only if that fails do the others start."""
    start = index(f"{axis}.start", chunk)
    narrow = k.substitution({axis: start})
    probes = {
        x: k.reduce(x.fn, [start if a is axis else a for a in x.axes], narrow(x.body))
        for x in transforms.splittable(kernel)
    }
    hits = (k.reduce("max", x.axes, _is_hit(x)) for x in k.reductions(probes.values()))
    settled = reduce(partial(k.apply, "bitwise_and"), hits)
    unsettled = k.apply("bitwise_invert", settled)
    flag, goes_on = k.dense_buffer("unsettled", "temporary", BOOL, ()), symbol("unsettled", 0, 1)
    probe = Kernel((), (Store(flag, 0, k.reduce("max", kernel.axes, unsettled)),))

    partials, parts, total = transforms.split(kernel, axis, chunk)
    rest = with_scratch(partials, map(Launch, [*_skipping(parts), total]))
    return [
        *with_scratch([flag], [Launch(transforms.simplify(probe, 1)), Read(goes_on, flag)]),
        *branch(goes_on, rest, [Launch(transforms.replaced(kernel, probes))]),
    ]


def _is_hit(search: Reduce) -> Node:
    return search.body if search.sought else k.apply("bitwise_invert", search.body)


def _skipping(parts: Kernel) -> tuple[Kernel, Kernel]:
    """A chunk has a hit at once if an earlier one has stored one, and then its own does not count.

    So no result depends on which chunks have ended. The first kernel marks them all as misses.
    """
    part = parts.axes[0]
    # There are no more chunks than tasks. The bound tells the cost model that this loop is short.
    earlier, misses, bodies = index(f"{part}.earlier", minimum(part, MAX_TASKS)), list[Store](), {}
    for buffer, offset, search in parts.stores:
        if isinstance(search, Reduce) and buffer.dtype == BOOL:
            misses.append(Store(buffer, offset, k.const(BOOL, not search.sought)))
            before = k.load(buffer, substitute(offset, {part: earlier}), {})
            either = (k.reduce(search.fn, [earlier], before), search.body)
            bodies[search.body, search.sought] = k.apply(REDUCTIONS[search.fn].combine, *either)
    searches = k.reductions(k.outside_reductions(parts.roots))
    skipping = {x: k.rebuilt(x, [bodies[x.body, x.sought]]) for x in searches}
    return replace(parts, stores=tuple(misses)), transforms.replaced(parts, skipping)
