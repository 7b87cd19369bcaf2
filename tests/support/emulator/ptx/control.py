"""Branches, calls, and the instructions in which threads meet."""

from __future__ import annotations

from .operands import Op
from .syntax import PTXError
from .table import instruction

MAX_LAPS = 1 << 26  # backward jumps in one call of a function by one thread
BLOCK_THREADS = "emu_special.ntid[0] * emu_special.ntid[1] * emu_special.ntid[2]"
BARRIER_RESULTS = {"popc": "{0}", "or": "{0} != 0", "and": "{0} == " + BLOCK_THREADS}
VOTE_RESULTS = {
    "ballot": "{ayes}",
    "any": "{ayes} != 0",
    "all": "{ayes} == {voters}",
    "uni": "{ayes} == 0 || {ayes} == {voters}",
}


@instruction("bra")
def branch(op: Op) -> str:
    op.take("uni")
    label, backwards = op.function.label(*op.operands(1))
    watchdog = f"if (++laps > {MAX_LAPS}) emu_endless_loop({op.line}); " if backwards else ""
    return f"{watchdog}goto {label};"


@instruction("ret", "exit")
def leave(op: Op) -> str:
    op.take("uni")
    return "goto done;" if op.name == "ret" else "emu_exit();"


@instruction("trap")
def trap(op: Op) -> str:
    return f"emu_trap({op.line});"


@instruction("call")
def call(op: Op) -> str:
    op.take("uni")
    match op.all_operands:
        case [list(results), str(name), list(arguments)]:
            pass
        case [list(results), str(name)]:
            arguments = []
        case [str(name), list(arguments)]:
            results = []
        case [str(name)]:
            results, arguments = [], []
        case _:
            raise PTXError("only direct calls are supported")
    callee = op.function.module.functions.get(name)
    if callee is None:
        raise PTXError(f"`{name}` is not defined")
    sizes = [op.function.lookup(operand).size for operand in results + arguments]
    if sizes != [parameter.size for parameter in callee.results + callee.parameters]:
        raise PTXError(f"the arguments do not match the parameters of `{name}`")
    op.function.callees.add(name)
    pointers = ", ".join(map(op.function.parameter, results + arguments)) or "0"
    return f"{op.function.module.c_name(name)}((void *[]){{{pointers}}});"


@instruction("bar", "barrier")
def barrier(op: Op) -> str:
    """A barrier is known by its line, not its number: all threads must reach the same one."""
    op.take("cta")
    op.take("aligned")
    op.need("sync")
    (operand,) = op.operands(1)
    if op.take("warp"):
        return f"emu_warp_barrier({op.read(operand, 'u32')}, {op.line});"
    return f"emu_barrier(0, {op.line});"


@instruction("bar", "barrier", types=("u32", "pred"))
def reducing_barrier(op: Op) -> str:
    op.take("cta")
    op.take("aligned")
    op.need("red")
    _, vote = op.sources("u32", "pred")
    value = BARRIER_RESULTS[op.need(*BARRIER_RESULTS)].format("t.u32")
    return f"t.u32 = emu_barrier({vote}, {op.line}); {op.result(value)}"


@instruction("shfl", types=("b32",))
def shuffle(op: Op) -> str:
    op.need("sync")
    mode = op.need("up", "down", "bfly", "idx").upper()
    arguments = ", ".join(op.sources("u32", "u32", "u32", "u32"))
    return (
        f"t.u64 = emu_shuffle(SHUFFLE_{mode}, {arguments}, {op.line}); "
        f"{op.result('t.u32')} {op.flag_result('t.u64 >> 32')}"
    )


@instruction("vote", types=("pred", "b32"))
def vote(op: Op) -> str:
    op.need("sync")
    aye, mask = op.sources("pred", "u32")
    text = VOTE_RESULTS[op.need(*VOTE_RESULTS)]
    value = text.format(ayes="t.u32", voters=f"emu_live_lanes({mask})")
    return f"t.u32 = emu_match({aye}, 1, {mask}, {op.line}); {op.result(value)}"


@instruction("match", types=("b32", "b64"))
def match_any(op: Op) -> str:
    op.need("sync")
    op.need("any")
    value, mask = op.sources(op.type, "u32")
    return op.result(f"emu_match({value}, {value}, {mask}, {op.line})", "u32")


@instruction("activemask", types=("b32",))
def active_mask(op: Op) -> str:
    op.operands(1)
    return op.result(f"emu_activemask({op.line})")
