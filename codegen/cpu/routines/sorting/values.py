"""Sorts or partitions the elements of rows.

Elements become keys in the target, and elements again once those are in order. Narrow ones are
widened in scratch memory, or counted if the row is long.
"""

from __future__ import annotations

from collections.abc import Callable

from .... import abi
from ....llvm import BOOL, I32, I64, PTR, VOID, Function, Record, Type, Value
from ....scalar.ordering import bisect
from ..library import in_library
from ..strips import Strip, count_of, lanes_of, strips
from .jobs import BATCH, JOB, each_batch, run_job, run_tasks
from .keys import Coding, trend
from .networks import capacity, sort_few
from .partitioning import set_lanes_first
from .quicksort import sort_keys


def key_type(word: Type) -> Type:
    return word if word.bits >= 32 else I32


def counted_size(word: Type) -> int:
    """Narrow rows are counted from this size on, at which their keys outgrow the counts."""
    return 2 << word.bits


@in_library(VOID, PTR)
def sort_values(b: Function, word: Type, call: Value) -> None:
    def rows(b: Function, job: Record, begin: Value, end: Value) -> None:
        with b.if_(job["size"] <= capacity(b, key_type(word))):
            _short_rows(b, word, job, begin, end)
        with b.else_():
            _long_rows(b, word, job, begin, end)

    run_job(b, call, rows)


def _short_rows(b: Function, word: Type, job: Record, begin: Value, end: Value) -> None:
    """Each row goes to other memory, as its loads would wait for the last one's masked stores."""
    key, size = key_type(word), job["size"]
    keys, ordered = b.array(key, BATCH), b.array(key, BATCH)
    with each_batch(job, word, word, begin, end, together=True) as (source, target, count):
        ambiguous = _call(_encode, BOOL, job, source, keys, count)
        with b.loop(count, step=size) as start:
            sort_few(b, key, keys + start, ordered + start, size)
        _call(_decode, VOID, job, ordered, target, count)
        with b.if_(ambiguous), b.loop(count, step=size) as start:
            _call(_restore_ties, VOID, job, source + start, target + start, size)


def _long_rows(b: Function, word: Type, job: Record, begin: Value, end: Value) -> None:
    key, size, coding = key_type(word), job["size"], Coding(job, word)

    def encode_task(b: Function, address: Value, task: Value, tasks: Value) -> None:
        job = JOB.at(address)
        start, end = abi.share(job["size"], task, tasks)
        source, keys = job["source"].pointing_to(word), job["keys"].pointing_to(key)
        with b.if_(_call(_encode, BOOL, job, source + start, keys + start, end - start)):
            b.atomic("or", job.field("ambiguous"), 1)

    def decode_task(b: Function, address: Value, task: Value, tasks: Value) -> None:
        job = JOB.at(address)
        start, end = abi.share(job["size"], task, tasks)
        keys, target = job["keys"].pointing_to(key), job["target"].pointing_to(word)
        _call(_decode, VOID, job, keys + start, target + start, end - start)

    with each_batch(job, word, word, begin, end) as (source, target, _):
        (rises, falls), ordered = trend(source, size, coding), b.label()
        job["ambiguous"] = (coding.is_float & falls).to(I64)
        with b.if_(~falls):
            b.libc("memcpy", target, source, size * word.size)
            b.goto(ordered)
        with b.if_(~rises):
            _reverse(source, target, size)
            b.goto(ordered)
        if key != word:
            with b.if_(size >= counted_size(word)):
                _count(coding, source, target, size, job["scratch"].pointing_to(I64))
                b.goto(ordered)
        job.set(keys=target if key == word else job["scratch"], ambiguous=0, dropped=0)
        run_tasks(job, encode_task, job["parts"])
        sort_keys(b, key, job.address)
        run_tasks(job, decode_task, job["parts"])
        b.place(ordered)
        with b.if_(job["ambiguous"].ne(0) & job["rank_count"].eq(0)):
            _call(_restore_ties, VOID, job, source, target, size)


def _call(
    body: Callable[..., Value | None],
    returns: Type,
    job: Record,
    source: Value,
    target: Value,
    count: Value,
) -> Value:
    """`body(coding, source, target, count)`, out of line. The narrower of the two has elements."""
    word = min(source.pointee, target.pointee, key=lambda type: type.bits)

    def function(b: Function, address: Value, *arguments: Value) -> Value | None:
        return body(Coding(JOB.at(address), word), *arguments)

    return count.b.helper(body.__name__, returns, function, job.address, source, target, count)


def _encode(coding: Coding, source: Value, keys: Value, count: Value) -> Value:
    """Says whether any of the elements is ambiguous."""
    b, width = count.b, lanes_of(count.b, keys.pointee)
    ambiguous = b.variable(0, source.pointee.vector(width))
    for strip in strips(0, count, width):
        x = strip.load(source, fill=0)
        strip.store(keys, coding.encode(x).to(keys.pointee))
        ambiguous.value |= b.select(coding.is_ambiguous(x), x, 0)
    return ambiguous.value.ne(0).any() & coding.is_float


def _decode(coding: Coding, keys: Value, target: Value, count: Value) -> None:
    for strip in strips(0, count, lanes_of(count.b, keys.pointee)):
        strip.store(target, coding.decode(strip.load(keys).to(target.pointee)))


def _restore_ties(coding: Coding, source: Value, target: Value, size: Value) -> None:
    """Give the zeros and the NaNs of a sorted row the order that they have in its source."""
    b, word = size.b, source.pointee

    def start_of(x: int) -> Value:
        key = coding.key(b.const(word, x))
        return bisect(b, size.like(0), size, lambda at: coding.key(target[at]) < key)

    zeros, nans = b.variable(start_of(0)), b.variable(start_of(-1))
    for strip in strips(0, size, lanes_of(b, key_type(word))):
        x = strip.load(source, fill=1)
        for place, mask in (zeros, coding.is_zero(x)), (nans, coding.is_nan(x)):
            with b.if_(mask.any()):
                # It is clamped, as another thread may change the source.
                count = b.min(count_of(mask), size - place.value)
                ties = set_lanes_first(x.to(key_type(word)), mask).to(word)
                Strip(place.value, strip.width, count).store(target, ties)
                place.value += count


def _reverse(source: Value, target: Value, size: Value) -> None:
    """The last vector overlaps the one before it."""
    b, width = size.b, lanes_of(size.b, source.pointee)
    with b.loop(size, step=width) as i:
        start = b.min(i, size - width)
        mirrored = (source + (size - width - start)).load(width)
        (target + start).store(mirrored.shuffle(range(width)[::-1]))


def _count(coding: Coding, source: Value, target: Value, size: Value, counts: Value) -> None:
    b, word, place = size.b, source.pointee, size.b.variable(0)
    width, half = lanes_of(b, word), 1 << word.bits - 1
    b.libc("memset", counts, 0, 2 * half * I64.size)
    with b.loop(size) as i:
        counts[source[i].to(word.unsigned)] += 1
    with b.loop(half, start=-half) as key:
        x, start = coding.decode(key.to(word)), place.value
        place.value = end = start + counts[x.to(word.unsigned)]
        with b.if_(end + width <= size):  # The next values overwrite what goes beyond the end.
            with b.loop(end, start=start, step=width) as i:
                (target + i).store(x.splat(width))
        with b.else_():
            for strip in strips(start, end, width):
                strip.store(target, x.splat(width))
