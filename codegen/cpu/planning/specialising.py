"""Gives each kernel a version for each likely layout of its arguments, with simplified loops.

| the arguments | the version |
|---|---|
| Fill their memory, in any order | One loop, if the kernel does not mind the order. |
| Have dense rows | The usual one, and another if they are contiguous and that saves a loop. |
| Have very short rows | Lanes along another axis. |
| Have dense columns | Loops in their order, or transposed tiles. |
| Have any other strides | Loads lane by lane. |

Where the last would be slower than a copy, the host makes one before the first step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from ....ir.expr import Size, Symbol, product, symbols_of, total
from ....ir.sizes import all_of, any_of, eq, floordiv, le, lt, maximum, mod, stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import longest, node_cost
from ...kernel_ir.kernel import Count, Fill, Kernel, Parallel, Recurrence, Scan, Scatter
from ...kernel_ir.nodes import Buffer, limit
from ...kernel_ir.plan import Branch, Launch, Plan, Step, Work, branch, flattened
from ...kernel_ir.specialise import by_layout
from ..levels import CACHES
from . import cost, layouts, matmul, transposing
from .layouts import Version
from .short_rows import short_rows
from .unrolling import simplified

#: Beside a kernel of this many additions for each element, a copy costs little.
_HEAVY = 40
#: An argument that more kernels use is copied, as versions of them all take long to compile.
_MOST_KERNELS = 12
#: A copy of fewer elements costs more to set up than it saves.
_FEWEST_COPIED = 1024


def specialise_layouts(plan: Plan) -> Plan:
    work = [x for x in flattened(plan.steps) if isinstance(x, Work)]
    dense = _always_copied(plan, work)
    copies: dict[Buffer, Size] = dict.fromkeys(dense, 1)
    any_layout = any(x.shape and x.strides[-1] != 1 for x in plan.arguments)

    guards = dict(_guards(plan.steps, _argument_sizes(plan)))

    def versions(kernel: Kernel) -> list[Step]:
        runs = guards[id(kernel)]
        kernel = layouts.row_major(kernel, dense).kernel
        if not (arguments := layouts.strided_arguments(kernel)) or matmul.find_product(kernel):
            return _with_short_rows(specialised(kernel)) if any_layout else specialised(kernel)
        rows, flat, columns = layouts.row_major(kernel), layouts.flat(kernel), _columns(kernel)
        is_unmatched = eq(any_of(*(x.condition for x in (flat, columns) if x)), 0)
        for x in arguments:
            pays = all_of(runs, is_unmatched, _copy_pays(x, kernel, plan))
            copies[x] = any_of(copies.get(x, 0), pays)
        steps = _if(columns, [Launch(_simplified(kernel))])
        if not flat:
            return branch(rows.condition, _with_short_rows(specialised(rows.kernel)), steps)
        if len(arguments[0].shape) > 1:
            steps = _if(rows, steps)
        return _if(flat, steps)

    return replace(plan.with_kernels(versions), copies=copies)


def specialised(kernel: Kernel) -> list[Step]:
    """For arguments with dense rows."""
    match kind := kernel.kind:
        case Scatter():
            return [Launch(kernel)]
        case Recurrence():
            return by_layout(kernel, transforms.collapse)
        case Parallel() | Count() | Fill() | Scan():
            return by_layout(kernel, simplified, _has_cheaper_loads)
    assert_never(kind)


def _with_short_rows(steps: list[Step]) -> list[Step]:
    def each(step: Step) -> list[Step]:
        if not isinstance(step, Launch):
            return [step.with_blocks(_with_short_rows)]
        return [step] if matmul.find_product(step.kernel) else _if(short_rows(step.kernel), [step])

    return [new for step in steps for new in each(step)]


def _simplified(kernel: Kernel) -> Kernel:
    return kernel if isinstance(kernel.kind, Scatter) else simplified(kernel)


def _has_cheaper_loads(dense: Kernel, general: Kernel) -> bool:
    """A product's routines take any strides."""
    is_cheaper = cost.best_axis(dense)[0] < 0.8 * cost.best_axis(general)[0]
    return is_cheaper and not matmul.find_product(general)


