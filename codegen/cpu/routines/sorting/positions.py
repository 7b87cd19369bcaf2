"""Finds the positions that sort or partition rows. Equal elements keep their order.

Each key and its index are packed into one word of the target, and the words are sorted. If they do
not fit, the key's low bits are dropped, and only the runs that tie are sorted again by those. Keys
of a small span are counted instead, and those of a short row are ranked by comparing all pairs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .... import abi
from ....llvm import BOOL, I64, PTR, U64, VOID, Function, Record, Type, Value
from ..library import in_library
from ..strips import Extremes, count_of, lanes_of, reduced, strips, trailing_zeros
from .jobs import BATCH, JOB, each_batch, run_job, run_tasks
from .keys import Coding, trend
from .quicksort import quicksort, sort_keys

#: The lanes of the vectors that rank short rows.
_RANKED = (8, 32)
_COUNTED_SPAN = 1024


@in_library(VOID, PTR)
def sort_positions(b: Function, word: Type, call: Value) -> None:
    def rows(b: Function, job: Record, begin: Value, end: Value) -> None:
        with b.if_(job["size"] <= _RANKED[-1]):
            _short_rows(b, word, job, begin, end)
        with b.else_():
            _long_rows(b, word, job, begin, end)

    run_job(b, call, rows)


def _short_rows(b: Function, word: Type, job: Record, begin: Value, end: Value) -> None:
    size, coding, keys = job["size"], Coding(job, word), b.array(word, BATCH + _RANKED[-1])
    with each_batch(job, word, I64, begin, end, together=True) as (source, target, count):
        for strip in strips(0, count, lanes_of(b, word)):
            strip.store(keys, coding.key(strip.load(source)))
        (keys + count).store(b.const(word.vector(_RANKED[-1]), 0))
        for fewer, lanes in zip((0, *_RANKED), _RANKED, strict=False):
            with b.if_((size > fewer) & (size <= lanes)), b.loop(count, step=size) as start:
                _rank(keys + start, target + start, size, lanes)


def _rank(keys: Value, target: Value, size: Value, lanes: int) -> None:
    """An element's place is the number of smaller keys, and of equal ones before it."""
    b, row, one = size.b, keys.load(lanes), size.like(1)
    with b.loop(size) as i:
        smaller, equal = (x.lane_bits().to(I64) for x in (row < keys[i], row.eq(keys[i])))
        before = (smaller & ((one << size) - 1)) | (equal & ((one << i) - 1))
        target[b.intrinsic("ctpop", before)] = i


def _long_rows(b: Function, word: Type, job: Record, begin: Value, end: Value) -> None:
    size, coding, width = job["size"], Coding(job, word), lanes_of(b, I64)

    def pack_task(b: Function, address: Value, task: Value, tasks: Value) -> None:
        job = JOB.at(address)
        source, words = job["source"].pointing_to(word), job["keys"].pointing_to(I64)
        packing = _Packing(job, word, job["dropped"])
        for strip in strips(*abi.share(job["size"], task, tasks), width):
            indices = strip.start + b.vector(I64, range(width))
            strip.store(words, packing.word(strip.load(source), indices))

    def unpack_task(b: Function, address: Value, task: Value, tasks: Value) -> None:
        job = JOB.at(address)
        words, mask = job["keys"].pointing_to(I64), _index_mask(job)
        for strip in strips(*abi.share(job["size"], task, tasks), width):
            strip.store(words, strip.load(words) & mask)

    refine = b.module.function("refine", VOID, [PTR, I64, I64, I64], cpu=b.cpu)
    _refine(refine, word, *refine.arguments)
    job.set(index_bits=_bit_length(size - 1), refine=b.address(refine))
    with each_batch(job, word, I64, begin, end) as (source, target, _):
        (rises, falls), ordered = trend(source, size, coding), b.label()
        with b.if_(~falls):
            for strip in strips(0, size, width):
                strip.store(target, strip.start + b.vector(I64, range(width)))
            b.goto(ordered)
        with b.if_(~rises):
            _reverse_runs(coding, source, target, size)
            b.goto(ordered)
        span = _survey(job, coding, source)
        with b.if_(span.to(U64) < b.min(2 * size, _COUNTED_SPAN).to(U64)):
            _count(_Packing(job, word, span.like(0)), source, target, size, span)
            b.goto(ordered)
        job.set(keys=target, dropped=_left_over(job, _bit_length(span)))
        run_tasks(job, pack_task, job["parts"])
        sort_keys(b, I64, job.address)
        run_tasks(job, unpack_task, job["parts"])
        b.place(ordered)


