"""Loads, stores, atomics and address conversions."""

from __future__ import annotations

from .operands import Op, c_type, decode, encode, unsigned
from .syntax import BITS, FLOATS, INTEGERS, PAIRS, Address, PTXError
from .table import instruction

DATA = INTEGERS + BITS + FLOATS + PAIRS
SPACES = ("global", "shared", "shared::cta", "local", "const")
WINDOWS = {"SHARED": "SHARED_WINDOW", "LOCAL": "LOCAL_WINDOW"}
ORDERS = ("volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
SCOPES = ("cta", "gpu", "sys", "gl")
CACHE_HINTS = (
    *("weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"),
    *("L1::evict_normal", "L1::evict_first", "L1::evict_last", "L1::no_allocate"),
    *("L2::64B", "L2::128B", "L2::256B"),
)
UPDATES = {
    "add": "{old} + {0}",
    "and": "{old} & {0}",
    "or": "{old} | {0}",
    "xor": "{old} ^ {0}",
    "min": "{old} < {0} ? {old} : {0}",
    "max": "{old} > {0} ? {old} : {0}",
    "inc": "{old} >= {0} ? 0 : {old} + 1",
    "dec": "{old} == 0 || {old} > {0} ? {0} : {old} - 1",
    "exch": "{0}",
    "cas": "{old} == {0} ? {1} : {old}",
}


@instruction("ld", "ldu", types=DATA)
def load(op: Op) -> str:
    target, address = op.operands(2)
    targets = _elements(op, target)
    size = len(targets) * op.bits // 8
    if op.take("param"):
        pointer = _parameter(op, address, size)
    else:
        pointer = f"emu_load({_place(op, address, size)}, {_is_strong(op):d}, {op.line})"
    kind = op.type if op.signed else unsigned(op.type)
    if len(targets) == 1:
        return op.write_extended(targets[0], kind, f"*({kind} *)({pointer})")
    writes = (op.write_extended(x, kind, f"(({kind} *)p)[{i}]") for i, x in enumerate(targets))
    return f"p = {pointer}; " + " ".join(writes)


@instruction("st", types=DATA)
def store(op: Op) -> str:
    address, source = op.operands(2)
    values = [op.read_bits(element, op.type) for element in _elements(op, source)]
    size = len(values) * op.bits // 8

    def fill(pointer: str) -> str:
        return " ".join(f"((u{op.bits} *)({pointer}))[{i}] = {x};" for i, x in enumerate(values))

    if op.take("param"):
        return fill(_parameter(op, address, size))
    place = _place(op, address, size)
    return f"{fill('vector')} emu_store({place}, {_is_strong(op):d}, {op.line}, vector);"


@instruction("atom", "red", types=INTEGERS + BITS + FLOATS)
def atomic(op: Op) -> str:
    update = op.need("add") if op.type in FLOATS else op.need(*UPDATES)
    operands = op.operands(2 + (op.name == "atom") + (update == "cas"))
    target, address, *sources = operands if op.name == "atom" else ["_", *operands]
    op.take("noftz")
    _is_strong(op)
    place, stored = _place(op, address, op.bits // 8), c_type(op.type)
    old, values = decode(f"t.{stored}", op.type), [op.read(x, op.type) for x in sources]
    new = UPDATES[update].format(*values, old=old)
    if op.type == "f32" and place.startswith("GLOBAL"):
        new = f"emu_flush_f32(emu_flush_f32({old}) + emu_flush_f32({values[0]}))"
    return (
        f"p = emu_update({place}, {op.line}); t.{stored} = *({stored} *)p; "
        f"*({stored} *)p = {encode(new, op.type)}; {op.write(target, stored, f't.{stored}')}"
    )


@instruction("cvta", types=("u64",))
def convert_address(op: Op) -> str:
    (address,) = op.sources("u64")
    sign = "-" if op.take("to") else "+"
    window = WINDOWS.get(_space(op.need(*SPACES)))
    return op.result(f"{address} {sign} {window}" if window else address)


@instruction("membar", "fence")
def fence(op: Op) -> str:
    """Threads run one at a time, so memory is always in order."""
    op.take(*ORDERS)
    op.need(*SCOPES)
    return ";"


def _elements(op: Op, operand) -> list:
    count = int((op.take("v2", "v4") or "v1")[1:])
    elements = operand if isinstance(operand, list) else [operand]
    if len(elements) != count:
        raise PTXError(f"expected {count} elements, found {len(elements)}")
    return elements


def _space(modifier: str | None) -> str:
    return (modifier or "generic").removesuffix("::cta").upper()


def _place(op: Op, address, size: int) -> str:
    """The space, address and size that each checked access starts with."""
    space = _space(op.take(*SPACES))
    if space in ("SHARED", "GENERIC"):
        op.function.module.granule = min(op.function.module.granule, size)
    return f"{space}, {op.address(address)}, {size}"


def _is_strong(op: Op) -> bool:
    """Takes the modifiers about ordering and caching, none of which changes a value here."""
    while op.take(*CACHE_HINTS, *SCOPES):
        pass
    return bool(op.take(*ORDERS))


def _parameter(op: Op, address, size: int) -> str:
    if not isinstance(address, Address):
        raise PTXError("expected an address")
    pointer = op.function.parameter(address.base)
    if not 0 <= address.offset <= op.function.lookup(address.base).size - size:
        raise PTXError(f"the access lies outside `{address.base}`")
    return f"{pointer} + {address.offset}"
