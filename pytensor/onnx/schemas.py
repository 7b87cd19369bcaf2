"""What the `onnx` package knows of an operator: its defaults, its types and its function body."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper
from onnx.defs import OpSchema

from ...ir.dtypes import DType
from . import tensors
from .operators.table import NEWEST_OPSET, Datum, Tensors


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(x.domain): x.version for x in owner.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> OpSchema:
    version = opsets.get(domain := _domain(node.domain), 0)
    if not domain and version > onnx.defs.onnx_opset_version():
        raise NotImplementedError(f"opset {version} needs a newer onnx than {onnx.__version__}")
    if not onnx.defs.has(node.op_type, version, domain):
        raise NotImplementedError(
            "opkiln does not have this operator" if domain else f"it is not in opset {version}"
        )
    if (schema := onnx.defs.get_schema(node.op_type, version, domain)).deprecated:
        raise NotImplementedError(f"ONNX has withdrawn it from opset {version}")
    return schema


def is_familiar(schema: OpSchema) -> bool:
    """Whether our function of that name, if there is one, was written for this version."""
    return not schema.domain and schema.since_version <= NEWEST_OPSET


def defaults_of(schema: OpSchema) -> dict[str, AttributeProto]:
    return {name: x.default_value for name, x in schema.attributes.items() if x.default_value.type}


def result_dtypes(
    schema: OpSchema, node: NodeProto, inputs: Sequence[Datum | None], opsets: Mapping[str, int]
) -> list[DType | None]:
    """Checks the node's types, ranks and attributes. One with a subgraph checks itself."""
    if any(x.HasField("g") for x in node.attribute):
        return [None] * len(node.output)
    types = {name: _type_of(x) for name, x in zip(node.input, inputs, strict=True) if name}
    if node.op_type == "STFT":  # Exporters and runtimes let a real signal go without its last axis.
        types[node.input[0]].tensor_type.ClearField("shape")
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, opset_imports=imports)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(str(error).rpartition("Error] ")[2]) from None
    codes = (found[x].tensor_type.elem_type if x in found else 0 for x in node.output)
    return [tensors.dtype_of(code) if code else None for code in codes]


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of(schema: Any, node: NodeProto, inputs: Sequence[Datum | None]) -> FunctionProto:
    """Each body means the same. The one for the latest opset is the one that was mended last."""
    if schema.has_function:
        data = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        data = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [_type_of(x).SerializeToString() for x in inputs],
        )
    if not data:
        raise NotImplementedError("ONNX has no function body for these attributes and types")
    (body := FunctionProto()).ParseFromString(data)
    return body


def _type_of(x: Datum | None) -> TypeProto:
    if x is None:
        return TypeProto()
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    if isinstance(x, Tensors):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
    return helper.make_tensor_type_proto(code, [n if type(n) is int else None for n in x.shape])