def _survey(job: Record, coding: Coding, source: Value) -> Value:
    """Find the least key, and the low bits that all share. Gives the span of the others."""
    b, first, width = source.b, source[0], lanes_of(source.b, source.pointee)
    key = coding.key(first)
    extremes, varying = Extremes(key, width), b.variable(0, key.type.vector(width))
    for strip in strips(0, job["size"], width):
        extremes.add(strip, keys := coding.key(strip.load(source, fill=first)))
        varying.value |= keys ^ key
    least, greatest = (x.to(I64) for x in extremes.result())
    shared = trailing_zeros(reduced("or", varying.value).to(I64) | 1 << 63)
    job.set(least=least, shared_bits=shared)
    return ((greatest - least).to(U64) >> shared.to(U64)).to(I64)


class _Packing:
    """A key loses the low bits that all keys share, and so many more as are `dropped`."""

    def __init__(self, job: Record, word: Type, dropped: Value) -> None:
        self._coding, self._shift = Coding(job, word), (job["shared_bits"] + dropped).to(U64)
        self._least, self._index_bits = job["least"], job["index_bits"]

    def kept(self, x: Value) -> Value:
        return ((self._coding.key(x).to(I64) - self._least).to(U64) >> self._shift).to(I64)

    def word(self, x: Value, index: Value) -> Value:
        """Any high bits that overflow are the same throughout the run."""
        return (self.kept(x) << self._index_bits | index) ^ (1 << 63)


def _left_over(job: Record, bits: Value) -> Value:
    """How many of a key's `bits` do not fit beside an index."""
    return bits.b.max(bits + job["index_bits"] - 64, 0)


def _index_mask(job: Record) -> Value:
    bits = job["index_bits"]
    return (bits.like(1) << bits) - 1


def _bit_length(x: Value) -> Value:
    return 64 - x.b.extern("llvm.ctlz.i64", I64, [I64, BOOL], x, False)


def _refine(
    b: Function, word: Type, address: Value, start: Value, end: Value, dropped: Value
) -> None:
    job, done = JOB.at(address), b.variable(start)
    source, words = job["source"].pointing_to(word), job["keys"].pointing_to(I64)
    mask, still_dropped = _index_mask(job), _left_over(job, dropped)
    packing = _Packing(job, word, still_dropped)
    for strip in strips(start, end - 1, lanes_of(b, I64)):
        ties = (strip.load(words) | mask).eq(strip.load(words + 1) | mask)
        places = strip.start + b.vector(I64, range(strip.width))
        with strip.each_place(ties & (places >= done.value)) as first, b.if_(first >= done.value):
            done.value = _end_of_run(words, first, end, mask)
            with b.loop(done.value, start=first) as i:
                index = words[i] & mask
                words[i] = packing.word(source[index], index)
            quicksort(b, I64, address, first, done.value, still_dropped)


def _end_of_run(words: Value, first: Value, end: Value, mask: Value) -> Value:
    b, shared = end.b, words[first] | mask
    place, found = b.variable(end), b.label()
    for strip in strips(first, end, lanes_of(b, I64)):
        with strip.each_place((strip.load(words) | mask).ne(shared)) as other:
            place.value = other
            b.goto(found)
    b.place(found)
    return place.value


def _reverse_runs(coding: Coding, source: Value, target: Value, size: Value) -> None:
    """For keys that never rise. Each run of equal ones goes to the mirror image of its place."""
    b, start, width = size.b, size.b.variable(0), lanes_of(size.b, I64)

    def end_run(end: Value) -> None:
        with b.loop(end, start=start.value) as i:
            target[size - end + i - start.value] = i
        start.value = end

    for strip in strips(0, size - 1, width):
        falls = coding.key(strip.load(source)).ne(coding.key(strip.load(source + 1))) & strip.mask
        with b.if_(count_of(falls).eq(width) & start.value.eq(strip.start)):
            start.value = end = strip.start + width
            (target + (size - end)).store(strip.start + b.vector(I64, range(width)[::-1]))
        with b.else_(), strip.each_place(falls) as last:
            end_run(last + 1)
    end_run(size)


def _count(packing: _Packing, source: Value, target: Value, size: Value, span: Value) -> None:
    """Its indices are clamped, as another thread may change the source."""
    b, width = size.b, lanes_of(size.b, I64)
    places, digits, total = b.array(I64, _COUNTED_SPAN), b.array(I64, BATCH), b.variable(0)

    @contextmanager
    def each_place() -> Iterator[tuple[Value, Value]]:
        with b.loop(size, step=BATCH) as start:
            count = b.min(size - start, BATCH)
            for strip in strips(0, count, width):
                strip.store(digits, packing.kept(strip.load(source + start)) & (_COUNTED_SPAN - 1))
            with b.loop(count) as i:
                yield start + i, places + digits[i]

    b.libc("memset", places, 0, (span + 1) * I64.size)
    with each_place() as (_, place):
        place[0] += 1
    with b.loop(span + 1) as digit:
        places[digit], total.value = total.value, total.value + places[digit]
    with each_place() as (i, place):
        place[0] = (at := place[0]) + 1
        target[b.min(at.to(U64), (size - 1).to(U64))] = i
