"""Decides which multiplications are contracted: fused into an addition, with no rounding between.

It is decided here, once, so a value has the same bits in every kernel and loop that computes it.
Back ends contract nothing else, but for the terms of a sum and the insides of math functions.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from ...ir.blobs import slabs
from ...ir.definition import Trait
from ...ir.dtypes import F32, F64
from ...ir.graph import Func, Operation, Region, Value, nested

#: Scalar ops and reductions that give one of their operands' elements, but for its sign.
_CHOOSING = {
    *("where", "maximum", "minimum", "max", "min"),
    *("negative", "abs", "copysign", "real", "imag", "conj"),
}


def contract_products(func: Func) -> Func:
    """Marks each product that nothing can see but one addition, which has no other product.

    If `y = a * b` were rounded in one place and not in another, `y - y.max()` could be positive.
    And `a * b - c * d` would not be 0 where the two are equal.
    """
    operations = list(nested(func.operations))
    blocks: list[Func | Region] = [func, *(x for op in operations for x in op.regions.values())]
    users = Counter(x for op in operations for x in op.operands)
    users.update(x for block in blocks for x in block.results)
    products = [op for op in operations if _applies(op, "multiply")]
    formulas, rounded = _formulas(operations), _holders(products, operations)
    copies, from_sizes = Counter(formulas[op.result] for op in products), _from_sizes(operations)
    unseen = {
        op
        for op in products
        if users[op.result] == copies[formulas[op.result]] == 1 and op.result not in from_sizes
    }
    carried = _carried_scalars(operations)
    for block in blocks:
        candidates = {op.result: op for op in block.operations if op in unseen}
        for op in block.operations:
            if _applies(op, "add", "subtract") and op.result.type.dtype in (F32, F64):
                for x, other in (op.operands, op.operands[::-1]):
                    is_broadcast = x.type.rank < op.result.type.rank
                    would_wait = other in carried and x not in carried
                    if x in candidates and not (
                        is_broadcast or would_wait or other in rounded or _is_zero(other)
                    ):
                        candidates[x].attributes = {"fn": "multiply", "contracted": True}
    return func


def is_contracted(x: Value) -> bool:
    """Whether `x` is a product that its one user must take unrounded, so it is never stored."""
    return x.producer is not None and "contracted" in x.producer.attributes


def _applies(op: Operation, *functions: str) -> bool:
    return op.name == "map" and op["fn"] in functions and op.result.type.dtype.kind in "fc"


def _formulas(operations: list[Operation]) -> dict[Value, Hashable]:
    """Numbers values by how their elements are computed, wherever those are taken from.

    So `(x + 1)[1:] * c` and `c * (x[1:] + 1)`, which have elements in common, get one number.
    """
    numbers: dict[Hashable, int] = {}
    formulas: dict[Value, Hashable] = {}
    for op in operations:
        operands = [formulas.get(x, x) for x in op.operands]
        if op.has(Trait.ELEMENTWISE):
            key = op.name, op.attributes.get("fn"), op.result.type.dtype, frozenset(operands)
            formulas[op.result] = numbers.setdefault(key, len(numbers))
        elif op.has(Trait.PICKS) and op.result.type.shape:
            formulas[op.result] = operands[0]
    return formulas


def _carried_scalars(operations: list[Operation]) -> set[Value]:
    """Those that a Python `for` computes from its states.

    Each step waits for such a chain, and on it an addition is quicker than a fused one.
    """
    found = {x for op in operations if op.has(Trait.REORDERS) for x in op["body"].arguments}
    for op in operations:
        if not found.isdisjoint(op.inputs()):
            found.update(op.results)
    return {x for x in found if not x.type.shape}


def _from_sizes(operations: list[Operation]) -> set[Value]:
    """The values that depend on no data. Python may have computed and rounded an element of one.

    With a fixed `n`, the first product of `(n - 1) * 0.1 - arange(n) * 0.1` is just a constant.
    """
    found: set[Value] = set()
    for op in operations:
        if not op.regions and found.issuperset(op.operands):
            found.update(op.results)
    return found


def _holders(products: list[Operation], operations: list[Operation]) -> set[Value]:
    """The values in which an element may be one of `products`."""
    onward = defaultdict(list)
    for op in operations:
        for source, target in _moves(op):
            onward[source].append(target)
    pending = [op.result for op in products]
    found = set(pending)
    while pending:
        reached = set(onward[pending.pop()]) - found
        found |= reached
        pending += reached
    return found


def _moves(op: Operation) -> Iterator[tuple[Value, Value]]:
    """Each pair of values such that `op` passes elements of the first on to the second."""
    if op.has(Trait.LOOP):
        body, stops = op["body"], op.has(Trait.MASKED)
        for sources in (op.operands, body.results):
            yield from zip(sources, body.arguments, strict=False)
            yield from zip(sources[stops:], op.results, strict=False)
    elif _applies(op, "add", "subtract"):  # Python's `sum` starts from 0.
        pairs = (op.operands, op.operands[::-1])
        yield from ((x, op.result) for x, other in pairs if _is_zero(other))
    elif op.has(Trait.COPIES) or op.attributes.get("fn") in _CHOOSING:
        yield from ((x, op.result) for x in op.operands)


def _is_zero(x: Value) -> bool:
    while (op := x.producer) and op.has(Trait.COPIES) and len(op.operands) == 1:
        x = op.operands[0]
    if op is None or not op.has(Trait.CONSTANT):
        return False
    return not any(op["value"][at].any() for at in slabs(op["value"].shape, op["value"].itemsize))
