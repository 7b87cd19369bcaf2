"""Splits a function and its gradient into a forward pass and a backward one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import count

from .. import dtypes
from ..batching import batched
from ..builder import Builder
from ..canonicalise import canonicalise
from ..copying import Copier
from ..dataflow import Name, dependents, slice_for, uses
from ..definition import Trait
from ..expr import Symbol, symbol, symbols_of
from ..graph import Func, Gradient, Value, nested
from ..terms import Term
from ..types import TensorType
from .activity import active_values
from .keeping import bytes_of, values_to_keep
from .reverse import pull_back


def gradient_of(func: Func, batch: Collection[str] = ()) -> Gradient | None:
    """None if it takes no floats or gives none. Its passes have batch axes for those in `batch`."""
    arguments = list(func.arguments.values())
    inexact = [n for n, x in enumerate(arguments) if _is_inexact(x) and not x.type.scalar]
    cotangents = [n for n, x in enumerate(func.results) if _is_inexact(x)]
    if not inexact or not cotangents:
        return None
    active = active_values(func.operations, (arguments[n] for n in inexact), func.results)
    inputs = [n for n in inexact if arguments[n] in active] or inexact
    # The gradients that are summed over a batch come last.
    inputs.sort(key=lambda n: [*func.arguments][n] not in batch)
    forward, backward, kept = _Splitter(func, _joint(func, inputs, cotangents), batch).passes()
    if batch:
        is_batched = [*(name in batch for name in func.arguments), *[True] * len(forward.results)]
        shared = {
            name for name, n in zip(backward.arguments, kept, strict=False) if not is_batched[n]
        }
        sums = sum(not is_batched[n] for n in inputs)
        forward = batched(forward, batch, columns=False)
        backward = batched(backward, backward.arguments.keys() - shared, False, sums)
    return Gradient(forward, backward, tuple(kept), tuple(cotangents), tuple(inputs))


def _is_inexact(x: Value) -> bool:
    return dtypes.kind(x.type.dtype) in "fc"


class _Parameters:
    """Those of a new function, whose sizes can only be numbers and the sizes of `func`'s own."""

    def __init__(self, func: Func) -> None:
        self.sizes = symbols_of(*(n for x in func.arguments.values() for n in x.type.shape))
        self.types: dict[str, TensorType] = {}
        named = (op.symbol for op in nested(func.operations) if op.symbol is not None)
        self._taken = {*func.arguments, *(x.text for x in (*self.sizes, *named))}

    def add(self, stem: str, type: TensorType) -> None:
        """Each other size gets a stand-in."""
        is_plain = {n: isinstance(n, int) or n in self.sizes for n in type.shape}
        shape = tuple(n if is_plain[n] else symbol(self._unused("size")) for n in type.shape)
        self.types[self._unused(stem)] = TensorType(type.dtype, shape)

    def _unused(self, stem: str) -> str:
        self._taken.add(name := next(x for n in count() if (x := f"{stem}{n}") not in self._taken))
        return name


def _builder(func: Func, types: dict[str, TensorType]) -> Builder:
    builder = Builder(func.name, types, func.location, abbreviates=False)
    builder.locate = lambda: func.location
    return builder


def _joint(func: Func, inputs: Sequence[int], cotangents: Sequence[int]) -> Func:
    """It takes the arguments and the cotangents, and gives the results and the gradients."""
    parameters = _Parameters(func)
    parameters.types |= {name: x.type for name, x in func.arguments.items()}
    for n in cotangents:
        parameters.add("cotangent", func.results[n].type)
    copier = Copier(builder := _builder(func, parameters.types))
    arguments = list(builder.func.arguments.values())
    copier.new.update(zip(func.arguments.values(), arguments, strict=False))
    copier.copy(func.operations)
    results = [copier[x] for x in func.results]
    seeds = zip((results[n] for n in cotangents), arguments[len(func.arguments) :], strict=True)
    gradients = pull_back(builder, [*builder.operations], [arguments[n] for n in inputs], [*seeds])
    return canonicalise(builder.finish([*results, *gradients], returns_tuple=True))


