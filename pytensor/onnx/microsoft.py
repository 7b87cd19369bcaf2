"""Function bodies for the operators that ONNX Runtime's quantiser adds to a model."""

from __future__ import annotations

import onnx
from onnx import FunctionProto, NodeProto, helper

#: Each has a QLinear form, which dequantises its inputs and quantises its result.
_QUANTISED = (
    "Add",
    "AveragePool",
    "Concat",
    "GlobalAveragePool",
    "LeakyRelu",
    "Mul",
    "Sigmoid",
    "Softmax",
    "Where",
)
_OPSET = 21


def body_of(node: NodeProto) -> FunctionProto | None:
    """None if it is not one of those."""
    if node.domain != "com.microsoft":
        return None
    if node.op_type == "QGemm":
        return _gemm(node)
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        return _standard(node)
    kind = node.op_type.removeprefix("QLinear")
    return _in_floats(kind, node) if kind != node.op_type and kind in _QUANTISED else None


def _standard(node: NodeProto) -> FunctionProto:
    """These gave 16 and 4 bits to opsets whose own operators lacked them."""
    inputs, opsets = ["x", "scale", "zero"], [helper.make_opsetid("", _OPSET)]
    (inner := helper.make_node(node.op_type, inputs, ["y"])).attribute.extend(node.attribute)
    return helper.make_function("", "", inputs, ["y"], [inner], opsets)


def _in_floats(kind: str, node: NodeProto) -> FunctionProto:
    """A quantised tensor is three inputs: its values, its scale and its zero point."""
    attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    if attributes.pop("channels_last", 0):
        raise NotImplementedError("opkiln does not have its attribute 'channels_last'")
    opset = int(attributes.pop("opset", _OPSET))
    if kind == "Softmax":
        attributes.setdefault("axis", -1)
    plain = ["condition"] if kind == "Where" else []
    count = (len(node.input) - len(plain)) // 3
    triples = [(f"x{n}", f"scale{n}", f"zero{n}") for n in range(count)]
    nodes = [helper.make_node("DequantizeLinear", x, [f"real_{x[0]}"]) for x in triples]
    nodes += (
        helper.make_node(kind, [*plain, *(x.output[0] for x in nodes)], ["real"], **attributes),
        helper.make_node("QuantizeLinear", ["real", "scale", "zero"], ["y"]),
    )
    given, result = [*plain, *(name for triple in triples for name in triple)], ["scale", "zero"]
    inputs = result + given if kind == "Concat" else given + result
    return helper.make_function("", "", inputs, ["y"], nodes, [helper.make_opsetid("", opset)])


def _gemm(node: NodeProto) -> FunctionProto:
    """Its bias is in the units of the sums. With no scale for it, the result is float."""
    flags = {x.name: x.i for x in node.attribute}
    has_bias, has_scale = (any(node.input[n : n + 1]) for n in (6, 7))
    return onnx.parser.parse_function(f"""<opset_import: ["": {_OPSET}]>
        f <alpha: float = 1.0> (a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero) => (y) {{
            left = {"Transpose" if flags.get("transA") else "Identity"}(a)
            right = {"Transpose" if flags.get("transB") else "Identity"}(b)
            product = MatMulInteger(left, right, a_zero, b_zero)
            sums = {"Add(product, bias)" if has_bias else "Identity(product)"}
            steps = Cast<to = 1>(sums)
            factor = Constant<value_float: float = @alpha>()
            scales = Mul(a_scale, b_scale)
            unit = Mul(scales, factor)
            real = Mul(steps, unit)
            y = {"QuantizeLinear(real, scale, zero)" if has_scale else "Identity(real)"}
        }}""")
