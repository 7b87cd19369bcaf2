"""Floating-point arithmetic, and conversions.

An `.approx` instruction gives the C library's answer, which is within the error that PTX allows
but is not the GPU's answer.
"""

from __future__ import annotations

from .operands import Op, encode
from .syntax import FLOATS, INTEGERS, WIDTH, PTXError
from .table import instruction

ROUNDINGS = ("rn", "rz", "rm", "rp")
TO_WHOLE = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}

# Name: (number of sources, C). `{f}` is the suffix of the C function for the type.
FORMULAS = {
    "add": (2, "{0} + {1}"),
    "sub": (2, "{0} - {1}"),
    "mul": (2, "{0} * {1}"),
    "div": (2, "{0} / {1}"),
    "fma": (3, "__builtin_fma{f}({0}, {1}, {2})"),
    "mad": (3, "__builtin_fma{f}({0}, {1}, {2})"),
    "neg": (1, "-{0}"),
    "abs": (1, "__builtin_fabs{f}({0})"),
    "copysign": (2, "__builtin_copysign{f}({1}, {0})"),
    "rcp": (1, "1 / {0}"),
    "sqrt": (1, "__builtin_sqrt{f}({0})"),
    "rsqrt": (1, "1 / __builtin_sqrt({0})"),
    "ex2": (1, "__builtin_exp2{f}({0})"),
    "lg2": (1, "__builtin_log2{f}({0})"),
    "sin": (1, "__builtin_sin{f}({0})"),
    "cos": (1, "__builtin_cos{f}({0})"),
    "tanh": (1, "__builtin_tanh{f}({0})"),
}
CLASSES = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "!!__builtin_isinf({0})",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    "normal": "{0} == 0 || __builtin_isnormal({0})",
    "subnormal": "{0} != 0 && __builtin_isfinite({0}) && !__builtin_isnormal({0})",
}


def flushed(value: str, kind: str, ftz: str | None) -> str:
    """The value with subnormals as zero, if the instruction has `.ftz`."""
    if ftz and kind == "f16":
        raise PTXError("`.ftz` is not supported for f16")
    return f"emu_flush_{kind}({value})" if ftz and kind in ("f32", "f64") else value


def rounded(statement: str, rounding: str | None) -> str:
    """Relies on the C being compiled without optimisation, which would reorder these."""
    if rounding in (None, "rn"):
        return statement
    return f"emu_round(ROUND_{rounding.upper()}); {statement} emu_round(ROUND_RN);"


@instruction(*FORMULAS, types=FLOATS)
def arithmetic(op: Op) -> str:
    count, text = FORMULAS[op.name]
    ftz, approximate = op.take("ftz"), op.take("approx", "full")
    sources = [flushed(source, op.type, ftz) for source in op.sources(*[op.type] * count)]
    value = text.format(*sources, f="f" if op.type == "f32" else "")
    value = flushed(value, op.type, ftz)
    if approximate and ftz and op.type == "f64":
        value = f"emu_upper_word({value})"  # only a seed for Newton's method
    if op.take("sat"):
        value = f"emu_saturate({value})"
    return rounded(op.result(value), op.take(*ROUNDINGS))


@instruction("min", "max", types=FLOATS)
def extreme(op: Op) -> str:
    ftz, keep_nan = op.take("ftz"), bool(op.take("NaN"))
    a, b = (flushed(source, op.type, ftz) for source in op.sources(op.type, op.type))
    return op.result(f"emu_{op.name}({a}, {b}, {keep_nan:d})")


@instruction("testp", types=("f32", "f64"))
def classify(op: Op) -> str:
    return op.result(CLASSES[op.need(*CLASSES)].format(*op.sources(op.type)), "pred")


@instruction("cvt", types=INTEGERS + FLOATS)
def convert(op: Op) -> str:
    if pair := op.take("f16x2", "bf16x2"):
        high, low = (encode(value, pair[:-2]) for value in op.sources("f32", "f32"))
        return rounded(op.result(f"(u32){high} << 16 | {low}", "u32"), op.need("rn", "rz"))

    target, source = op.need(*INTEGERS, *FLOATS), op.type
    ftz, saturate = op.take("ftz"), op.take("sat")
    (value,) = op.sources(source)
    value = flushed(value, source, ftz if source == "f32" else None)
    if source in FLOATS:
        whole = op.need(*TO_WHOLE) if target in INTEGERS else op.take(*TO_WHOLE)
        value = f"__builtin_{TO_WHOLE[whole]}({value})" if whole else value
    if target in INTEGERS:
        value = _to_integer(value, source, target, bool(saturate))
        return op.write_extended(op.all_operands[0], target, value)

    value = flushed(value, target, ftz if target == "f32" else None)
    if saturate:
        value = f"emu_saturate({value})"
    return rounded(op.result(value, target), op.take(*ROUNDINGS))


def _to_integer(value: str, source: str, target: str, saturate: bool) -> str:
    bits, signed = WIDTH[target], target[0] == "s"
    if source in FLOATS:
        for_nan = 1 << (bits - 1) if source == "f64" or bits == 64 else 0
        return f"emu_to_integer({value}, {bits}, {signed:d}, {for_nan}UL)"
    return f"emu_clamp({value}, {bits}, {signed:d})" if saturate else value
