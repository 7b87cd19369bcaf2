"""Cuts a joint function into a forward pass and a backward one, of the first order or a higher."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from .. import dtypes, shapes
from ..batching import batched
from ..canonicalise import Rewriter, canonicalise
from ..copying import Copier
from ..dataflow import Name, dependents, slice_for, uses
from ..dead_code import eliminate_dead_code
from ..definition import Trait
from ..expr import symbols_of
from ..graph import Func, Gradient, Value
from ..terms import Term
from ..types import TensorType
from .activity import active_values
from .joint import Parameters, joint, sizes_of
from .keeping import bytes_of, values_to_keep


def gradient_of(func: Func, batch: Collection[str] = ()) -> Gradient | None:
    """None if it takes no floats or gives none. Its passes have batch axes for those in `batch`."""
    inexact = {
        name: x for name, x in func.arguments.items() if _is_inexact(x) and not x.type.scalar
    }
    outputs = [n for n, x in enumerate(func.results) if _is_inexact(x)]
    if not inexact or not outputs:
        return None
    active = active_values(func.operations, inexact.values(), func.results)
    inputs = [name for name, x in inexact.items() if x in active] or [*inexact]
    split = partial(_Splitter, func, inputs, outputs, batch)
    first, arguments = split(), tuple(map([*func.arguments].index, inputs))
    passes = first.forward(), first.backward(1)
    return Gradient(*passes, first.places, tuple(outputs), arguments, lambda n: split().backward(n))


def _is_inexact(x: Value) -> bool:
    return dtypes.kind(x.type.dtype) in "fc"


class _Splitter:
    def __init__(
        self, func: Func, inputs: Sequence[str], outputs: Sequence[int], batch: Collection[str]
    ) -> None:
        self._inputs, self._batch, self._written = inputs, batch, func.written
        self._source = source = joint(func, inputs, outputs)
        rewriter = Rewriter(source.func)
        eliminate_dead_code(whole := rewriter.run())
        self._joint = whole
        self._arguments = {name: whole.arguments[name] for name in func.arguments}
        self._results = whole.results[: len(func.results)]
        self._gradients = whole.results[len(func.results) :]
        self._seeds = [x for name, x in whole.arguments.items() if name not in func.arguments]
        stand_ins = sizes_of(self._seeds) - sizes_of(self._arguments.values())
        self._late = dependents(whole.operations, [*self._seeds, *stand_ins])
        self._early = [op for op in whole.operations if op not in self._late]

        # A slope such as `cos(x)` is never kept, as its own slope could not be found from it.
        own = [*source.func.arguments.values(), *(x for op in source.primal for x in op.results)]
        discrete = (x for op in source.func.operations for x in op.results if not _is_inexact(x))
        #: The values that may be kept, and each one in the source.
        self._origins = {rewriter.new[x]: x for x in (*discrete, *own)}
        self._by_row = dependents(self._early, (self._arguments[name] for name in batch))
        self._kept = self._with_sizes(self._cheapest())
        given = [None if name in func.written else x for name, x in self._arguments.items()]
        self._further = [x for x in self._kept if x not in given and x not in self._results]
        #: That of each kept value, among the forward pass's arguments and results.
        self.places = tuple(map([*given, *self._results, *self._further].index, self._kept))

    def _cheapest(self) -> list[Value]:
        """A value costs its bytes, and twice that if the forward pass must store it too."""
        arguments, operations = self._arguments, self._early
        tensors = [x for x in arguments.values() if not x.type.scalar]
        from_data = dependents(operations, tensors)
        is_stored = {*self._results, *(x for n, x in arguments.items() if n not in self._written)}

        def price(x: Value) -> int | None:
            if x not in self._origins or x.type.is_unsized:
                return None
            if not from_data.isdisjoint(symbols_of(*x.type.shape)):
                return None
            if self._batch and x not in self._by_row:  # Each row would keep a copy.
                return None if x.producer else 0
            return 0 if x.type.scalar else bytes_of(x) * (1 if x in is_stored else 2)

        late = [op for op in slice_for(self._joint.operations, self._gradients) if op in self._late]
        used: list[Name] = [*self._gradients, *(x for op in late for x in uses(op, Trait.EFFECT))]
        wanted = [x for x in used if x not in self._late]
        kept = values_to_keep(operations, wanted, price, {*slice_for(operations, self._results)})
        assert kept is not None, "the arguments can always be kept"
        numbers = [x for x in arguments.values() if x.type.scalar]  # Sizes may come from these.
        return list(dict.fromkeys([*kept, *numbers]))

    def _with_sizes(self, kept: list[Value]) -> list[Value]:
        """An empty tensor passes on a size that no other has."""
        needed = slice_for(self._joint.operations, self._gradients, {*kept})
        used = [*self._gradients, *kept, *self._seeds]
        sizes = {*sizes_of(used), *(x for op in needed for x in uses(op, Trait.EFFECT))}
        passed = {n for x in (*kept, *self._seeds) for n in x.type.shape}
        missing = sorted(sizes_of(self._arguments.values()) & sizes - passed, key=str)
        return [*kept, *(Value(TensorType(dtypes.BOOL, (size, 0))) for size in missing)]

    def forward(self) -> Func:
        parameters = Parameters(self._joint)
        parameters.types |= {name: x.type for name, x in self._arguments.items()}
        copier = Copier(builder := parameters.builder())
        copier.new.update((x, builder.func.arguments[name]) for name, x in self._arguments.items())
        copier.copy(self._early)
        results = [
            copier.new.get(x) or Term.zeros(builder, *x.type[:2]).value
            for x in (*self._results, *self._further)
        ]
        func = canonicalise(builder.finish(results, returns_tuple=True))
        return batched(func, self._batch, columns=False) if self._batch else func

    def backward(self, order: int) -> Func:
        """Each order takes cotangents for the results of the one below, and gives gradients for
        that one's cotangents too. All start from what the forward pass has kept.
        """
        source, inputs, count = self._source, [*self._inputs], len(self._results)
        rows, whole, kept = {*self._batch, *source.seeds}, self._joint, self._kept
        # The kept values pass through each order as its first results, and so are found again.
        carried = {x: self._origins[x] for x in kept if x in self._origins}
        results = (*carried.values(), *source.func.results[count:])
        for _ in range(order - 1):
            lower, inputs = inputs, [*inputs, *source.seeds]
            outputs = range(len(carried), len(results))
            source = joint(replace(source.func, results=results), inputs, outputs)
            rows |= {seed for seed, name in zip(source.seeds, lower, strict=True) if name in rows}
            results = (*source.func.results[: len(carried)], *source.func.results[len(results) :])
        if order > 1:
            whole = canonicalise(replace(source.func, results=results))
            found = dict(zip(carried, whole.results, strict=False))
            kept = [found.get(x, x) for x in kept]
        seeds = {name: x for name, x in whole.arguments.items() if name not in self._arguments}
        func = _from_kept(whole, kept, seeds, whole.results[-len(inputs) :])
        if not self._batch:
            return func
        # The forward pass gives even an empty tensor for each row.
        is_batched = (x in self._by_row or x not in self._arguments.values() for x in self._kept)
        names = {name for name, x in zip(func.arguments, is_batched, strict=False) if x}
        return _for_rows(func, names | rows & seeds.keys(), [name not in rows for name in inputs])


def _from_kept(
    whole: Func, kept: Sequence[Value], seeds: Mapping[str, Value], gradients: Sequence[Value]
) -> Func:
    """The part of a joint function that takes what is `kept` and the `seeds`."""
    parameters, names = Parameters(whole), {x: name for name, x in whole.arguments.items()}
    for x in kept:
        if x in names:
            parameters.types[names[x]] = x.type
        else:
            parameters.add("kept", x.type)
    parameters.types |= {name: x.type for name, x in seeds.items()}
    copier = Copier(builder := parameters.builder(), skipped=Trait.EFFECT | Trait.INSPECTS_ARGUMENT)
    given = dict(zip([*kept, *seeds.values()], builder.func.arguments.values(), strict=True))
    copier.new |= {x: y for x, y in given.items() if not x.producer}
    needed = {*slice_for(whole.operations, [*gradients, *sizes_of(kept)], given)}
    used = {*gradients, *(x for op in needed for x in uses(op, Trait.EFFECT))}
    if lost := [name for x, name in names.items() if x in used and x not in given]:
        raise NotImplementedError(
            f"{whole.name} cannot be differentiated again, as that needs {lost[0]}, which is not "
            "kept; take the first gradient with pt.grad, inside an op that has grad=True"
        )
    for op in whole.operations:
        copier.copy([op] if op in needed else [])
        for x in op.results:
            if x in given:  # By now its sizes have their names.
                copier.bind(x, given[x])
    return canonicalise(builder.finish([copier[x] for x in gradients], returns_tuple=True))


def _for_rows(func: Func, names: Collection[str], is_summed: Sequence[bool]) -> Func:
    """With batch axes. The gradient of what the rows share is summed over them."""
    order = sorted(range(len(is_summed)), key=is_summed.__getitem__)
    func = replace(func, results=tuple(func.results[n] for n in order))
    func = batched(func, names, False, sum(is_summed))
    return replace(func, results=tuple(func.results[n] for n in shapes.inverse(order)))
