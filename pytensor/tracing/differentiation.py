"""Traces a function within an op, and then appends the reverse of the operations that it made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from ...ir import dtypes, shapes
from ...ir.gradients.reverse import pull_back
from ...ir.graph import Value
from ..core import operands, trees
from ..core.array import Array
from ..core.backend import tracing
from ..core.number import Number
from .flow.entry import prepared
from .tracer import Trace


class Pullback:
    def __init__(
        self,
        f: Callable[..., Any],
        args: Sequence[Any],
        has_aux: bool,
        places: Sequence[int] | None = None,
        kwargs: Mapping[str, Any] = {},
    ) -> None:
        """Calls `f`, with copies of the arguments at `places`, or by default of all."""
        trace = self._trace = cast(Trace, tracing.get())
        self._inputs: list[Value] = []
        given, places = list(args), range(len(args)) if places is None else places
        for n in places:
            given[n] = trees.mapped(self._input, given[n])
        self._form = trees.mapped(type, tuple(given[n] for n in places))
        outside, start = trace.differentiates, len(trace.builder.operations)
        trace.differentiates = True
        try:
            result = prepared(f)(*given, **kwargs)
        finally:
            trace.differentiates = outside
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux, the function must return a pair, (value, aux)")
        value, *aux = result if has_aux else [result]
        #: With `has_aux`, the one further thing that `f` returned.
        self.aux: list[Any] = aux
        self.value = trees.mapped(lambda x: trace.adopt(operands.tensor(x)), value)
        self._outputs = list(map(trace.value, trees.leaves(self.value)))
        self._operations = trace.builder.operations[start:]

    def _input(self, x: Any) -> Array | Number:
        """A value of its own, so that it differs from the same tensor where `f` captures that."""
        trace, source = self._trace, self._trace.adopt(operands.tensor(x))
        if dtypes.kind(source.dtype) != "f":
            name = dtypes.name(source.dtype)
            raise TypeError(f"a gradient is with respect to real floats, got {name}")
        copy = trace.detached(source, source)
        self._inputs.append(trace.value(copy))
        return Number(trace, float, copy) if type(x) in (float, Number) else copy

    def gradients(self, cotangent: Any) -> Any:
        trace, pairs = self._trace, zip(self._outputs, _paired(self.value, cotangent), strict=True)
        seeds = [(y, self._seed(y, x)) for y, x in pairs if y.type.dtype.kind not in "biu"]
        found = pull_back(trace.builder, self._operations, self._inputs, seeds)
        return trees.rebuilt(self._form, map(trace.fresh, found))

    def _seed(self, output: Value, x: Any) -> Value:
        trace, (dtype, shape, _) = self._trace, output.type
        if x is None:
            raise TypeError("a result of floats needs a cotangent, got None; pass zeros")
        seed = trace.adopt(operands.as_dtype(operands.operand(x), dtype, trace))
        if seed.dtype != dtype:
            got, wanted = dtypes.name(seed.dtype), dtypes.name(dtype)
            raise TypeError(f"a cotangent must have its result's dtype, {wanted}; got {got}")
        shapes.same(trace.require, "the shapes of a result and its cotangent", [shape, seed._shape])
        return trace.value(seed)


def _paired(value: Any, cotangent: Any) -> Iterator[Any]:
    """The cotangent of each leaf of `value`."""
    if isinstance(value, dict):
        if not isinstance(cotangent, dict) or cotangent.keys() != value.keys():
            raise TypeError(f"the cotangent of a dict is one with the same keys, {[*value]}")
        value, cotangent = [*value.values()], [cotangent[key] for key in value]
    if isinstance(value, tuple | list):
        if not isinstance(cotangent, tuple | list) or len(cotangent) != len(value):
            raise TypeError(f"the cotangent of {len(value)} results is a tuple of as many")
        for pair in zip(value, cotangent, strict=True):
            yield from _paired(*pair)
    elif value is not None:
        yield cotangent
