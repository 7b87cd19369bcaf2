"""Runs a graph node by node, with its subgraphs and functions, and lists what it cannot import."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper

from ...ir.errors import Location, blaming
from ..core.array import Array
from ..core.backend import tracing
from ..core.operands import converted, tensor
from ..tracing.tracer import Trace
from . import known, microsoft, schemas, tensors
from .checking import callee, check_extent, functions_of, subgraphs
from .operators import OPERATORS
from .operators.qdq import Dequantised
from .operators.table import Body, Datum, Operator

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: The value of what a refused node would have given.
_REFUSED: Any = object()


class _Blocked(Exception):
    """A subgraph has no results, for a reason that has been listed."""


@dataclass(frozen=True)
class _Scope:
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    #: In a function: the attributes of its call.
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)


def run_model(
    name: str,
    model: onnx.ModelProto,
    arrays: Sequence[NDArray[Any]],
    inputs: Mapping[str, Any],
    refused: Mapping[str, str],
) -> list[Any]:
    """The outputs. `refused` has the reason for each input that cannot be imported."""
    runner = _Runner(name, model, arrays)
    runner.refusals |= {(f"the input {key!r}", why): None for key, why in refused.items()}
    given = {**inputs, **dict.fromkeys(refused, _REFUSED)}
    with runner.locating():
        outputs = runner.graph(model.graph, _Scope(schemas.opsets_of(model)), given)
    for output, x in zip(model.graph.output, outputs, strict=True):
        if x is not _REFUSED and not isinstance(x, Array):
            runner.refusals[f"the output {output.name!r}", "it is no tensor of our dtypes"] = None
    if runner.refusals:
        lines = "".join(f"\n  {what}: {why}" for what, why in runner.refusals)
        raise NotImplementedError(f"cannot import {name}:{lines}")
    return outputs


class _Runner:
    def __init__(self, name: str, model: onnx.ModelProto, arrays: Sequence[NDArray[Any]]) -> None:
        self._name, self._arrays = name, arrays
        self._functions = functions_of(model)
        #: What cannot be imported, and why. A loop's body may be run several times.
        self.refusals: dict[tuple[str, str], None] = {}
        #: The nodes that are running, outermost first, with their numbers.
        self._path: list[tuple[int, NodeProto]] = []
        self._count = 0
        self._dequantised = Dequantised()

    @contextmanager
    def locating(self) -> Iterator[None]:
        if not isinstance(trace := tracing.get(), Trace):
            yield
            return
        outside = trace.builder.locate
        trace.builder.locate = lambda: self._location() if self._path else outside()
        try:
            yield
        finally:
            trace.builder.locate = outside

    def _location(self) -> Location:
        """Its line is the number of the graph's node, from 1."""
        number, node = self._path[0]
        return Location(f"<{self._name} {node.op_type}>", number + 1, 1)

    def graph(self, graph: GraphProto, outer: _Scope, inputs: Mapping[str, Any]) -> list[Any]:
        values = {x.name: _adopted(tensors.array_of(x, self._arrays)) for x in graph.initializer}
        for sparse in graph.sparse_initializer:
            values[sparse.values.name] = _REFUSED
            self.refusals[f"the tensor {sparse.values.name!r}", "it is sparse"] = None
        values |= {name: _adopted(x) for name, x in inputs.items()}
        scope = replace(outer, values=outer.values.new_child(values))
        return self._nodes(graph.node, scope, [x.name for x in graph.output])

    def _nodes(self, nodes: Sequence[NodeProto], scope: _Scope, wanted: Sequence[str]) -> list[Any]:
        for number, node in enumerate(nodes):
            self._path.append((number, node))
            try:
                with blaming(_label(number, node)):
                    outputs = self._outputs(node, scope)
            except NotImplementedError as error:
                self.refusals[", in ".join(_label(*x) for x in self._path[::-1]), str(error)] = None
                outputs = None
            except _Blocked:
                outputs = None
            finally:
                self._path.pop()
            outputs = [_REFUSED] * len(node.output) if outputs is None else outputs
            scope.values.update((x, y) for x, y in zip(node.output, outputs, strict=False) if x)
        return [_looked_up(name, scope) for name in wanted]

    def _outputs(self, node: NodeProto, scope: _Scope) -> Sequence[Any] | None:
        """None if it depends on a refused node. It is still refused for a fault of its own."""
        self._count += 1
        check_extent(self._count, len(self._path))
        inputs = [_looked_up(name, scope) for name in node.input]
        node = _resolved(node, inputs, scope)
        if function := self._functions.get(callee(node)) or microsoft.body_of(node):
            return self._call(function, node, inputs, {x.name: x for x in function.attribute_proto})
        schema = schemas.schema_of(node, scope.opsets)
        operator = OPERATORS.get(node.op_type) if schemas.is_familiar(schema) else None
        if not operator and not schemas.has_body(schema):
            raise NotImplementedError("opkiln does not have this operator")
        if any(x is _REFUSED for x in inputs):
            for graph in subgraphs(node):
                self.graph(graph, scope, {x.name: _REFUSED for x in graph.input})
            return None
        given = [_widened(x, operator) if isinstance(x, np.ndarray) else x for x in inputs]
        dtypes = schemas.result_dtypes(schema, node, inputs, scope.opsets)
        if not operator:
            function = schemas.body_of(schema, node, given)
            return self._call(function, node, given, schemas.defaults_of(schema), scope.opsets)
        attributes = schemas.defaults_of(schema) | {x.name: x for x in node.attribute}
        options = {name: self._attribute(x, scope) for name, x in attributes.items()}
        if (product := self._dequantised.product(node.op_type, given, options)) is not None:
            return [product]
        results = operator(given, options, schema.since_version, len(node.output))
        if len(results) < len(dtypes):
            raise ValueError(f"it has {len(dtypes)} outputs, where {len(results)} are possible")
        outputs = [
            known.simplified(converted(x, dtype or x.dtype)) if isinstance(x, Array) else x
            for x, dtype in zip(results, dtypes, strict=False)
        ]
        if node.op_type == "DequantizeLinear":
            self._dequantised.note(outputs[0], *given, **options)
        return outputs

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Any],
        defaults: Mapping[str, AttributeProto],
        opsets: Mapping[str, int] = {},
    ) -> list[Any]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise ValueError("it has more inputs or outputs than its function")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {**defaults, **{x.name: x for x in node.attribute}}
        scope = _Scope({**opsets, **schemas.opsets_of(function)}, ChainMap(values), attributes)
        wanted = [x if y else "" for x, y in zip(function.output, node.output, strict=False)]
        return self._nodes(function.node, scope, wanted)

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return _adopted(tensors.array_of(attribute.t, self._arrays))
            case AttributeProto.GRAPH:
                return Body(partial(self._subgraph, attribute.g, scope), len(attribute.g.output))
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
        return helper.get_attribute_value(attribute)

    def _subgraph(self, graph: GraphProto, scope: _Scope, *inputs: Datum) -> list[Datum]:
        if len(inputs) != len(graph.input):
            raise ValueError(f"its subgraph has {len(graph.input)} inputs, and gets {len(inputs)}")
        named = {x.name: y for x, y in zip(graph.input, inputs, strict=True)}
        outputs = self.graph(graph, scope, named)
        if any(x is _REFUSED for x in outputs):
            raise _Blocked
        return [_widened(x, None) if isinstance(x, np.ndarray) else x for x in outputs]


