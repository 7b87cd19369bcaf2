"""Keeps products out of memory, where what follows them takes a row at a time.

So are attention's scores, whose rows are reduced, and the hidden layers of a narrow perceptron. The
kernels from the first product to the last that reads one become the stages of one block of rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....ir.expr import Size, Symbol, index, product, total
from ....ir.shapes import Shape, dense_strides
from ....ir.sizes import all_of, ceildiv, le, lt, stride_of, within
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import matmul_axes
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Load, Node, limit, offset
from ...kernel_ir.plan import Allocate, Check, Launch, Plan, Release, Step, branch, with_scratch
from ..levels import Tiles
from . import cost, matmul
from .blocks import Blocks, Window
from .layouts import row_major
from .unrolling import simplified

#: With fewer blocks than this, threads do better to share each kernel. Nor does one row repay
#: the packing.
_FEW_BLOCKS = 8
#: Each block of a perceptron reads all its weights, so that pays if L2 holds those but no layer.
_CACHED_BYTES = 1 << 19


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

    @property
    def rows(self) -> Shape:
        return tuple(map(limit, self.links[0].outer))


def block_row_chains(plan: Plan, tiles: Tiles) -> Plan:
    return replace(plan, steps=_chained(plan.steps, tiles.chain_rows))


def _chained(steps: list[Step], height: int) -> list[Step]:
    new: list[Step] = []
    position, layers = 0, _hidden_layers(steps)
    while position < len(steps):
        if not (found := _paying_chain(steps[position:], layers, height)):
            new.append(steps[position].with_blocks(lambda block: _chained(block, height)))
            position += 1
            continue
        chain, pays = found
        copies, blocks = _blocked(chain, height)
        together = with_scratch(
            [x.stores[0].buffer for x in copies], [*map(Launch, copies), blocks]
        )
        new += [*chain.before, *branch(pays, together, chain.inside), *chain.after]
        position += chain.length
    return new


def _hidden_layers(steps: Sequence[Step]) -> set[Buffer]:
    """The buffers that only products use."""
    launches = [x for x in steps if isinstance(x, Launch) and _product(x.kernel)]
    others = (x for x in steps if x not in launches and not isinstance(x, Allocate | Release))
    return {x for step in launches for x in step.buffers()} - {
        x for step in others for x in step.buffers()
    }


def _product(kernel: Kernel) -> matmul.Product | None:
    return matmul.find_product(row_major(kernel).kernel) if matmul_axes(kernel) else None


def _paying_chain(
    steps: Sequence[Step], layers: set[Buffer], height: int
) -> tuple[Chain, Size] | None:
    """The chain that starts with the allocation of a product, and the condition that it pays."""
    match steps[:2]:
        case [Allocate(first), Launch(kernel)] if first.kind == "temporary":
            found = _product(kernel)
        case _:
            return None
    if not found or kernel.axes[-2:] != found[1:] or [s.buffer for s in kernel.stores] != [first]:
        return None
    *batch, row = rows = tuple(map(limit, kernel.axes[:-1]))
    has_blocks = all_of(le(_FEW_BLOCKS, product(batch) * ceildiv(row, height)), lt(1, row))
    if (chain := _find_chain(steps, rows, lambda x: x.shape == first.shape)) and _reduces(chain):
        return chain, has_blocks
    if first in layers and (chain := _find_chain(steps, rows, layers.__contains__)):
        weights = total(map(_weight_bytes, chain.links))
        is_big = lt(2 * _CACHED_BYTES, product(first.shape) * first.dtype.itemsize)
        pays = all_of(has_blocks, is_big, le(height, row), le(weights, _CACHED_BYTES))
        return (chain, pays) if pays != 0 else None
    return None


def _find_chain(
    steps: Sequence[Step], rows: Shape, passes: Callable[[Buffer], bool]
) -> Chain | None:
    """From the first step, until each temporary that `passes` has been released."""
    chain, live, written = Chain([], [], 0, [], [], []), set[Buffer](), set[Buffer]()
    for length, step in enumerate(steps, 1):
        match step:
            case Allocate(buffer) if buffer.kind == "temporary" and passes(buffer):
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
            return chain._replace(length=length) if _is_by_rows(chain) else None
    return None


def _changes(writer: Kernel, reader: Kernel) -> bool:
    return any(store.buffer in reader.buffers() for store in writer.stores)


def _reduces(chain: Chain) -> bool:
    """A row is reduced, and nothing as big as the product comes out."""
    kernels = [link.kernel for link in chain.links]
    stored = {store.buffer for kernel in kernels for store in kernel.stores}
    if any(x.shape == chain.passing[0].shape and x not in chain.passing for x in stored):
        return False
    return any(not r.dot for kernel in kernels for r in k.reductions(k.walk(kernel.roots)))


def _weight_bytes(link: Link) -> Size:
    found = matmul.find_product(link.kernel)
    rights = [found.factors(dot).right for dot in found.dots] if found else []
    return total(product(map(limit, x.variables)) * x.dtype.itemsize for x in rights)


def _is_by_rows(chain: Chain) -> bool:
    """Whether each link needs only the block's own rows of what the others store."""
    kernels = [link.kernel for link in chain.links]
    stored = {store.buffer for kernel in kernels for store in kernel.stores}
    shared = {x for x in stored if sum(x in kernel.buffers() for kernel in kernels) > 1}
    for kernel, outer in chain.links:
        if _outer_axes(kernel, shared, chain.rows) != outer:
            return False
        if found := matmul.find_product(kernel):
            operands = k.walk(found.operands(dot)[1] for dot in found.dots)
            if any(isinstance(x, Load) and x.buffer in stored for x in operands):
                return False
            if {*found.batch} != {*outer[:-1]} or found.row is not outer[-1]:
                return False
            if any(_reads(copy, stored) for copy in matmul.with_plain_operands(found)[0]):
                return False
    return True


def _reads(kernel: Kernel, buffers: set[Buffer]) -> bool:
    return not buffers.isdisjoint(kernel.buffers())


def _accesses(kernel: Kernel) -> Iterator[tuple[Buffer, Size]]:
    yield from ((x.buffer, x.index) for x in k.walk(kernel.roots) if isinstance(x, Load))
    yield from ((store.buffer, store.offset) for store in kernel.stores)


def _long_sizes(buffer: Buffer) -> Shape:
    return tuple(size for size in buffer.shape if size != 1)


def _outer_axes(kernel: Kernel, shared: set[Buffer], rows: Shape) -> tuple[Symbol, ...] | None:
    """The axes such that, for one point of them, the kernel keeps to one row of `shared`."""
    if not kernel.is_parallel:
        return None
    bound = {axis for r in k.reductions(k.walk(kernel.roots)) for axis in r.axes}
    free, found = [axis for axis in kernel.axes if axis not in bound], set()
    for buffer, place in _accesses(kernel):
        if buffer not in shared:
            continue
        shape = _long_sizes(buffer)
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
    widths = {x: product(_long_sizes(x)[len(chain.rows) :]) for x in chain.passing}
    locals = {x: blocks.local(x.dtype, (height, width)) for x, width in widths.items()}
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
    matmul.limit_tasks(blocks, product(chain.rows))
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
