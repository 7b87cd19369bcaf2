"""What ops, loaded ops and Tensors pickle as. An op is its machine code, and needs no compiler.

Stored pickles name this module and `restore`, so both must stay, and must read every old version.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .eager.shards import TENSORS
from .functions.creation import asarray

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..aot.loader import Library

#: Raised when a kind's fields change, or a kind is added.
VERSION = 1


def of_tensor(array: NDArray[Any], device: str) -> tuple[Any, ...]:
    return restore, (VERSION, "tensor", array, device)


def of_code(library: Library, name: str | None) -> tuple[Any, ...]:
    """One op of an artifact, or with no name all of them, as `pt.load` gives them."""
    return restore, (VERSION, "code", library.data, name)


def restore(version: int, kind: str, *fields: Any) -> Any:
    if version > VERSION:
        from pickle import UnpicklingError

        raise UnpicklingError(
            f"this pickle has version {version} of opkiln's format, and this opkiln reads up to "
            f"{VERSION}; upgrade opkiln"
        )
    if kind == "tensor":
        array, device = fields
        return asarray(array, device=device)
    from ..aot.loader import Kernels, Library

    data, name = fields
    library = Library.from_bytes(data, "a pickle")
    return Kernels(library, TENSORS) if name is None else library.op(name, TENSORS)
