"""What a PTX module is made of: its tree, its types and its literals.

The nodes are plain named tuples: the translator starts once for each module, and importing
`dataclasses` or `typing` would take longer than translating a small kernel.
"""

from __future__ import annotations

import struct
from collections import namedtuple

SIGNED = ("s8", "s16", "s32", "s64")
UNSIGNED = ("u8", "u16", "u32", "u64")
BITS = ("b8", "b16", "b32", "b64")
INTEGERS = SIGNED + UNSIGNED
HALVES = ("f16", "bf16")
FLOATS = (*HALVES, "f32", "f64")
PAIRS = ("f16x2", "bf16x2")
WIDTH = {name: int(name.lstrip("subf")) for name in INTEGERS + BITS + FLOATS}
WIDTH |= {"f16x2": 32, "bf16x2": 32, "pred": 8}

Module = namedtuple("Module", "version target variables functions")
# `body` is a block: a list of variables, labels, instructions and inner blocks.
Function = namedtuple("Function", "name is_kernel results parameters limits body line")
# `size` is in bytes, and 0 for dynamic shared memory.
Variable = namedtuple("Variable", "name space size align initial line")
Label = namedtuple("Label", "name")
# An operand is a name or literal, an `Address`, or a list of operands from `{a, b}` or `(a, b)`.
# `flag` is the `p` of a destination `d|p`.
Instruction = namedtuple("Instruction", "guard opcode operands flag line")
Address = namedtuple("Address", "base offset")


class PTXError(Exception):
    """PTX that is malformed, or that the emulator does not cover."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def is_literal(text: str) -> bool:
    return text[0] in "-0123456789"


def integer(text: str) -> int:
    digits = text.removesuffix("U")
    octal = digits.lstrip("-").startswith("0") and digits.lstrip("-").isdigit()
    return int(digits, 8 if octal else 0)


def literal_bits(text: str, kind: str) -> int:
    """The bits of a literal, as a value of type `kind`."""
    written = {"0f": "f32", "0d": "f64"}.get(text[:2].lower())
    if written and (kind == written or kind not in FLOATS):
        return int(text[2:], 16)
    if kind in ("f32", "f64"):
        value = float_value(int(text[2:], 16), written) if written else float(text)
        return int.from_bytes(struct.pack("<f" if kind == "f32" else "<d", value), "little")
    return integer(text) % (1 << WIDTH[kind])


def float_value(bits: int, kind: str) -> float:
    data = bits.to_bytes(WIDTH[kind] // 8, "little")
    return struct.unpack("<f" if kind == "f32" else "<d", data)[0]
