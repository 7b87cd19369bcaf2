"""C structs, laid out by the usual rules and reached by field name."""

from __future__ import annotations

from .function import Function
from .types import U8, Type
from .value import Operand, Value


class Struct:
    """Fields in order. `(type, length)` is an array field."""

    def __init__(self, **fields: Type | tuple[Type, int]) -> None:
        self.fields: dict[str, tuple[Type, int]] = {}
        end, align = 0, 1
        for name, field in fields.items():
            type, length = (field, 1) if isinstance(field, Type) else field
            offset = end + -end % type.size
            self.fields[name] = type, offset
            end, align = offset + type.size * length, max(align, type.size)
        self.size = end + -end % align

    def at(self, address: Value, index: Operand = 0) -> Record:
        """The struct at `address`, or element `index` of an array of them."""
        return Record(self, address.pointing_to(U8) + index * self.size)

    def local(self, b: Function, length: int = 1) -> Record:
        """The first of `length` uninitialised structs on the stack."""
        return Record(self, b.array(U8, self.size * length))

    def static(self, b: Function, name: str, length: int = 1) -> Record:
        """The first of `length` zeroed structs that last as long as the process."""
        return Record(self, b.address(b.module.storage(name, self.size * length)))


class Record:
    """One struct in memory: `record["rank"]` loads a field, and assigning to it stores."""

    def __init__(self, struct: Struct, address: Value) -> None:
        self.struct, self.address = struct, address

    def field(self, name: str) -> Value:
        """A pointer to the field, or to the first element of an array field."""
        type, offset = self.struct.fields[name]
        return (self.address + offset).pointing_to(type)

    def __getitem__(self, name: str) -> Value:
        return self.field(name).load()

    def __setitem__(self, name: str, value: Operand) -> None:
        self.field(name).store(value)

    def set(self, **fields: Operand) -> Record:
        for name, value in fields.items():
            self[name] = value
        return self

    def sibling(self, index: Operand) -> Record:
        """The struct `index` places after this one."""
        return self.struct.at(self.address, index)
