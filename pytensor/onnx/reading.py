"""Reads and checks a model, and takes its tensors out, so that nothing copies them again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message

from ...ir.errors import blaming
from ...ir.limits import MAX_OPERATIONS
from . import tensors

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: Many nodes only compute shapes, and so make no operation.
_MOST_NODES, _MOST_DEPTH = 5 * MAX_OPERATIONS, 48


class Model(NamedTuple):
    #: A serialised ModelProto, in which each tensor only says where it is among the `arrays`.
    skeleton: bytes
    arrays: list[NDArray[Any]]


def read_model(source: str | os.PathLike[str] | onnx.ModelProto) -> Model:
    if isinstance(source, onnx.ModelProto):
        (copy := onnx.ModelProto()).CopyFrom(source)
        return _taken_apart(copy, None)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"from_onnx takes a path or a ModelProto, got {type(source).__name__}")
    with blaming(path := Path(source)):
        return _taken_apart(_parsed(path), path)


def _parsed(path: Path) -> onnx.ModelProto:
    with tensors.opened(path) as (file, length):
        if length > onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError(f"it has {length:,} bytes, and an ONNX file has at most 2 GiB")
        try:
            (model := onnx.ModelProto()).ParseFromString(file.read())
        except DecodeError as error:
            if "alloc failed" in str(error):
                raise MemoryError from None
            raise ValueError("it is not an ONNX model, or is truncated or damaged") from None
    return model


def _taken_apart(model: onnx.ModelProto, path: Path | None) -> Model:
    if not model.HasField("graph"):
        raise ValueError("it is not an ONNX model, as it has no graph")
    held = [*_tensors_of(model.graph)]
    for function in model.functions:
        held += _tensors_among([*function.attribute_proto, *_attributes_of(function.node)])
    arrays = tensors.taken_out(held, path)
    _check_names(model)
    skeleton = model.SerializeToString()
    try:
        onnx.checker.check_model(skeleton, check_external_data_files=False)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"the model is not valid: {' '.join(str(error).split())}") from None
    _check_functions(model)
    return Model(skeleton, arrays)


def _check_names(message: Message) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for field, value in message.ListFields():
        if field.name not in ("doc_string", "metadata_props"):
            for item in value if isinstance(value, MutableSequence) else [value]:
                if isinstance(item, Message):
                    _check_names(item)
                elif field.type == field.TYPE_STRING and isinstance(item, bytes):
                    raise ValueError(f"it is damaged, as the name {item[:40]!r} is not UTF-8")


def check_extent(nodes: int, depth: int) -> None:
    if nodes > _MOST_NODES or depth > _MOST_DEPTH:
        raise ValueError(
            f"a model has at most {_MOST_NODES:,} nodes, counting each call of a function, and "
            f"nests functions and subgraphs at most {_MOST_DEPTH} deep"
        )


def _check_functions(model: onnx.ModelProto) -> None:
    """A few functions that each call the next twice would take for ever to run."""
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    counts: dict[tuple[str, str, str], int] = {}

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        check_extent(total := len(nodes), depth)
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                if key not in counts:
                    counts[key] = count(functions[key].node, depth + 1)
                total += counts[key]
            total += sum(count(x.g.node, depth + 1) for x in node.attribute if x.HasField("g"))
        check_extent(total, depth)
        return total

    count(model.graph.node, 1)


def _tensors_of(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from _tensors_among(_attributes_of(graph.node))


def _attributes_of(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.AttributeProto]:
    return (attribute for node in nodes for attribute in node.attribute)


def _tensors_among(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors_of(attribute.g)
