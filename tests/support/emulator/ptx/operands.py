"""One instruction as a rule sees it: its modifiers, and its operands as C expressions."""

from __future__ import annotations

import math

from .syntax import (
    HALVES,
    WIDTH,
    Address,
    Instruction,
    PTXError,
    float_value,
    is_literal,
    literal_bits,
)

FRACTION_BITS = {"f16": 10, "bf16": 7}
LANE_BIT = "(1U << emu_special.laneid)"
SPECIAL = {
    **{
        f"%{name}.{axis}": f"emu_special.{name}[{index}]"
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for index, axis in enumerate("xyz")
    },
    **{f"%{name}": f"emu_special.{name}" for name in ("laneid", "warpid", "dynamic_smem_size")},
    "%lanemask_eq": LANE_BIT,
    "%lanemask_lt": f"({LANE_BIT} - 1)",
    "%lanemask_le": f"(2 * {LANE_BIT} - 1)",
    "%lanemask_ge": f"(-{LANE_BIT})",
    "%lanemask_gt": f"(-2 * {LANE_BIT})",
    "WARP_SZ": "32",
}


def unsigned(kind: str) -> str:
    """The type that holds the bits of a `kind`."""
    return kind if kind == "pred" else f"u{WIDTH[kind]}"


def c_type(kind: str) -> str:
    """The C type, and the field of `Register`, that stores a `kind`."""
    return kind if kind[0] in "su" or kind in ("f32", "f64") else unsigned(kind)


def decode(stored: str, kind: str) -> str:
    """A stored value as a number. The 16-bit floats are computed with as f64."""
    return f"emu_widen({stored}, {FRACTION_BITS[kind]})" if kind in HALVES else stored


def encode(number: str, kind: str) -> str:
    return f"emu_narrow({number}, {FRACTION_BITS[kind]})" if kind in HALVES else number


def constant(text: str, kind: str) -> str:
    bits = literal_bits(text, kind)
    if kind == "pred":
        return str(int(bits != 0))
    if kind not in ("f32", "f64"):
        return f"(({c_type(kind)}){bits:#x}UL)"
    value = float_value(bits, kind)
    if math.isfinite(value):
        return f"(({kind}){value.hex()})"
    return f"((Register){{.u64 = {bits:#x}UL}}.{kind})"


class Op:
    def __init__(self, instruction: Instruction, function) -> None:
        self.name, *self.modifiers = instruction.opcode.split(".")
        self.flag = instruction.flag
        self.line = instruction.line
        self.function = function
        self.all_operands = instruction.operands
        self.type = next((word for word in reversed(self.modifiers) if word in WIDTH), None)
        if self.type:
            self.take(self.type)
            self.bits = WIDTH[self.type]
            self.signed = self.type[0] == "s"

    def take(self, *choices: str) -> str | None:
        """Removes and returns the first modifier that is one of `choices`."""
        for word in self.modifiers:
            if word in choices:
                self.modifiers.remove(word)
                return word
        return None

    def need(self, *choices: str) -> str:
        word = self.take(*choices)
        if word is None:
            raise PTXError("expected one of " + ", ".join(f".{choice}" for choice in choices))
        return word

    def operands(self, count: int) -> list:
        if len(self.all_operands) != count:
            raise PTXError(f"expected {count} operands, found {len(self.all_operands)}")
        return self.all_operands

    def sources(self, *kinds: str) -> list[str]:
        """All operands after the destination, read with these types."""
        _, *operands = self.operands(1 + len(kinds))
        return [self.read(operand, kind) for operand, kind in zip(operands, kinds, strict=True)]

    def result(self, value: str, kind: str | None = None) -> str:
        return self.write(self.all_operands[0], kind or self.type, value)

    def flag_result(self, value: str) -> str:
        """Sets the `p` of a destination `d|p`, if there is one."""
        flag, self.flag = self.flag, None
        return self.write(flag, "pred", value) if flag else ""

    def read(self, operand, kind: str) -> str:
        if not isinstance(operand, str):
            raise PTXError("expected a register or a number")
        if operand[0] == "!":
            return f"(!{self.read(operand[1:], kind)})"
        if is_literal(operand):
            return decode(constant(operand, kind), kind)
        if operand in SPECIAL:
            return f"(({c_type(kind)}){SPECIAL[operand]})"
        if self.function.lookup(operand).space != "reg":
            return f"(({c_type(kind)}){self.function.address_of(operand)})"
        return decode(f"{self.function.register(operand)}.{c_type(kind)}", kind)

    def read_bits(self, operand, kind: str) -> str:
        """Reads without interpreting, so that a NaN keeps its payload."""
        if isinstance(operand, str) and is_literal(operand) and kind != "pred":
            operand = str(literal_bits(operand, kind))
        return self.read(operand, unsigned(kind))

    def write(self, operand, kind: str, value: str) -> str:
        if operand == "_":
            return ""
        if not isinstance(operand, str):
            raise PTXError("expected a register as the destination")
        return f"{self.function.register(operand)}.{c_type(kind)} = {encode(value, kind)};"

    def write_extended(self, operand, kind: str, value: str) -> str:
        """Loads and conversions fill a register that may be wider than their type."""
        return self.write(operand, "u64", f"({c_type(kind)})({value})")

    def address(self, operand) -> str:
        if not isinstance(operand, Address):
            raise PTXError("expected an address")
        kind = "u64"
        if not is_literal(operand.base):
            variable = self.function.lookup(operand.base)
            kind = f"u{8 * variable.size}" if variable.space == "reg" else kind
        base = self.read(operand.base, kind)
        return f"{base} + {operand.offset}L" if operand.offset else base
