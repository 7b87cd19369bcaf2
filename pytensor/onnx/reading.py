"""Reads and checks a model, and takes its tensors out, so that nothing copies them again."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from ...ir.errors import blaming
from . import tensors
from .checking import checked, graphs_in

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
        except DecodeError as error:
            if "alloc failed" in str(error):
                raise MemoryError from None
            raise ValueError("it is not an ONNX model, or is truncated or damaged") from None
    return model


def _taken_apart(model: onnx.ModelProto, path: Path | None) -> Model:
    if not model.HasField("graph"):
        raise ValueError("it is not an ONNX model, as it has no graph")
    arrays = tensors.taken_out(_tensors_of(model), path)
    return Model(checked(model), arrays)


def _tensors_of(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    graphs = [*graphs_in(model.graph), *(x for each in model.functions for x in graphs_in(each))]
    nodes = [x for owners in (graphs, model.functions) for owner in owners for x in owner.node]
    attributes = [x for node in nodes for x in node.attribute]
    attributes += (x for function in model.functions for x in function.attribute_proto)
    initializers = [x for graph in graphs for x in graph.initializer]
    return initializers + [x.t for x in attributes if x.HasField("t")]