def _label(number: int, node: NodeProto) -> str:
    kind = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"{kind} node {node.name!r}" if node.name else f"{kind} node {number}"


def _looked_up(name: str, scope: _Scope) -> Any:
    if name and name not in scope.values:
        raise ValueError(f"no input, initializer or earlier node gives {name!r}")
    return scope.values[name] if name else None


def _resolved(node: NodeProto, inputs: Sequence[Any], scope: _Scope) -> NodeProto:
    """In a function: with its call's attributes, and without the inputs that the call left out."""
    names = [name if x is not None else "" for name, x in zip(node.input, inputs, strict=True)]
    if names == node.input and not any(x.ref_attr_name for x in node.attribute):
        return node
    (copy := NodeProto()).CopyFrom(node)
    copy.input[:] = names
    del copy.attribute[:]
    for attribute in node.attribute:
        reference = attribute.ref_attr_name
        if given := scope.attributes.get(reference) if reference else attribute:
            copy.attribute.append(given)
            copy.attribute[-1].name = attribute.name
    return copy


def _adopted(x: Any) -> Any:
    """A constant of a dtype that we lack stays an ndarray, until a node uses it."""
    return tensor(x) if isinstance(x, np.ndarray) and tensors.is_supported(x.dtype) else x


def _widened(x: NDArray[Any], operator: Operator | None) -> Array:
    """Such as int4 or float8, in a dtype that holds each of its values."""
    if x.dtype.hasobject or not (operator and operator.widens):
        tensors.supported(x.dtype)
    return tensor(x.astype(np.int8 if "int" in x.dtype.name else "bfloat16"))
