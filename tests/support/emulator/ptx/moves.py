"""Moves, comparisons and selection."""

from __future__ import annotations

from .floats import flushed
from .operands import Op, unsigned
from .syntax import BITS, FLOATS, INTEGERS, WIDTH, PTXError
from .table import instruction

EQUALITY = {"eq": "{0} == {1}", "ne": "{0} != {1}"}
ORDER = {"lt": "{0} < {1}", "le": "{0} <= {1}", "gt": "{0} > {1}", "ge": "{0} >= {1}"}
INTEGER_TESTS = EQUALITY | ORDER | dict(zip(("lo", "ls", "hi", "hs"), ORDER.values(), strict=True))
FLOAT_TESTS = ORDER | {
    "eq": "{0} == {1}",
    "ne": "{0} < {1} || {0} > {1}",
    "equ": "!({0} < {1} || {0} > {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "{0} == {0} && {1} == {1}",
    "nan": "{0} != {0} || {1} != {1}",
}
COMBINERS = {"and": "&", "or": "|", "xor": "^"}


@instruction("mov", types=tuple(WIDTH))
def move(op: Op) -> str:
    target, source = op.operands(2)
    kind = unsigned(op.type)
    if isinstance(source, list):
        bits = _part_bits(op, source)
        parts = (f"(u64){op.read(x, f'u{bits}')} << {bits * i}" for i, x in enumerate(source))
        return op.result(" | ".join(parts), kind)
    if isinstance(target, list):
        bits = _part_bits(op, target)
        parts = (op.write(x, f"u{bits}", f"t.u64 >> {bits * i}") for i, x in enumerate(target))
        return f"t.u64 = {op.read(source, kind)}; " + " ".join(parts)
    return op.result(op.read_bits(source, op.type), kind)


def _part_bits(op: Op, parts: list) -> int:
    if len(parts) not in (2, 4) or op.bits < 8 * len(parts):
        raise PTXError(f"cannot split {op.bits} bits in {len(parts)}")
    return op.bits // len(parts)


@instruction("selp", types=INTEGERS + BITS + FLOATS)
def select(op: Op) -> str:
    _, a, b, condition = op.operands(4)
    a, b = op.read_bits(a, op.type), op.read_bits(b, op.type)
    return op.result(f"{op.read(condition, 'pred')} ? {a} : {b}", unsigned(op.type))


@instruction("setp", types=INTEGERS + BITS + FLOATS)
def set_predicate(op: Op) -> str:
    test, combine = _comparison(op)
    if not op.flag:
        return op.result(f"({test}){combine}", "pred")
    both = f"t.u8 = ({test}){combine}; {op.flag_result(f'(!({test})){combine}')}"
    return f"{both} {op.result('t.u8', 'pred')}"


@instruction("set", types=INTEGERS + BITS + FLOATS)
def set_number(op: Op) -> str:
    kind = op.need("u32", "s32", "f32")
    test, combine = _comparison(op)
    return op.result(f"(({test}){combine}) ? {1 if kind == 'f32' else -1} : 0", kind)


def _comparison(op: Op) -> tuple[str, str]:
    """The test, and the C that combines it with a further predicate, if there is one."""
    tests = FLOAT_TESTS if op.type in FLOATS else INTEGER_TESTS
    test, ftz, combiner = tests[op.need(*tests)], op.take("ftz"), op.take(*COMBINERS)
    a, b, *rest = op.sources(op.type, op.type, *(["pred"] if combiner else []))
    combine = f" {COMBINERS[combiner]} {rest[0]}" if combiner else ""
    return test.format(flushed(a, op.type, ftz), flushed(b, op.type, ftz)), combine
