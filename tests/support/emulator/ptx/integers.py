"""Integer arithmetic, logic and bit operations. The C is compiled with wrapping overflow."""

from __future__ import annotations

from .operands import Op, unsigned
from .syntax import BITS, INTEGERS, SIGNED
from .table import instruction

WORDS = ("b32", "b64")
NUMBERS = ("u32", "u64", "s32", "s64")


def formula(name: str, types: tuple[str, ...], sources: str, text: str, result: str = "") -> None:
    """Adds an instruction that is one C expression. `T` stands for the instruction's type."""

    @instruction(name, types=types)
    def rule(op: Op) -> str:
        values = op.sources(*sources.replace("T", op.type).split())
        return op.result(text.format(*values, bits=op.bits, signed=int(op.signed)), result)


formula("neg", SIGNED, "T", "-{0}")
formula("abs", SIGNED, "T", "{0} < 0 ? -{0} : {0}")
formula("min", INTEGERS, "T T", "{0} < {1} ? {0} : {1}")
formula("max", INTEGERS, "T T", "{0} > {1} ? {0} : {1}")
formula("sad", INTEGERS, "T T T", "{2} + ({0} < {1} ? {1} - {0} : {0} - {1})")
# Division never traps on a GPU. What a zero divisor gives is unspecified.
formula("div", INTEGERS, "T T", "!{1} ? -1 : {signed} && {1} == -1 ? -{0} : {0} / {1}")
formula("rem", INTEGERS, "T T", "!{1} ? -1 : {signed} && {1} == -1 ? 0 : {0} % {1}")
formula("and", (*BITS, "pred"), "T T", "{0} & {1}")
formula("or", (*BITS, "pred"), "T T", "{0} | {1}")
formula("xor", (*BITS, "pred"), "T T", "{0} ^ {1}")
formula("not", BITS, "T", "~{0}")
formula("not", ("pred",), "T", "!{0}")
formula("cnot", BITS, "T", "!{0}")
formula("shl", BITS, "T u32", "{1} < {bits} ? {0} << {1} : 0")
formula("shr", BITS + INTEGERS, "T u32", "{1} < {bits} ? {0} >> {1} : -({0} < 0)")
formula("popc", WORDS, "T", "__builtin_popcountl({0})", "u32")
formula("clz", WORDS, "T", "{0} ? __builtin_clzl({0}) - (64 - {bits}) : {bits}", "u32")
formula("brev", WORDS, "T", "emu_brev({0}, {bits})")
formula("bfe", NUMBERS, "T u32 u32", "emu_bfe({0}, {1}, {2}, {bits}, {signed})")
formula("bfi", WORDS, "T T u32 u32", "emu_bfi({0}, {1}, {2}, {3}, {bits})")
formula("prmt", ("b32",), "T T T", "emu_prmt({0}, {1}, {2})")
formula("lop3", ("b32",), "T T T T", "emu_lop3({0}, {1}, {2}, {3})")


@instruction("bfind", types=NUMBERS)
def find_bit(op: Op) -> str:
    (a,) = op.sources(op.type)
    as_shift = bool(op.take("shiftamt"))
    return op.result(f"emu_bfind({a}, {op.bits}, {op.signed:d}, {as_shift:d})", "u32")


@instruction("shf", types=("b32",))
def funnel_shift(op: Op) -> str:
    low, high, amount = op.sources("u32", "u32", "u32")
    wraps = op.need("wrap", "clamp") == "wrap"
    amount = f"({amount} & 31)" if wraps else f"({amount} < 32 ? {amount} : 32)"
    both = f"((u64){high} << 32 | {low})"
    left = op.need("l", "r") == "l"
    return op.result(f"{both} << {amount} >> 32" if left else f"{both} >> {amount}")


@instruction("add", "sub", "addc", "subc", types=INTEGERS)
def add(op: Op) -> str:
    sign = "+" if op.name.startswith("add") else "-"
    if op.take("sat"):
        a, b = op.sources(op.type, op.type)
        return op.result(f"emu_clamp((s128){a} {sign} {b}, {op.bits}, {op.signed:d})")
    a, b = op.sources(unsigned(op.type), unsigned(op.type))
    return _sum(op, a, sign, b, op.type)


@instruction("mul", "mul24", types=INTEGERS)
def multiply(op: Op) -> str:
    return op.result(*_product(op, *op.sources(op.type, op.type)))


@instruction("mad", "madc", "mad24", types=INTEGERS)
def multiply_add(op: Op) -> str:
    _, a, b, c = op.operands(4)
    product, kind = _product(op, op.read(a, op.type), op.read(b, op.type))
    return _sum(op, f"({unsigned(kind)})({product})", "+", op.read(c, unsigned(kind)), kind)


def _product(op: Op, a: str, b: str) -> tuple[str, str]:
    """The part of the product that the instruction asks for, and its type."""
    double = f"{op.type[0]}{2 * op.bits}"
    if op.name.endswith("24"):
        a, b = (f"({op.type})({x} << 8) >> 8" for x in (a, b))
        shift = 16 if op.need("lo", "hi") == "hi" else 0
        return f"({double})({a}) * ({b}) >> {shift}", op.type
    part = op.need("lo", "hi", "wide") if op.bits < 64 else op.need("lo", "hi")
    if part == "lo":
        return f"{a} * {b}", op.type
    if part == "hi":
        return f"({double}){a} * {b} >> {op.bits}", op.type
    return f"({double}){a} * {b}", double


def _sum(op: Op, a: str, sign: str, b: str, kind: str) -> str:
    """Adds or subtracts unsigned values, reading and setting the carry where asked to."""
    total = f"{a} {sign} {b} {sign} carry" if op.name.endswith("c") else f"{a} {sign} {b}"
    if not op.take("cc"):
        return op.result(total, kind)
    return f"wide = (u128){total}; carry = wide >> {op.bits} & 1; {op.result('wide', kind)}"


@instruction("dp4a", "dp2a", types=("u32", "s32"))
def dot_product(op: Op) -> str:
    """The sum of products of the parts of `a` with bytes of `b`, and `c`."""
    count, skipped = (4, 0) if op.name == "dp4a" else (2, 2 * (op.need("lo", "hi") == "hi"))
    first, bits = op.need("u32", "s32")[0], 32 // count
    a, b, c = op.sources("u32", "u32", "u32")
    products = (
        f"(u32)({first}{bits})({a} >> {bits * n}) * ({op.type[0]}8)({b} >> {8 * (n + skipped)})"
        for n in range(count)
    )
    return op.result(" + ".join([c, *products]), "u32")
