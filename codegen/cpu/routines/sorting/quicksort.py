"""Quicksort of 32-bit or 64-bit keys, which is quickselect where only some ranks are wanted.

The pivot is the median of a sample. After a lopsided split it is halfway between the least key and
the greatest, so of any two splits one shrinks the range or halves the span of its keys. No input is
quadratic, and selection takes linear time.

While bits of the keys have been `dropped` to make room for indices, the indices do not count. Words
that differ only there stay together, and go to the job's `refine`.
"""

from __future__ import annotations

from .... import abi
from ....llvm import BOOL, I64, PTR, VOID, Function, Record, Struct, Type, Value
from ..library import in_library
from ..strips import Extremes, lanes_of, strips
from .jobs import JOB, MOST_TASKS, context_of, is_wanted, run_tasks
from .networks import capacity, sort_few, sort_vectors
from .partitioning import partition

_SAMPLE, _LOPSIDED, _POLLED_SIZE = 8, 16, 1 << 15
#: What `split` gives for a range that needs no more work.
_DONE = -1
#: The ranges that threads share. Each round splits range `n` into itself and range `n + tasks`.
_RANGES = Struct(job=PTR, starts=(I64, MOST_TASKS), ends=(I64, MOST_TASKS))


@in_library(VOID, PTR)
def sort_keys(b: Function, word: Type, address: Value) -> None:
    """All the job's keys. Their ranges double in rounds, until there are enough for its tasks."""
    job = JOB.at(address)
    with b.if_(job["parts"].eq(1)):
        quicksort(b, word, address, 0, job["size"], job["dropped"])
        b.return_()
    with b.if_(abi.is_stopped(context_of(job))):  # Some keys may not have been made.
        b.return_()

    def split_task(b: Function, data: Value, task: Value, tasks: Value) -> None:
        job, start, end = _range(data, task)
        middle = split(b, word, job.address, start[0], end[0], job["dropped"], False)
        start[tasks], end[tasks] = b.select(middle.eq(_DONE), end[0], middle), end[0]
        end[0] = b.max(middle, start[0])

    def sort_task(b: Function, data: Value, task: Value, tasks: Value) -> None:
        job, start, end = _range(data, task)
        quicksort(b, word, job.address, start[0], end[0], job["dropped"])

    ranges, count = _RANGES.local(b).set(job=address, starts=0, ends=job["size"]), b.variable(1)
    with b.while_(lambda: count.value < job["parts"]):
        run_tasks(job, split_task, count.value, ranges.address)
        count.value *= 2
    run_tasks(job, sort_task, count.value, ranges.address)


def _range(data: Value, task: Value) -> tuple[Record, Value, Value]:
    ranges = _RANGES.at(data)
    return JOB.at(ranges["job"]), ranges.field("starts") + task, ranges.field("ends") + task


@in_library(VOID, PTR, I64, I64, I64)
def quicksort(
    b: Function, word: Type, job: Value, first: Value, last: Value, dropped: Value
) -> None:
    """It recurses into the smaller part, so the stack stays shallow."""
    low, high, lopsided = b.variable(first), b.variable(last), b.variable(False, BOOL)
    with b.forever():
        start, end = low.value, high.value
        middle = split(b, word, job, start, end, dropped, lopsided.value)
        with b.if_(middle.eq(_DONE)):
            b.return_()
        left, right = middle - start, end - middle
        lopsided.value = b.min(left, right) * _LOPSIDED < end - start
        smaller = b.select(left < right, start, middle)
        quicksort(b, word, job, smaller, smaller + b.min(left, right), dropped)
        low.value = b.select(left < right, middle, start)
        high.value = b.select(left < right, end, middle)


@in_library(I64, PTR, I64, I64, I64, BOOL)
def split(
    b: Function, word: Type, address: Value, start: Value, end: Value, dropped: Value, halve: Value
) -> Value:
    """Partition a range into two parts that are not empty, and give the start of the second."""
    job, count, settled = JOB.at(address), end - start, b.label()
    keys = job["keys"].pointing_to(word) + start
    with b.if_((count < 2) | ~is_wanted(job, start, end)):
        b.return_(_DONE)
    with b.if_(count <= capacity(b, word)):
        sort_few(b, word, keys, keys, count)
        b.goto(settled)
    with b.if_(count >= _POLLED_SIZE, rare=True), b.if_(abi.poll(context_of(job))):
        b.return_(_DONE)
    shift = b.select(dropped > 0, job["index_bits"], 0).to(word)
    least, pivot, greatest = (b.variable(x >> shift) for x in _sample(keys, count))
    with b.if_(halve | least.value.eq(greatest.value)):
        low, high = (x >> shift for x in _extremes(keys, count))
        with b.if_(low.eq(high)):
            b.goto(settled)
        least.value = low
        pivot.value = b.select(halve, (low | high) - ((low ^ high) >> 1), pivot.value)
    b.return_(start + partition(keys, count, b.max(pivot.value, least.value + 1) << shift))
    b.place(settled)
    with b.if_(dropped > 0):
        b.call_pointer(job["refine"], VOID, address, start, end, dropped)
    return count.like(_DONE)


def _sample(keys: Value, count: Value) -> tuple[Value, Value, Value]:
    """The least, the middle and the greatest of some medians of three."""
    b, step, half = keys.b, count >> 2, _SAMPLE // 2
    x, y, z = ((keys + (n * step - half)).load(_SAMPLE) for n in (1, 2, 3))
    medians = b.max(b.min(x, y), b.min(b.max(x, y), z))
    low, high = sort_vectors([medians.shuffle(range(n, n + half)) for n in (0, half)])
    return low.lane(0), high.lane(0), high.lane(half - 1)


def _extremes(keys: Value, count: Value) -> tuple[Value, Value]:
    width = 2 * lanes_of(keys.b, keys.pointee)
    extremes = Extremes(keys[0], width)
    for strip in strips(0, count, width):
        extremes.add(strip, strip.load(keys))
    return extremes.result()
