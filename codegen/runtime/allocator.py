"""Aligned memory, with a capped free list of big blocks for reuse.

Faulting in a fresh big block takes longer than most kernels take to fill it. The list takes no
lock, so it is sound in any thread and after a fork.
"""

from __future__ import annotations

from ..llvm import BOOL, I64, PTR, U64, VOID, Function, Record, Struct, Value

#: Smaller blocks are left to `malloc`, which reuses them well.
BIG = 1 << 17
_MAX_KEPT_BYTES = 1 << 28
_SLOTS = 64
_ALIGNMENT = 64
_HUGE_PAGES_FROM, _MADV_HUGEPAGE, _PAGE = 1 << 22, 14, 4096
_MADV_DONTNEED, _LARGEST_PAGE = 4, 1 << 16

#: What lies just before each block.
_HEADER = Struct(start=PTR, capacity=I64)
#: Each of `hints` is the capacity of the block that was last put in that slot.
_FREE_LIST = Struct(slots=(PTR, _SLOTS), hints=(I64, _SLOTS), bytes=I64, victim=I64)


def acquire(size: Value) -> Value:
    """Null if there is no memory."""
    return size.b.helper("acquire", PTR, _acquire, size)


def give_back(block: Value) -> None:
    block.b.helper("give_back", VOID, _give_back, block)


def flush(b: Function) -> None:
    """Free every block that is kept for reuse."""
    _shrink_to(b, b.const(I64, 0))


def drop_pages(block: Value, size: Value) -> Value:
    """Whether a big block now reads as zeros. Only those at its two ends take memory."""
    b = block.b
    if not b.module.system.has_madvise:
        return b.const(BOOL, False)
    head, tail = -block.to(I64) & _LARGEST_PAGE - 1, (block.to(I64) + size) & _LARGEST_PAGE - 1
    b.libc("memset", block, 0, head)
    b.libc("memset", block + (size - tail), 0, tail)
    return b.libc("madvise", block + head, size - head - tail, _MADV_DONTNEED).eq(0)


def capacity(block: Value) -> Value:
    return _HEADER.at(block, -1)["capacity"]


def _free_list(b: Function) -> Record:
    return _FREE_LIST.static(b, "block_store")


def _acquire(b: Function, size: Value) -> Value:
    with b.if_(size.to(U64) > 1 << 62):
        b.return_(0)
    with b.if_(size >= BIG), b.loop(_SLOTS) as n:
        with b.if_(_suits(b.atomic_load(_free_list(b).field("hints") + n), size)):
            with b.if_((block := _take(b, n)).ne(0)):
                with b.if_(_suits(capacity(block), size)):
                    b.return_(block)
                _put(b, n, block)
    # A load waits for a recent store to the same offset in any page ("4K aliasing"). That is every
    # load, if a result starts a little further into its page than the operands, as after `malloc`.
    alignment = b.select(size >= BIG, b.const(I64, _PAGE), _ALIGNMENT)
    padded = size + _HEADER.size + alignment
    start = b.variable(b.libc("malloc", padded))
    with b.if_(start.value.eq(0), rare=True):
        flush(b)
        start.value = b.libc("malloc", padded)
        with b.if_(start.value.eq(0)):
            b.return_(0)
    block = _aligned(start.value + _HEADER.size, alignment)
    _HEADER.at(block, -1).set(start=start.value, capacity=size)
    if b.module.system.has_madvise:
        with b.if_(size >= _HUGE_PAGES_FROM):
            b.libc("madvise", block, size, _MADV_HUGEPAGE)
    return block


def _suits(capacity: Value, size: Value) -> Value:
    return (size <= capacity) & (capacity <= size + (size >> 2))


def _give_back(b: Function, block: Value) -> None:
    with b.if_(block.eq(0)):
        b.return_()
    with b.if_((capacity(block) < BIG) | (capacity(block) > _MAX_KEPT_BYTES)):
        _free(block)
        b.return_()
    _shrink_to(b, _MAX_KEPT_BYTES - capacity(block))
    with b.loop(_SLOTS) as n, b.if_(b.atomic_load(_free_list(b).field("slots") + n).eq(0)):
        _put(b, n, block)
        b.return_()
    _put(b, _victim(b), block)


def _take(b: Function, n: Value) -> Value:
    """Empty one slot, and return what it held."""
    slot, block = _free_list(b).field("slots") + n, b.variable(0, PTR)
    with b.if_(b.atomic_load(slot).ne(0)):
        block.value = b.atomic("xchg", slot, 0)
        with b.if_(block.value.ne(0)):
            b.atomic("sub", _free_list(b).field("bytes"), capacity(block.value))
    return block.value


def _put(b: Function, n: Value, block: Value) -> None:
    """Fill one slot, and free what it held."""
    b.atomic("add", _free_list(b).field("bytes"), capacity(block))
    b.atomic("xchg", _free_list(b).field("hints") + n, capacity(block))
    evicted = b.atomic("xchg", _free_list(b).field("slots") + n, block)
    with b.if_(evicted.ne(0)):
        b.atomic("sub", _free_list(b).field("bytes"), capacity(evicted))
        _free(evicted)


def _shrink_to(b: Function, size: Value) -> None:
    with b.loop(_SLOTS), b.if_(b.atomic_load(_free_list(b).field("bytes")) > size):
        block = _take(b, _victim(b))
        with b.if_(block.ne(0)):
            _free(block)


def _victim(b: Function) -> Value:
    return b.atomic("add", _free_list(b).field("victim"), 1) & (_SLOTS - 1)


def _free(block: Value) -> None:
    block.b.libc("free", _HEADER.at(block, -1)["start"])


def _aligned(address: Value, alignment: Value) -> Value:
    return address + (-address.to(I64) & (alignment - 1))
