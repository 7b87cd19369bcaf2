"""What ops, loaded ops and Tensors pickle as. An op is its machine code, and needs no compiler.

Stored pickles name this module and `restore`, so both must stay, and must read every old version.
Functions, methods and result tuples pickle by the names of their modules, so those must import too.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

from .core.backend import eager_on_gpu

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..aot.loader import Library

#: Raised when a kind's fields change, or a kind is added.
VERSION = 1
#: The modules that released versions have named in pickles, and where each is now.
_MOVED = {
    "array": "methods",
    "operands": "core.operands",
    "tensor": "eager.tensor",
    "widening": "core.widening",
    **{
        name: f"functions.{name}"
        for name in (
            *("assignment", "creation", "elementwise", "indexing", "inspection", "loops"),
            *("manipulation", "normalising", "products", "ranges", "rearranging", "reductions"),
            *("sets", "sorting"),
        )
    },
}


def of_tensor(array: NDArray[Any], device: str) -> tuple[Any, ...]:
    return restore, (VERSION, "tensor", array, device)


class _Tensors:
    """What a compiled op needs of this package, as `aot.calls.Tensors`."""

    def wrap(self, storage: Any) -> Any:
        return eager_on_gpu(storage.device.number).wrap(storage)

    def assign(self, target: Any, source: Any) -> None:
        eager_on_gpu(target.device.number).copy(source, target)

    def reduce(self, library: Library, name: str | None) -> tuple[Any, ...]:
        """One op of an artifact, or with no name all of them, as `pt.load` gives them."""
        return restore, (VERSION, "code", library.data, name)


TENSORS = _Tensors()


def restore(version: int, kind: str, *fields: Any) -> Any:
    if version > VERSION:
        from pickle import UnpicklingError

        raise UnpicklingError(
            f"this pickle has version {version} of opkiln's format, and this opkiln reads up to "
            f"{VERSION}; upgrade opkiln"
        )
    if kind == "tensor":
        from .functions.creation import asarray

        array, device = fields
        return asarray(array, device=device)
    from ..aot.loader import Kernels, Library

    data, name = fields
    library = Library.from_bytes(data, "a pickle")
    return Kernels(library, TENSORS) if name is None else library.op(name, TENSORS)


class _FormerNames:
    """Imports a module by a name that it once had. It is the last finder, so is seldom asked."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, former = name.rpartition(".")
        if package != __package__ or former not in _MOVED:
            return None
        return ModuleSpec(name, self, loader_state=f".{_MOVED[former]}")  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state, __package__)


sys.meta_path.append(_FormerNames())
