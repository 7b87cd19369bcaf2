"""A graph's inputs, as the arguments of an op."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from ...ir import shapes
from ...ir.errors import blaming
from ...ir.expr import MAX_SIZE, Size, symbol
from ...ir.signature import MAX_OPERANDS
from ...ir.sizes import FUNCTIONS
from ...ir.types import TensorType
from . import tensors

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: What exporters call a dim of which they know nothing.
_UNNAMED = ("", "?", "None", "-1")


class Inputs(NamedTuple):
    arguments: dict[str, TensorType]
    bound: dict[str, NDArray[Any]]
    #: Why each of the others cannot be imported.
    refused: dict[str, str]


def split_inputs(
    graph: onnx.GraphProto, sizes: Mapping[str, int], constants: Mapping[str, Any]
) -> Inputs:
    declared = {x.name: x for x in graph.input}
    _check_names("constants", constants, declared, "input")
    weights = {x.name for x in graph.initializer} | {
        x.values.name for x in graph.sparse_initializer
    }
    dims, refused = _Dims(sizes), dict[str, str]()
    types: dict[str, TensorType] = {}
    for name, info in declared.items():
        if name in constants or name not in weights:
            try:
                with blaming(f"the input {name!r}"):
                    types[name] = dims.type_of(info)
            except NotImplementedError as error:
                refused[name] = str(error)
    _check_names("sizes", sizes, dims.names, "size")
    bound = {x: _fitted(x, constants[x], types.pop(x)) for x in constants if x not in refused}
    if max(len(types), len(graph.output)) > MAX_OPERANDS:
        raise ValueError(
            f"an op has at most {MAX_OPERANDS} arguments and {MAX_OPERANDS} results, and the model "
            f"has {len(types)} inputs and {len(graph.output)} outputs"
        )
    return Inputs(types, bound, refused)


def identifier(text: str, taken: Collection[str] = ()) -> str:
    """One that is like `text`, and in ASCII."""
    stem = re.sub(r"\W+", "_", text, flags=re.ASCII)[:64]
    stem = stem if stem[:1].isalpha() else f"n{stem}"
    spellings = (f"{stem}_{n}" if n else stem for n in range(len(taken) + 1))
    return next(x for x in spellings if x not in taken)


class _Dims:
    """A dim's name is any text, even such as `past + 1`, and only says which dims are equal."""

    def __init__(self, fixed: Mapping[str, int]) -> None:
        self._fixed = fixed
        #: The size for each name that the model has, or that an unnamed dim has been given.
        self.names: dict[str, Size] = {}
        self._symbols = {*FUNCTIONS}

    def type_of(self, info: onnx.ValueInfoProto) -> TensorType:
        if not info.type.HasField("tensor_type"):
            raise NotImplementedError("it is not a tensor")
        if not (declared := info.type.tensor_type).HasField("shape"):
            raise NotImplementedError("the model does not give its rank")
        shape = tuple(
            self._size(dim, f"{info.name}[{axis}]") for axis, dim in enumerate(declared.shape.dim)
        )
        valid = shapes.valid(shapes.require_now, shape)
        return TensorType(tensors.dtype_of(declared.elem_type), valid)

    def _size(self, dim: onnx.TensorShapeProto.Dimension, place: str) -> Size:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return _checked("a size", dim.dim_value)
        name = place if dim.dim_param in _UNNAMED else dim.dim_param
        if name in self._fixed:
            self.names[name] = _checked(f"the size {name!r}", self._fixed[name])
        elif name not in self.names:
            self._symbols.add(text := identifier(name.removesuffix("]"), self._symbols))
            self.names[name] = symbol(text)
        return self.names[name]


def _checked(what: str, size: Any) -> int:
    if not hasattr(size, "__index__") or not 0 <= operator.index(size) <= MAX_SIZE:
        raise ValueError(f"{what} must be a whole number up to 2**60, got {size!r}")
    return operator.index(size)


def _check_names(option: str, given: Collection[str], names: Collection[str], kind: str) -> None:
    for name in given:
        if name not in names:
            listed = ", ".join(map(repr, [*names][:20])) + ", ..." * (len(names) > 20)
            raise ValueError(
                f"{option}: the model has no {kind} {name!r}; it has {listed or 'none'}"
            )


def _fitted(name: str, value: Any, type: TensorType) -> NDArray[Any]:
    """A copy, in the input's dtype. Only floats may round on the way."""
    given = np.asarray(value)
    with blaming(f"constants: {name!r} must be {type}"), np.errstate(all="ignore"):
        array = given.astype(type.dtype)
        if type.dtype.kind in "biu" and not np.array_equal(array, given):
            raise ValueError("that cannot hold its values")
        pairs = zip(type.shape, array.shape, strict=False)
        if array.ndim != type.rank or any(isinstance(n, int) and n != m for n, m in pairs):
            raise ValueError(f"its shape is {array.shape}")
    return array
