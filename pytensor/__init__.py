"""NumPy-style tensors and ops that run on ahead-of-time compiled kernels.

    import opkiln.pytensor as pt

    @pt.op("f32[n, 768], f32[768], f64")
    def rms_norm(x, scale, eps):
        return x / pt.sqrt(pt.mean(x * x, axis=-1, keepdims=True) + eps) * scale

Every function here works both eagerly and inside an op.
"""

# A module's `__all__` is what exports its names from here.
# ruff: noqa: F403

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from .. import aot as _aot
from ..ir.errors import ArtifactError as ArtifactError
from ..ir.errors import BuildError as BuildError
from ..ir.errors import DeviceError as DeviceError
from ..ir.errors import InternalError as InternalError
from . import pickles as _pickles  # noqa: F401 (it finds modules by their former names)
from .core import backend as _backend
from .core.constants import *
from .threads import get_num_threads as get_num_threads
from .threads import set_num_threads as set_num_threads

__version__ = _aot.VERSION


def _open_device(gpu: int | None) -> _backend.EagerBackend:
    if gpu is None:
        from .eager.cpu import EagerCpu

        return EagerCpu()
    from .eager.cuda import EagerCuda

    return EagerCuda(gpu)


_backend.register_devices(_open_device)


if _typing.TYPE_CHECKING:
    from .eager.tensor import Tensor as Tensor
    from .functions.assignment import *
    from .functions.convolution import *
    from .functions.creation import *
    from .functions.elementwise import *
    from .functions.indexing import *
    from .functions.inspection import *
    from .functions.loops import *
    from .functions.manipulation import *
    from .functions.normalising import *
    from .functions.pooling import *
    from .functions.products import *
    from .functions.ranges import *
    from .functions.rearranging import *
    from .functions.reductions import *
    from .functions.sets import *
    from .functions.sorting import *
    from .gradients import grad as grad
    from .gradients import stop_gradient as stop_gradient
    from .gradients import value_and_grad as value_and_grad
    from .gradients import vjp as vjp
    from .loading import load as load
    from .onnx.model import from_onnx as from_onnx
    from .ops import op as op
    from .pytorch import to_torch as to_torch
    from .streams import stream as stream
    from .streams import synchronize as synchronize

else:
    # Those are imported at first use, which shortens start-up. `Tensor` must be, as it needs the
    # native runtime, which tracing and building do not.
    _HOMES = {"Tensor": "eager.tensor", "from_onnx": "onnx.model", "load": "loading", "op": "ops"}
    _HOMES |= {"stream": "streams", "synchronize": "streams", "to_torch": "pytorch"}
    _HOMES |= dict.fromkeys(["grad", "stop_gradient", "value_and_grad", "vjp"], "gradients")
    #: Searched in this order, the most used first.
    _FUNCTIONS = (
        *("creation", "manipulation", "elementwise", "reductions", "indexing", "products"),
        *("assignment", "normalising", "ranges", "inspection", "sorting", "rearranging"),
        *("sets", "loops", "convolution", "pooling"),
    )

    def _import(module):
        """While Python exits, nothing can be imported, but what is loaded can still be found."""
        room, _, file = module.rpartition(".")
        loaded = getattr(globals().get(room), file, None)
        return loaded or _importlib.import_module(f".{module}", __name__)

    def _find(name):
        if name == "__all__":
            return _public_names()
        if name in _HOMES:
            return getattr(_import(_HOMES[name]), name)
        # Tools probe every module for such names as `__wrapped__`.
        may_be_public = not name.startswith("_") or name.startswith("__array_namespace_")
        for file in _FUNCTIONS if may_be_public else ():
            if name in (module := _import(f"functions.{file}")).__all__:
                if not isinstance(found := getattr(module, name), type):
                    found.__module__ = __name__  # Its pickles then outlast any move of its file.
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def _public_names():
        import re

        modules = ["core.constants", *(f"functions.{file}" for file in _FUNCTIONS)]
        names = [name for module in modules for name in _import(module).__all__]
        names += ["ArtifactError", "BuildError", "DeviceError", "InternalError", *_HOMES]
        names += ["get_num_threads", "set_num_threads"]
        return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(3), name))

    def __getattr__(name):
        return globals().setdefault(name, _find(name))

    def __dir__():
        return __getattr__("__all__")
