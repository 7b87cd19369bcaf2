"""`pt.from_onnx`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from keyword import iskeyword
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ...ir.errors import BuildError
from ...ir.sizes import substitute
from ..core.backend import current
from ..core.operands import tensor
from ..ops import Op
from ..variants import Variant

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import ModelProto

    from ...ir.expr import Size, Symbol
    from ..tracing.tracer import Trace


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
    name = (stem if stem.isidentifier() else identifier(stem)) + "_" * iskeyword(stem)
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
    """Its arguments' names are any text. It is traced at once, so that importing is what fails.

    Its last overload is as the model declares. If dims of different names are broadcast together,
    one in which they are equal comes before that.
    """

    def __init__(self, name: str, function: Callable[..., Any], declared: Variant) -> None:
        super().__init__(function, ())
        self.__name__, self._location = name, None
        self._variants, self._is_bare = [declared], False
        if equated := self._trace(declared):
            types = {
                key: x._replace(shape=tuple(substitute(size, equated) for size in x.shape))
                for key, x in declared.types.items()
            }
            with suppress(ValueError, IndexError):  # No call could have such sizes.
                self._trace(usual := Variant(types, {}))
                self._variants.insert(0, usual)

    def _trace(self, variant: Variant) -> dict[Symbol, Size]:
        """Gives what would make the dims equal that it broadcasts together.

        A graph has no Python to rewrite, and no random draw to watch for.
        """
        from ..tracing.functions import trace
        from .broadcasting import meetings_in

        equated: dict[Symbol, Size] = {}

        def run(*arguments: Any) -> Any:
            results = self.__wrapped__(*arguments)
            equated.update(meetings_in(cast("Trace", current())).equated)
            return results

        self._cores[variant] = trace(self.__name__, run, variant.types, None)
        return equated

    def _inlined(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The caller's sizes need not be equal."""
        from ..tracing.inlining import inline

        return inline(self.__name__, self._run, self._variants[-1:], args, kwargs)

    def _run(self, arguments: Mapping[str, Any]) -> Any:
        return self.__wrapped__(*arguments.values())
