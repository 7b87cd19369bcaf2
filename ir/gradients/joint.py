"""The joint function, which gives a function's results and its gradients in one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import count
from operator import or_
from typing import NamedTuple

from .. import dtypes
from ..builder import Builder
from ..copying import Copier
from ..definition import Trait
from ..expr import Symbol, symbol, symbols_of
from ..graph import Func, Operation, Value, nested
from ..terms import Term
from ..types import TensorType
from .activity import active_values
from .reverse import pull_back


class Parameters:
    """Those of a new function, whose sizes can only be numbers and the sizes of `func`'s own."""

    def __init__(self, func: Func) -> None:
        self._func, self._sizes = func, sizes_of(func.arguments.values())
        self.types: dict[str, TensorType] = {}
        named = (op.symbol for op in nested(func.operations) if op.symbol is not None)
        self._taken = {*func.arguments, *(x.text for x in (*self._sizes, *named))}

    def add(self, stem: str, type: TensorType) -> str:
        """Each other size gets a stand-in."""
        is_plain = {n: isinstance(n, int) or n in self._sizes for n in type.shape}
        shape = tuple(n if is_plain[n] else symbol(self._unused("size")) for n in type.shape)
        self.types[name := self._unused(stem)] = type._replace(shape=shape)
        return name

    def builder(self) -> Builder:
        func = self._func
        builder = Builder(func.name, self.types, func.location, abbreviates=False)
        builder.locate = lambda: func.location
        return builder

    def _unused(self, stem: str) -> str:
        self._taken.add(name := next(x for n in count() if (x := f"{stem}{n}") not in self._taken))
        return name


def sizes_of(values: Iterable[Value]) -> frozenset[Symbol]:
    return symbols_of(*(n for x in values for n in x.type.shape))


class Joint(NamedTuple):
    #: It is not canonical, as that would drop each `detach`, which a further order needs.
    func: Func
    #: The names of its parameters that are cotangents.
    seeds: list[str]
    #: Its operations before the reverse sweep.
    primal: list[Operation]


def joint(func: Func, inputs: Sequence[str], outputs: Sequence[int]) -> Joint:
    """It takes the arguments, and a cotangent for each result at `outputs`. If those are several,
    it then takes whether each is used. It gives the results, and the gradients of the `inputs`.
    """
    parameters = Parameters(func)
    parameters.types |= {name: x.type for name, x in func.arguments.items()}
    types = (func.results[n].type._replace(scalar=False) for n in outputs)
    seeds = [parameters.add("cotangent", type) for type in types]
    flag = TensorType(dtypes.BOOL, scalar=True)
    flags = {n: parameters.add("used", flag) for n in outputs if len(outputs) > 1}
    copier = Copier(builder := parameters.builder())
    arguments = builder.func.arguments
    copier.new.update((x, arguments[name]) for name, x in func.arguments.items())
    gates = _gates(func, [func.arguments[name] for name in inputs], flags)
    for op in func.operations:
        plain = {x: copier[x] for x in gates.get(op, ())}
        for x, users in gates.get(op, {}).items():
            copier.new[x] = _gated(Term(builder, plain[x]), (arguments[name] for name in users))
        copier.copy([op])
        copier.new |= plain
    results, primal = [copier[x] for x in func.results], [*builder.operations]
    pairs = [(results[n], arguments[name]) for n, name in zip(outputs, seeds, strict=True)]
    gradients = pull_back(builder, primal, [arguments[name] for name in inputs], pairs)
    return Joint(builder.finish([*results, *gradients], returns_tuple=True), seeds, primal)


def _gates(
    func: Func, inputs: Sequence[Value], flags: Mapping[int, str]
) -> dict[Operation, dict[Value, list[str]]]:
    """An unused result has zeros for a cotangent, of which an infinite slope would make NaN.

    So where an op serves fewer results than its operand does, it passes a gradient on only if one
    of those is used. This gives their flags, for each such op and operand.
    """
    reach = {x: active_values(func.operations, inputs, [func.results[n]]) for n, x in flags.items()}
    gates: dict[Operation, dict[Value, list[str]]] = {}
    #: The values whose cotangents may hold such a NaN.
    exposed: set[Value] = set()
    for op in reversed(func.operations if flags else ()):
        if op.has(Trait.COPIES) and exposed.isdisjoint(op.results):
            continue
        users = [flag for flag, active in reach.items() if not active.isdisjoint(op.results)]
        for x in op.inputs() if users else ():
            served = [flag for flag, active in reach.items() if x in active]
            needs_gate = served and ([*reach] if x in inputs else served) != users
            if needs_gate and dtypes.kind(x.type.dtype) == "f" and not x.type.is_unsized:
                gates.setdefault(op, {})[x] = users
            else:
                exposed.add(x)
    return gates


def _gated(x: Term, flags: Iterable[Value]) -> Value:
    is_used = reduce(or_, (Term(x.builder, flag) for flag in flags))
    return x.op("detach", is_used.where(x, 0)).value
