"""SSA values whose Python operators emit instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from . import packed
from .types import BOOL, I32, I64, Type, pointer

if TYPE_CHECKING:
    from .function import Function

Operand: TypeAlias = "Value | float"


class Value:
    """A scalar or vector in one function.

    A Python number takes the other operand's type, and a scalar is splatted to a vector's lanes.
    Nothing else converts by itself. Integers wrap, `//` and `%` truncate as in C, and floats follow
    IEEE with no fast-math flags.
    """

    __slots__ = ("b", "text", "type")

    def __init__(self, b: Function, type: Type, text: str) -> None:
        self.b, self.type, self.text = b, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth in Python: use `with b.if_(...)`")

    # Arithmetic

    def _binary(self, signed: str, unsigned: str, real: str, x: Operand, y: Operand) -> Value:
        x, y = self.b.unify(x, y)
        opcode = {"int": signed, "float": real}.get(x.type.kind, unsigned)
        if not opcode or x.type.is_packed:
            raise TypeError(f"{signed or real} is not defined for {x.type!r}")
        return self.b.assign(x.type, f"{opcode} {x}, {y.text}")

    def __add__(self, other: Operand) -> Value:
        if self.type.pointee:
            return self._advance(self.type.pointee, other)
        return self._binary("add", "add", "fadd", self, other)

    def __radd__(self, other: float) -> Value:
        return self + other

    def __sub__(self, other: Operand) -> Value:
        if self.type.pointee:
            return self + -other
        return self._binary("sub", "sub", "fsub", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._binary("mul", "mul", "fmul", self, other)

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __truediv__(self, other: Operand) -> Value:
        return self._binary("", "", "fdiv", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Value:
        return self._binary("sdiv", "udiv", "", self, other)

    def __mod__(self, other: Operand) -> Value:
        return self._binary("srem", "urem", "", self, other)

    def __neg__(self) -> Value:
        return self.b.assign(self.type, f"fneg {self}") if self.type.kind == "float" else 0 - self

    def __abs__(self) -> Value:
        if self.type.kind == "float":
            return self.b.intrinsic("fabs", self)
        return self.b.select(self < 0, -self, self)

    def __and__(self, other: Operand) -> Value:
        return self._binary("and", "and", "", self, other)

    def __or__(self, other: Operand) -> Value:
        return self._binary("or", "or", "", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary("xor", "xor", "", self, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self._binary("shl", "shl", "", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary("ashr", "lshr", "", self, other)

    # Comparisons. With a NaN, only `ne` is true.

    def _compare(self, relation: str, other: Operand) -> Value:
        x, y = self.b.unify(self, other)
        if x.type.is_packed:
            raise TypeError(f"{relation} is not defined for {x.type!r}")
        if x.type.kind == "float":
            opcode = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            sign = "" if relation in ("eq", "ne") else "s" if x.type.kind == "int" else "u"
            opcode = f"icmp {sign}{relation}"
        return self.b.assign(BOOL.vector(x.type.lanes), f"{opcode} {x}, {y.text}")

    def __lt__(self, other: Operand) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare("ge", other)

    def eq(self, other: Operand) -> Value:
        return self._compare("eq", other)

    def ne(self, other: Operand) -> Value:
        return self._compare("ne", other)

    # Conversions

    def like(self, number: float) -> Value:
        """A constant of this value's type."""
        return self.b.const(self.type, number)

    def to(self, lane: Type) -> Value:
        """Convert each lane as C would. A float out of an integer's range gives some integer."""
        source, target = self.type, lane.vector(self.type.lanes)
        if source != target and (source.is_packed or target.is_packed):
            return packed.convert(self, target.scalar)
        if target.kind == "bool" and source.kind != "bool":
            return self.ne(0)
        if str(source) == str(target):
            return Value(self.b, target, self.text)
        converted = self.b.assign(target, f"{_conversion(source, target)} {self} to {target}")
        if source.kind == "float" and target.kind != "float":
            return self.b.assign(target, f"freeze {converted}")
        return converted

    def bitcast(self, type: Type) -> Value:
        """The same bits as `type`. A scalar type as wide as one lane applies to each lane."""
        if type.lanes == 1 and type.bits == self.type.bits:
            type = type.vector(self.type.lanes)
        return self.b.assign(type, f"bitcast {self} to {type}")

    # Vectors

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        if self.type.lanes != 1:
            raise TypeError(f"cannot spread {self.type} across {lanes} lanes")
        return self.b.poison(self.type.vector(lanes)).with_lane(0, self).shuffle([0] * lanes)

    def lane(self, index: Operand) -> Value:
        if self.type.lanes == 1:
            return self
        return self.b.assign(self.type.scalar, f"extractelement {self}, {self._index(index)}")

    def with_lane(self, index: Operand, lane: Value) -> Value:
        if self.type.lanes == 1:
            return lane
        return self.b.assign(self.type, f"insertelement {self}, {lane}, {self._index(index)}")

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes from this vector followed by `other`."""
        if len(lanes) == 1 and other is None:
            return self.lane(lanes[0])
        second = self.b.poison(self.type) if other is None else other
        return self.b.assign(
            self.type.vector(len(lanes)),
            f"shufflevector {self}, {second}, {self.b.vector(I32, lanes)}",
        )

    def any(self) -> Value:
        """Whether any lane of a mask is set."""
        return self.lane_bits().ne(0)

    def lane_bits(self) -> Value:
        """A mask as an unsigned integer, lane 0 in bit 0."""
        bits = Type("uint", self.type.lanes)
        return self.b.assign(bits, f"bitcast {self} to {bits}")

    # Pointers. Arithmetic and indices count in elements.

    def pointing_to(self, pointee: Type) -> Value:
        return Value(self.b, pointer(pointee), self.text)

    @property
    def pointee(self) -> Type:
        if self.type.pointee is None:
            raise TypeError(f"{self.type} is not a pointer")
        return self.type.pointee

    def load(self, lanes: int = 1, tag: str | None = None) -> Value:
        """The next `lanes` elements, which need only an element's alignment.

        Accesses with different tags are promised to touch different memory.
        """
        type = self.pointee.vector(lanes)
        return self.b.assign(type, f"load {type}, {self}, align {type.alignment}{_tbaa(tag)}")

    def store(self, value: Operand, tag: str | None = None) -> None:
        lanes = value.type.lanes if isinstance(value, Value) else 1
        value = self.b.coerce(value, self.pointee.vector(lanes))
        self.b.emit(f"store {value}, {self}, align {value.type.alignment}{_tbaa(tag)}")

    def __getitem__(self, index: Operand) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Operand, value: Operand) -> None:
        (self + index).store(value)

    def _advance(self, element: Type, count: Operand) -> Value:
        if isinstance(count, int) and count == 0:
            return self
        count = self._index(count).to(I64)
        type = self.type.vector(count.type.lanes)
        return self.b.assign(type, f"getelementptr {element}, {self}, {count}")

    def _index(self, index: Operand) -> Value:
        return index if isinstance(index, Value) else self.b.const(I64, index)


def _tbaa(tag: str | None) -> str:
    """Type-based alias analysis, with a type for each tag."""
    type = f'!{{!"{tag}", !{{!"opkiln"}}, i64 0}}'
    return f", !tbaa !{{{type}, {type}, i64 0}}" if tag else ""


def _conversion(source: Type, target: Type) -> str:
    if "ptr" in (source.kind, target.kind):
        return "ptrtoint" if source.kind == "ptr" else "inttoptr"
    if source.kind == target.kind == "float":
        return "fpext" if source.bits < target.bits else "fptrunc"
    if source.kind == "float":
        return "fptosi" if target.kind == "int" else "fptoui"
    if target.kind == "float":
        return "sitofp" if source.kind == "int" else "uitofp"
    if source.bits > target.bits:
        return "trunc"
    return "sext" if source.kind == "int" else "zext"
