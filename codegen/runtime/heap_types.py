"""Base types whose fields native code reads from a struct, and Python as attributes."""

from __future__ import annotations

from collections.abc import Mapping

from ..llvm import I32, I64, PTR, U8, U64, VOID, Function, Struct, Value
from .cpython import OBJECT, Python

_DEALLOC, _MEMBERS, _FREE = 52, 72, 74
_BASETYPE = 1 << 10
#: CPython's code for the member that a field of each type is. A pointer is to an object.
_MEMBER_TYPES = {U8: 14, PTR: 16, I64: 17, U64: 18}

_SPEC = Struct(name=PTR, size=I32, item_size=I32, flags=I32, slots=PTR)
_SLOT = Struct(number=I32, function=PTR)
_MEMBER = Struct(name=PTR, type=I32, offset=I64, flags=I32, doc=PTR)


def create(
    py: Python, name: str, layout: Struct, functions: Mapping[int, Function], prefix: str = ""
) -> Value:
    """`layout` starts with `head`, and `functions` are by their slots' numbers."""
    b, (_, *fields) = py.b, layout.fields.items()
    member = _MEMBER.static(b, f"{name}.members", len(fields) + 1)
    for n, (field, (type, offset)) in enumerate(fields):
        text = b.string(prefix + field)
        member.sibling(n).set(name=text, type=_MEMBER_TYPES[type], offset=offset)
    _dealloc(dealloc := b.module.function(f"{name}.dealloc", VOID, [PTR]), layout)
    addresses = {n: b.address(x) for n, x in {**functions, _DEALLOC: dealloc}.items()}
    slots = _SLOT.static(b, f"{name}.slots", len(addresses) + 2)
    for n, (number, address) in enumerate({**addresses, _MEMBERS: member.address}.items()):
        slots.sibling(n).set(number=number, function=address)
    spec = _SPEC.static(b, f"{name}.spec").set(name=b.string(f"opkiln.aot.libopkiln.{name}"))
    spec.set(size=layout.size, flags=_BASETYPE, slots=slots.address)
    return py("PyType_FromSpec", spec.address)


def _dealloc(b: Function, layout: Struct) -> None:
    py, (object,) = Python(b), b.arguments
    type = OBJECT.at(object)["type"]
    py.release(*(layout.at(object)[x] for x, (own, _) in layout.fields.items() if own == PTR))
    b.call_pointer(py("PyType_GetSlot", type, _FREE), VOID, object)
    py.release(type)
