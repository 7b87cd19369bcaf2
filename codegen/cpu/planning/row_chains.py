"""Keeps a product whose rows are then reduced out of memory, as attention's scores should be.

The kernels from that product to the last that reads it become the stages of one block of rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....ir.expr import Size, Symbol, index, product
from ....ir.shapes import Shape, dense_strides
from ....ir.sizes import ceildiv, le, stride_of, within
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Load, Node, limit, offset
from ...kernel_ir.plan import Allocate, Check, Launch, Plan, Release, Step, branch, with_scratch
from ..levels import Tiles
from . import cost, matmul
from .blocks import Blocks, Window
from .layouts import row_major
from .unrolling import simplified

#: With fewer blocks than this, threads do better to share each kernel.
_FEW_BLOCKS = 8


class Link(NamedTuple):
    kernel: Kernel
    #: Its axes that stand for the product's batch axes and rows.
    outer: tuple[Symbol, ...]


class Chain(NamedTuple):
    links: list[Link]
    #: The temporaries that need only hold a block's rows.
    passing: list[Buffer]
    #: The steps from the first link to the last release, and what they must be sorted into.
    length: int
    before: list[Step]
    inside: list[Step]
    after: list[Step]

    def pays(self, height: int) -> Size:
        *batch, rows = map(limit, self.links[0].outer)
        return le(_FEW_BLOCKS, product(batch) * ceildiv(rows, height))


def block_row_chains(plan: Plan, tiles: Tiles) -> Plan:
    return replace(plan, steps=_chained(plan.steps, tiles.chain_rows))


def _chained(steps: list[Step], height: int) -> list[Step]:
    new: list[Step] = []
    position = 0
    while position < len(steps):
        if chain := _find_chain(steps, position):
            copies, blocks = _blocked(chain, height)
            together = with_scratch(
                [x.stores[0].buffer for x in copies], [*map(Launch, copies), blocks]
            )
            new += [
                *chain.before,
                *branch(chain.pays(height), together, chain.inside),
                *chain.after,
            ]
        else:
            new.append(steps[position].with_blocks(lambda block: _chained(block, height)))
        position += chain.length if chain else 1
    return new


def _find_chain(steps: Sequence[Step], start: int) -> Chain | None:
    """The chain that starts with an allocation at `start`, and a launch after it."""
    match steps[start : start + 2]:
        case [Allocate(first), Launch(kernel)] if first.kind == "temporary":
            found = matmul.find_product(row_major(kernel).kernel)
        case _:
            return None
    if not found or kernel.axes[-2:] != found[1:] or [s.buffer for s in kernel.stores] != [first]:
        return None
    rows = tuple(map(limit, kernel.axes[:-1]))
    chain, live, written = Chain([], [], 0, [], [], []), set[Buffer](), set[Buffer]()
    for length, step in enumerate(steps[start:], 1):
        match step:
            case Allocate(buffer) if buffer.kind == "temporary" and buffer.shape == first.shape:
                chain.passing.append(buffer)
                live.add(buffer)
                chain.inside.append(step)
            case Release(buffer) if buffer in live:
                live.remove(buffer)
                chain.inside.append(step)
            case Release():
                chain.after.append(step)
            case Allocate() | Check():
                chain.before.append(step)
            case Launch(kernel) if not (live | written).isdisjoint(kernel.buffers()):
                if not (outer := _outer_axes(kernel, live | written, rows)):
                    return None
                chain.links.append(Link(row_major(kernel).kernel, outer))
                chain.inside.append(step)
                written.update(store.buffer for store in kernel.stores)
            case Launch(kernel) if not any(_changes(kernel, x.kernel) for x in chain.links):
                chain.before.append(step)
            case _:
                return None
        if not live:
            return chain._replace(length=length) if _is_worthwhile(chain, rows) else None
    return None


def _changes(writer: Kernel, reader: Kernel) -> bool:
    return any(store.buffer in reader.buffers() for store in writer.stores)


def _is_worthwhile(chain: Chain, rows: Shape) -> bool:
    """A row is reduced, and nothing as big as the product comes out."""
    kernels = [link.kernel for link in chain.links]
    stored = {store.buffer for kernel in kernels for store in kernel.stores}
    if any(x.shape == chain.passing[0].shape and x not in chain.passing for x in stored):
        return False
    for kernel, outer in chain.links:
        shared = {x for x in stored if sum(x in other.buffers() for other in kernels) > 1}
        if _outer_axes(kernel, shared, rows) != outer:
            return False
        if found := matmul.find_product(kernel):
            operands = k.walk(found.factors(dot)[1] for dot in found.dots)
            if any(isinstance(x, Load) and x.buffer in stored for x in operands):
                return False
            if {*found.batch} != {*outer[:-1]} or found.row is not outer[-1]:
                return False
            if any(_reads(copy, stored) for copy in matmul.with_plain_operands(found)[0]):
                return False
    return any(not r.dot for kernel in kernels for r in k.reductions(k.walk(kernel.roots)))


def _reads(kernel: Kernel, buffers: set[Buffer]) -> bool:
    return not buffers.isdisjoint(kernel.buffers())


def _accesses(kernel: Kernel) -> Iterator[tuple[Buffer, Size]]:
    yield from ((x.buffer, x.index) for x in k.walk(kernel.roots) if isinstance(x, Load))
    yield from ((store.buffer, store.offset) for store in kernel.stores)


def _outer_axes(kernel: Kernel, shared: set[Buffer], rows: Shape) -> tuple[Symbol, ...] | None:
    """The axes such that, for one point of them, the kernel keeps to one row of `shared`."""
    if not kernel.is_parallel:
        return None
    bound = {axis for r in k.reductions(k.walk(kernel.roots)) for axis in r.axes}
    free, found = [axis for axis in kernel.axes if axis not in bound], set()
    for buffer, place in _accesses(kernel):
        if buffer not in shared:
            continue
        shape = tuple(size for size in buffer.shape if size != 1)
        strides = dense_strides(shape)[: len(rows)]
        outer = tuple(
            axis
            for size, stride in zip(rows, strides, strict=False)
            for axis in free
            if limit(axis) == size and stride_of(place, axis) == stride
        )
        if shape[: len(rows)] != rows or len(outer) != len(rows):
            return None
        if not within(place - offset(outer, strides), strides[-1]):
            return None
        found.add(outer)
    return found.pop() if len(found) == 1 else None


def _blocked(chain: Chain, height: int) -> tuple[list[Kernel], Blocks]:
    """The kernels that must first copy operands, and the blocks."""
    blocks, copies = Blocks([link.kernel for link in chain.links], Counter()), list[Kernel]()
    *batch, row = chain.links[0].outer
    points = [blocks.parameter(blocks.axis(limit(axis))) for axis in batch]
    rows = blocks.window(row, blocks.axis(ceildiv(limit(row), height)) * height, height)
    width = limit(chain.links[0].kernel.axes[-1])
    locals = {x: blocks.local(x.dtype, (height, width)) for x in chain.passing}
    for kernel, outer in chain.links:
        at = dict(zip(outer, points, strict=False))
        found = matmul.find_product(kernel)
        blocks.work += matmul.work(found) if found else cost.work(kernel)
        kernel = _localised(kernel, locals, outer, rows.start)
        if found:
            more, found = matmul.with_plain_operands(found._replace(kernel=kernel))
            copies += more
            columns = Window(0, index(f"{found.column}.block", limit(found.column)))
            kernel = matmul.add_products(blocks, found, at, rows, columns, (height, columns.size))
        else:
            axes = (rows.within, *(axis for axis in kernel.axes if axis not in outer))
            kernel = replace(kernel.substituted({**at, outer[-1]: rows.position}), axes=axes)
        blocks.stages.append(Launch(simplified(kernel)))
    matmul.limit_tasks(blocks, product(map(limit, chain.links[0].outer)))
    return copies, blocks


def _localised(
    kernel: Kernel, locals: dict[Buffer, Buffer], outer: tuple[Symbol, ...], start: Size
) -> Kernel:
    """Use `locals`, whose first row is row `start` of the current matrix."""

    def moved(buffer: Buffer, place: Size) -> tuple[Buffer, Size]:
        if buffer not in locals:
            return buffer, place
        width = locals[buffer].shape[-1]
        strides = dense_strides((*map(limit, outer), width))
        return locals[buffer], place - offset(outer[:-1], strides[:-2]) - start * width

    def move(node: Node) -> Node:
        if not isinstance(node, Load):
            return node
        lookups = dict(zip(node.lookups, node.operands, strict=True))
        return k.load(*moved(node.buffer, node.index), lookups)

    change = k.rewriting(move)
    stores = (Store(*moved(s.buffer, s.offset), change(s.value)) for s in kernel.stores)
    return replace(kernel, stores=tuple(stores))
