"""Tensor cores, and the copies that feed them. `driver/matrices.c` has the layouts."""

from __future__ import annotations

from .operands import Op
from .syntax import PTXError
from .table import instruction


@instruction("mma", types=("f32", "s32"))
def multiply(op: Op) -> str:
    shape, kinds = ("m16n8k16", ("f16", "bf16")) if op.type == "f32" else ("m16n8k32", ("s8", "u8"))
    for word in ("sync", "aligned", shape, "row", "col", op.type):
        op.need(word)
    types = ", ".join(f"MMA_{op.need(*kinds).upper()}" for _ in range(2))
    results, a, b, c = operands = op.operands(4)
    if [len(x) if isinstance(x, list) else 0 for x in operands] != [4, 4, 2, 4]:
        raise PTXError("expected fragments of 4, 4, 2 and 4 registers")
    given = [*(op.read_bits(x, "b32") for x in a + b), *(op.read_bits(x, op.type) for x in c)]
    filling = " ".join(f"vector[{n}].u32 = {x};" for n, x in enumerate(given))
    return f"{filling} emu_mma({types}, vector, {op.line}); {_written(op, results, 6)}"


@instruction("ldmatrix", types=("b16",))
def load_matrices(op: Op) -> str:
    for word in ("sync", "aligned", "m8n8", "x4", "shared"):
        op.need(word)
    (results, address), transposes = op.operands(2), bool(op.take("trans"))
    call = f"emu_ldmatrix({op.address(address)}, {transposes:d}, vector, {op.line});"
    return f"{call} {_written(op, results, 0)}"


@instruction("cp")
def copy(op: Op) -> str:
    op.need("async")
    if op.take("commit_group"):
        return "emu_commit_copies();"
    if op.take("wait_group"):
        return f"emu_wait_for_copies({op.read(*op.operands(1), 'u32')}, {op.line});"
    for word in ("cg", "shared", "global"):
        op.need(word)
    target, source, size, read = op.operands(4)
    if size != "16":
        raise PTXError("`.cg` copies 16 bytes")
    places = f"{op.address(target)}, {op.address(source)}"
    return f"emu_copy_async({places}, 16, {op.read(read, 'u32')}, {op.line});"


def _written(op: Op, registers: list, first: int) -> str:
    return " ".join(op.write(x, "u32", f"vector[{n}].u32") for n, x in enumerate(registers, first))
