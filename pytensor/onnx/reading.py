"""Reads and checks a model, and takes its tensors out, so that nothing copies them again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from ...ir.errors import blaming
from . import tensors

if TYPE_CHECKING:
    from numpy.typing import NDArray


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
        except DecodeError:
            raise ValueError("it is not an ONNX model, or is truncated or damaged") from None
    return model


def _taken_apart(model: onnx.ModelProto, path: Path | None) -> Model:
    if not model.HasField("graph"):
        raise ValueError("it is not an ONNX model, as it has no graph")
    held = [*_tensors_of(model.graph)]
    for function in model.functions:
        held += _tensors_among([*function.attribute_proto, *_attributes_of(function.node)])
    arrays = tensors.taken_out(held, path)
    skeleton = model.SerializeToString()
    try:
        onnx.checker.check_model(skeleton, check_external_data_files=False)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"the model is not valid: {' '.join(str(error).split())}") from None
    return Model(skeleton, arrays)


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