def _if(version: Version | None, otherwise: list[Step]) -> list[Step]:
    if not version:
        return otherwise
    return branch(version.condition, [Launch(_simplified(version.kernel))], otherwise)


def _columns(kernel: Kernel) -> Version | None:
    """The version for dense columns, if it earns its code."""
    if not (found := layouts.column_major(kernel)):
        return None
    ours, general = simplified(found.kernel), simplified(kernel)
    is_cheaper = cost.best_axis(ours)[0] < 0.5 * cost.best_axis(general)[0]
    return found if is_cheaper or transposing.find_transposes(ours) else None


# Copies


def _always_copied(plan: Plan, work: list[Work]) -> list[Buffer]:
    """The arguments that no kernel need be able to read unless their rows are dense."""
    users: defaultdict[Buffer, list[Work]] = defaultdict(list)
    for step in work:
        for x in step.buffers():
            users[x].append(step)
    return [
        x
        for x in plan.arguments
        if x.shape
        and (
            x.strides[-1] == 1
            or len(users[x]) > _MOST_KERNELS
            or any(_needs_rows(step, x) for step in users[x])
        )
    ]


def _needs_rows(step: Work, x: Buffer) -> bool:
    """A kernel does if it goes through all of `x` with much to do, or over and over."""
    if not isinstance(step, Launch) or isinstance(step.kernel.kind, Recurrence):
        return True
    if found := matmul.find_product(step.kernel):
        return x not in found.strided_operands()
    is_heavy = sum(map(node_cost, k.walk(step.kernel.roots))) > _HEAVY
    size = product(x.shape)
    sweeps = [floordiv(count, size) for count in _visits(x, step.kernel) if mod(count, size) == 0]
    return any(n != 0 and (is_heavy or n != 1) for n in sweeps)


def _visits(x: Buffer, kernel: Kernel) -> Iterator[Size]:
    """How often each load or store of `x` runs, in the loops that it cannot be hoisted from."""
    reductions = k.reductions(k.walk(kernel.roots))
    loads = [load.variables for load in kernel.loads() if load.buffer is x]
    for loops in [*loads, *({*kernel.axes} for store in kernel.stores if store.buffer is x)]:
        for each in reversed(reductions):
            loops = loops | each.variables if loops & {*each.axes} else loops
        depth = max((n + 1 for n, axis in enumerate(kernel.axes) if axis in loops), default=0)
        own = {*kernel.axes[:depth], *(a for r in reductions for a in r.axes if a in loops)}
        yield product(longest(limit(axis)) for axis in own)


def _argument_sizes(plan: Plan) -> frozenset[Symbol]:
    return symbols_of(*(size for each in plan.arguments for size in each.shape))


def _guards(
    steps: list[Step], known: frozenset[Symbol], runs: Size = 1
) -> Iterator[tuple[int, Size]]:
    """For each kernel's id, what the `known` sizes tell of whether it runs."""
    for step in steps:
        if isinstance(step, Launch):
            yield id(step.kernel), runs
        elif isinstance(step, Branch) and symbols_of(step.condition) <= known:
            yield from _guards(step.then, known, all_of(runs, step.condition))
            yield from _guards(step.otherwise, known, all_of(runs, eq(step.condition, 0)))
        else:
            for block in step.blocks():
                yield from _guards(block, known, runs)


def _copy_pays(x: Buffer, kernel: Kernel, plan: Plan) -> Size:
    """If each element is used several times, or if most are used and each is costly to reach."""
    known = _argument_sizes(plan)
    used = total(n for n in _visits(x, kernel) if symbols_of(n) <= known)
    size, (*outer, last) = product(x.shape), x.strides
    is_far = le(CACHES.line_bytes // x.dtype.itemsize, maximum(last, -last))
    is_transposed = all_of(is_far, any_of(*(eq(stride, 1) for stride in outer)))
    indices = (at for buffer, at in kernel.places() if buffer is x)
    divides = any(stride_of(at, v) is None for at in indices for v in k.loop_variables(at))
    is_costly = all_of(1 if divides else is_transposed, le(_FEWEST_COPIED, size))
    return any_of(lt(2 * size, used), all_of(is_costly, le(size, 4 * used)))
