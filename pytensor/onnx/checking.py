"""Checks a model's structure, but takes the liberties that runtimes allow and tools rely on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, MutableSequence, Sequence
from typing import TypeAlias

import onnx
from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from ...ir.limits import MAX_OPERATIONS
from . import schemas

#: Many nodes only compute shapes, and so make no operation.
_MOST_NODES, _MOST_DEPTH = 5 * MAX_OPERATIONS, 48
#: A domain of which ONNX's checker knows nothing, and so asks nothing.
_UNCHECKED = "unchecked"

_Key: TypeAlias = tuple[str, str, str]


def checked(model: ModelProto) -> bytes:
    """Serialised, with its nodes in order. `model` is spoilt."""
    _check_names(model)
    if not model.opset_import:
        raise ValueError("it names no opset, and may be truncated")
    for graph in [*graphs_in(model.graph)]:
        _sort(graph)
    data: bytes = model.SerializeToString()
    _check_functions(model)
    _excuse(model)
    try:
        onnx.checker.check_model(model, check_external_data_files=False)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"the model is not valid: {' '.join(str(error).split())}") from None
    return data


def graphs_in(owner: GraphProto | FunctionProto) -> Iterator[GraphProto]:
    """At any depth, the innermost first. A graph is itself the last."""
    for graph in (x for node in owner.node for x in subgraphs(node)):
        yield from graphs_in(graph)
    if isinstance(owner, GraphProto):
        yield owner


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [x.g for x in node.attribute if x.HasField("g")]


def functions_of(model: ModelProto) -> dict[_Key, FunctionProto]:
    return {(x.domain, x.name, x.overload): x for x in model.functions}


def callee(node: NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload


def check_extent(nodes: int, depth: int) -> None:
    if nodes > _MOST_NODES or depth > _MOST_DEPTH:
        raise ValueError(
            f"a model has at most {_MOST_NODES:,} nodes, counting each call of a function, and "
            f"nests functions and subgraphs at most {_MOST_DEPTH} deep, so none is recursive"
        )


def _check_names(message: Message) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for field, value in message.ListFields():
        if field.name not in ("doc_string", "metadata_props"):
            for item in value if isinstance(value, MutableSequence) else [value]:
                if isinstance(item, Message):
                    _check_names(item)
                elif field.type == field.TYPE_STRING and isinstance(item, bytes):
                    raise ValueError(f"it is damaged, as the name {item[:40]!r} is not UTF-8")


def _check_functions(model: ModelProto) -> None:
    """A few functions that each call the next twice would take for ever to run."""
    functions, counts = functions_of(model), dict[_Key, int]()
    if any(x.HasField("g") for function in model.functions for x in function.attribute_proto):
        raise NotImplementedError("opkiln has no function with a subgraph as a default")

    def count(nodes: Sequence[NodeProto], depth: int) -> int:
        check_extent(total := len(nodes), depth)
        for node in nodes:
            if (key := callee(node)) in functions:
                if key not in counts:
                    counts[key] = count(functions[key].node, depth + 1)
                total += counts[key]
            total += sum(count(x.node, depth + 1) for x in subgraphs(node))
        check_extent(total, depth)
        return total

    count(model.graph.node, 1)


def _sort(graph: GraphProto) -> None:
    """A node that comes before one of its inputs moves to just after the last of those."""
    nodes, order = [*graph.node], list[int]()
    missing = {name for node in nodes for name in node.output if name}
    reads = [sorted(_reads(node) & missing) for node in nodes]
    waiting, pending = defaultdict[str, list[int]](list), [*range(len(nodes))][::-1]
    while pending:
        own = reads[number := pending.pop()]
        while own and own[-1] not in missing:
            own.pop()
        if own:
            waiting[own[-1]].append(number)
            continue
        order.append(number)
        missing.difference_update(nodes[number].output)
        pending += (x for name in nodes[number].output for x in waiting.pop(name, [])[::-1])
    if waiting:
        raise ValueError(f"its nodes form a cycle, on which {next(iter(waiting))!r} depends")
    if order != sorted(order):
        graph.node.extend([nodes[number] for number in order])
        del graph.node[: len(nodes)]


def _reads(node: NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs use from outside them."""
    names = {*node.input}
    for graph in subgraphs(node):
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        used = {x.name for x in graph.output}.union(*map(_reads, graph.node))
        names |= used.difference(own, *(x.output for x in graph.node))
    return names


def _excuse(model: ModelProto) -> None:
    """Hides from the checker what we do not need, and what we list as not implemented."""
    model.ir_version = max(model.ir_version, onnx.IR_VERSION)  # Tools add types, and leave this.
    for info in *model.graph.input, *model.graph.output:
        info.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    functions = functions_of(model)
    for owner in [model, *model.functions]:
        opsets = schemas.opsets_of(owner)
        graphs = [*graphs_in(model.graph if isinstance(owner, ModelProto) else owner)]
        own = owner.node if isinstance(owner, FunctionProto) else []
        for graph in graphs:
            graph.name = graph.name or "graph"
        for node in (*own, *(x for graph in graphs for x in graph.node)):
            try:
                if callee(node) not in functions:
                    schemas.schema_of(node, opsets)
            except NotImplementedError:
                node.domain = _UNCHECKED
        owner.opset_import.add(domain=_UNCHECKED, version=1)
