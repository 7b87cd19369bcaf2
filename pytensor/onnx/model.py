"""`pt.from_onnx`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...ir.errors import BuildError
from ..core.operands import tensor
from ..ops import Op
from ..variants import Variant

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import ModelProto

    from ...ir.graph import Func


def from_onnx(
    model: str | os.PathLike[str] | ModelProto,
    *,
    sizes: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Op[...]:
    """An op that computes an ONNX model, given as a path or a ModelProto.

    It takes the graph's inputs, in order or by name, and returns its one output or a tuple. A named
    dim stays symbolic unless `sizes` fixes it. `constants` binds inputs, which are then no
    arguments. One NotImplementedError lists every node that cannot be imported.
    """
    if not find_spec("onnx"):
        raise BuildError("importing a model needs opkiln's `onnx` extra (opkiln[onnx])")
    import onnx

    from .inputs import identifier, split_inputs
    from .reading import read_model

    skeleton, arrays = read_model(model)
    graph = onnx.ModelProto.FromString(skeleton).graph
    stem = "model" if isinstance(model, onnx.ModelProto) else Path(model).stem
    name = stem if stem.isidentifier() else identifier(stem)
    types, bound, refused = split_inputs(graph, sizes or {}, constants or {})
    function = partial(_outputs, name, skeleton, arrays, bound, refused, [*types])
    op = ModelOp(name, function, Variant(types, {}))
    op.__doc__ = f"An ONNX model, which returns {', '.join(repr(x.name) for x in graph.output)}."
    return op


def _outputs(
    name: str,
    skeleton: bytes,
    arrays: list[NDArray[Any]],
    bound: Mapping[str, NDArray[Any]],
    refused: Mapping[str, str],
    names: list[str],
    /,
    *arguments: Any,
) -> Any:
    """All that it is given is plain data, which a wheel's fingerprint can describe."""
    import onnx

    from .graphs import run_model

    inputs = {**bound, **dict(zip(names, map(tensor, arguments), strict=True))}
    outputs = run_model(name, onnx.ModelProto.FromString(skeleton), arrays, inputs, refused)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class ModelOp(Op[...]):
    """Its arguments' names are any text. It is traced at once, so that importing is what fails."""

    def __init__(self, name: str, function: Callable[..., Any], variant: Variant) -> None:
        super().__init__(function, ())
        self.__name__, self._location = name, None
        self._variants, self._is_bare = [variant], False
        self._core(variant)

    def _core(self, variant: Variant) -> Func:
        """A graph has no Python to rewrite, and no random draw to watch for."""
        from ..tracing.functions import trace

        if variant not in self._cores:
            self._cores[variant] = trace(self.__name__, self.__wrapped__, variant.types, None)
        return self._cores[variant]

    def _run(self, arguments: Mapping[str, Any]) -> Any:
        return self.__wrapped__(*arguments.values())
