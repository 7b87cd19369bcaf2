"""Small ONNX models, in that package's text form."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx_cases import as_tuple, interpreted

import opkiln.pytensor as pt


def parsed(graph, opset=21, **domains):
    """`graph` is all that follows a graph's name, and any functions."""
    imports = ", ".join(f'"{name}": {n}' for name, n in {"": opset, **domains}.items())
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {graph}")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def results(model, *arguments):
    """By the IR's interpreter, which needs no compiling."""
    return interpreted(pt.from_onnx(model), arguments)


def reference(model, *arguments):
    names = [x.name for x in model.graph.input]
    return ReferenceEvaluator(model).run(None, dict(zip(names, arguments, strict=True)))


def assert_same(found, wanted):
    for x, y in zip(as_tuple(found), wanted, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5, strict=True)