class _Splitter:
    def __init__(self, func: Func, joint: Func, batch: Collection[str]) -> None:
        self._joint, self._batch, self._written = joint, batch, func.written
        self._arguments = {name: joint.arguments[name] for name in func.arguments}
        self._seeds = {name: x for name, x in joint.arguments.items() if name not in func.arguments}
        self._results = joint.results[: len(func.results)]
        self._gradients = joint.results[len(func.results) :]
        stand_ins = _sizes_of(self._seeds.values()) - _sizes_of(self._arguments.values())
        self._late = dependents(joint.operations, [*self._seeds.values(), *stand_ins])
        self._early = [op for op in joint.operations if op not in self._late]

    def passes(self) -> tuple[Func, Func, list[int]]:
        """And the place of each kept value among the forward pass's arguments and results."""
        kept = self._kept()
        needed = slice_for(self._joint.operations, self._gradients, {*kept})
        used = [*self._gradients, *kept, *self._seeds.values()]
        sizes = {*_sizes_of(used), *(x for op in needed for x in uses(op, Trait.EFFECT))}
        passed = {n for x in (*kept, *self._seeds.values()) for n in x.type.shape}
        missing = sorted(_sizes_of(self._arguments.values()) & sizes - passed, key=str)
        # An empty tensor passes on a size that no other has.
        kept += [Value(TensorType(dtypes.BOOL, (size, 0))) for size in missing]

        given = [None if name in self._written else x for name, x in self._arguments.items()]
        further = [x for x in kept if x not in given and x not in self._results]
        places = [[*given, *self._results, *further].index(x) for x in kept]
        return self._forward(further), self._backward(kept), places

    def _kept(self) -> list[Value]:
        """A value costs its bytes, and twice that if the forward pass must store it too."""
        arguments, operations = self._arguments, self._early
        tensors = [x for x in arguments.values() if not x.type.scalar]
        from_data = dependents(operations, tensors)
        by_row = dependents(operations, (arguments[name] for name in self._batch))
        is_stored = {*self._results, *(x for n, x in arguments.items() if n not in self._written)}

        def price(x: Value) -> int | None:
            if x.type.is_unsized or not from_data.isdisjoint(symbols_of(*x.type.shape)):
                return None
            if self._batch and x not in by_row:  # Each row would keep a copy.
                return None if x.producer else 0
            return 0 if x.type.scalar else bytes_of(x) * (1 if x in is_stored else 2)

        late = [op for op in slice_for(self._joint.operations, self._gradients) if op in self._late]
        used: list[Name] = [*self._gradients, *(x for op in late for x in uses(op, Trait.EFFECT))]
        wanted = [x for x in used if x not in self._late]
        kept = values_to_keep(operations, wanted, price, {*slice_for(operations, self._results)})
        assert kept is not None, "the arguments can always be kept"
        numbers = [x for x in arguments.values() if x.type.scalar]  # Sizes may come from these.
        return list(dict.fromkeys([*kept, *numbers]))

    def _forward(self, further: Sequence[Value]) -> Func:
        types = {name: x.type for name, x in self._arguments.items()}
        copier = Copier(builder := _builder(self._joint, types))
        copier.new.update(
            zip(self._arguments.values(), builder.func.arguments.values(), strict=True)
        )
        copier.copy(self._early)
        results = [
            copier.new.get(x) or Term.zeros(builder, *x.type[:2]).value
            for x in (*self._results, *further)
        ]
        return canonicalise(builder.finish(results, returns_tuple=True))

    def _backward(self, kept: Sequence[Value]) -> Func:
        parameters, names = _Parameters(self._joint), {x: n for n, x in self._arguments.items()}
        for x in kept:
            if x in names:
                parameters.types[names[x]] = x.type
            else:
                parameters.add("kept", x.type)
        parameters.types |= {name: x.type for name, x in self._seeds.items()}
        builder = _builder(self._joint, parameters.types)
        copier = Copier(builder, skipped=Trait.EFFECT | Trait.INSPECTS_ARGUMENT)
        given = dict(
            zip([*kept, *self._seeds.values()], builder.func.arguments.values(), strict=True)
        )
        copier.new |= {x: y for x, y in given.items() if not x.producer}
        wanted: list[Name] = [*self._gradients, *_sizes_of(kept)]
        needed = {*slice_for(self._joint.operations, wanted, given)}
        for op in self._joint.operations:
            copier.copy([op] if op in needed else [])
            for x in op.results:
                if x in given:  # By now its sizes have their names.
                    copier.bind(x, given[x])
        results = [copier[x] for x in self._gradients]
        return canonicalise(builder.finish(results, returns_tuple=True))


def _sizes_of(values: Iterable[Value]) -> frozenset[Symbol]:
    return symbols_of(*(n for x in values for n in x.type.shape))
