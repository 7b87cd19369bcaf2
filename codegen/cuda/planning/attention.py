"""Finds each product whose left operand comes, through row after row, of another product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....ir.dtypes import F32
from ....ir.expr import Symbol
from ....ir.sizes import all_of, any_of, le, lt
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import is_short
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Load, Loop, Node, Reduce, limit
from ...kernel_ir.plan import Launch, Plan, Step, Work, branch, with_scratch
from ..attention import MOST_COLUMNS, attention, block_count
from ..geometry import LONGEST_UNROLLED, MULTIPROCESSORS
from ..launches import GridLaunch
from ..products import axes_of_dots, dots_of
from .rewriting import Block, over, replacing, stored_by, with_blocks, without, writes_to

#: With more keys and few queries, the scores are few, and storing them gives more blocks.
_FEW_KEYS = 1024
#: With more terms in a score, computing it again costs more than storing it.
_MOST_TERMS = 256
#: The kernels before the last, the first product included.
_MOST_LINKS = 5


@dataclass(frozen=True)
class Attention(GridLaunch):
    stages: Sequence[Launch] = ()

    def parts(self) -> Sequence[Work]:
        return self.stages


def fuse_attention(plan: Plan) -> Plan:
    return with_blocks(plan, _block)


def _block(steps: list[Step]) -> list[Step]:
    block = Block(steps)
    for step in steps:
        if type(step) is Launch and step.kernel.is_parallel and (axes := axes_of_dots(step.kernel)):
            last = next(n for n, x in enumerate(block.steps) if x is step)
            block = _fused(block, last, step.kernel, *axes) or block
    return block.steps


def _fused(block: Block, last: int, kernel: Kernel, row: Symbol, column: Symbol) -> Block | None:
    dot, *others = dots_of(kernel)
    weight = next(x for x in dot.body.operands if row in x.variables)
    if others or not _is_plain(dot) or not (links := _links(block, last, weight)):
        return None
    stages = [x for n in (*links, last) if isinstance(x := block.steps[n], Launch)]
    buffers, (key,) = [y.buffer for x in stages[:-1] for y in x.kernel.stores], dot.axes
    if not (whole := _as_one([x.kernel for x in stages])):
        return None
    whole = whole.rewritten(k.rewriting(lambda x: _over_keys(x, key)))
    if not (score := _only_score(whole, row, column, key)):
        return None
    pays = all_of(
        le(limit(column), MOST_COLUMNS),
        le(limit(score.axes[0]), _MOST_TERMS),
        any_of(le(MULTIPROCESSORS, block_count(whole, row, column)), lt(limit(key), _FEW_KEYS)),
    )
    inputs = (y for x in stages[:-1] for y in x.kernel.loads() if y.buffer not in buffers)
    if pays == 0 or not block.leaves_alone(inputs, links[0], last):
        return None
    fused = Attention(**vars(GridLaunch.of(whole, attention, row, column, score)), stages=stages)
    before = without((x for n, x in enumerate(block.steps[:last]) if n not in links), buffers)
    after = without(block.steps[last + 1 :], buffers)
    steps = [*before, *branch(pays, [fused], with_scratch(buffers, stages)), *after]
    return Block(Block(steps).with_late_releases())


def _links(block: Block, last: int, weight: Node) -> list[int]:
    """The kernels from a product to `weight`, if nothing else sees what they store."""
    first = _product_behind(block, last, [weight], _MOST_LINKS)
    links, pending = set[int](), [] if first is None else [first]
    while pending and len(links) <= _MOST_LINKS:
        links.add(n := pending.pop())
        step = block.steps[n]
        if not isinstance(step, Launch) or not step.kernel.is_parallel:
            return []
        for store in step.kernel.stores:
            users = block.kernels(store.buffer)
            writers = [m for m, x in users.items() if writes_to(x, store.buffer)]
            if writers != [n] or min(users) != n or max(users) > last:
                return []
            pending += users.keys() - links - {last, *pending}
    return [] if pending else sorted(links)


def _product_behind(block: Block, reader: int, roots: Sequence[Node], reach: int) -> int | None:
    """The place of a product that is at most `reach` kernels back."""
    for buffer in dict.fromkeys(x.buffer for x in k.walk(roots) if isinstance(x, Load) and reach):
        for n, kernel in block.kernels(buffer).items():
            if n < reader and writes_to(kernel, buffer):
                found = n if dots_of(kernel) else _product_behind(block, n, kernel.roots, reach - 1)
                if found is not None:
                    return found
    return None


def _as_one(kernels: Sequence[Kernel]) -> Kernel | None:
    """The last, computing on the spot all that it needs of the others."""
    *earlier, whole = kernels
    for producer in reversed(earlier):
        found = stored_by(producer, (x for x in whole.loads() if writes_to(producer, x.buffer)))
        if found is None:
            return None
        whole = replace(whole.rewritten(replacing(found)), ops=(*producer.ops, *whole.ops))
    return whole


def _is_plain(dot: Reduce) -> bool:
    if dot.dtype != F32 or len(dot.axes) != 1 or is_short(dot.axes[0], LONGEST_UNROLLED):
        return False
    return not k.reductions(k.walk([dot.body]))


def _over_keys(node: Node, key: Symbol) -> Node:
    if not isinstance(node, Reduce) or node.dot or key in node.variables:
        return node
    return over(node, [key]) if [*map(limit, node.axes)] == [limit(key)] else node


def _only_score(whole: Kernel, row: Symbol, column: Symbol, key: Symbol) -> Reduce | None:
    """The one product of queries and keys, if every other reduction goes along its rows."""
    nodes, (dot, *more) = [*k.walk(whole.roots)], dots_of(whole)
    scores = [x for x in k.reductions(nodes) if x.dot and x is not dot]
    if more or len(scores) != 1 or any(isinstance(x, Loop) for x in nodes):
        return None
    values = (x for x in dot.body.operands if row not in x.variables)
    sides = {x.variables & {row, column, key} for x in scores[0].body.operands}
    others = (x for x in k.reductions(nodes) if not x.dot)
    are_rows = all(
        x.axes == (key,) and column not in x.variables and not x.is_ordered for x in others
    )
    if (
        not are_rows
        or sides != {frozenset([row]), frozenset([key])}
        or k.reductions(k.walk(values))
    ):
        return None
    return scores[0] if _is_plain(scores[0]) else None
