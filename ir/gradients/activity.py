"""Which values are active: they depend on the inputs, and the outputs depend on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from .. import dtypes
from ..definition import Trait
from ..graph import Operation, Value, nested


def active_values(
    operations: Iterable[Operation], inputs: Iterable[Value], outputs: Iterable[Value]
) -> set[Value]:
    flows = [flow for op in nested(operations) for flow in _flows(op)]
    return _reached(inputs, flows) & _reached(outputs, [(y, x) for x, y in flows])


def _flows(op: Operation) -> Iterator[tuple[Value, Value]]:
    """Each pair of values such that `op` passes a small change of the first on to the second."""
    if op.has(Trait.LOOP):
        body, stops = op["body"], op.has(Trait.MASKED)
        for sources in op.operands, body.results:
            yield from zip(sources, body.arguments, strict=False)
            yield from zip(sources[stops:], op.results, strict=False)
    elif op.has(Trait.BRANCHES):
        for region in op.regions.values():
            yield from zip(region.results, op.results, strict=True)
    else:
        operands = op.operands[op.has(Trait.DETACHES) :]
        yield from ((x, y) for x in operands for y in op.results if _carries(op, x, y))


def _carries(op: Operation, x: Value, y: Value) -> bool:
    """A float's bits stay active as integers, so that to make a float of them is an error."""
    source, target = (dtypes.kind(z.type.dtype) for z in (x, y))
    return target in "fc" or (target != "b" and (source in "iu" or op.name == "bitcast"))


def _reached(roots: Iterable[Value], edges: Iterable[tuple[Value, Value]]) -> set[Value]:
    onward = defaultdict(list)
    for source, target in edges:
        onward[source].append(target)
    found = set(pending := list(roots))
    while pending:
        pending += (new := set(onward[pending.pop()]) - found)
        found |= new
    return found
