"""What the functions of one sort share, and how threads share its work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .... import abi
from ....llvm import I64, PTR, VOID, Function, Record, Struct, Type, Value, pointer
from ...tasks import Number, Numbers, tasks_for_keys
from ..strips import Extremes, strips

#: The words that the host gives. `stride` is the step from one row of the source to the next.
#: Each task has `scratch_bytes` of its own. `flip`, `signs` and `limit` are a `Coding`.
CALL: dict[str, Type] = {
    **dict.fromkeys(["context", "source", "target", "scratch"], PTR),
    "ranks": pointer(I64),
    **dict.fromkeys(
        ["rank_count", "rows", "size", "stride", "tasks", "parts", "scratch_bytes"], I64
    ),
    **dict.fromkeys(["flip", "signs", "limit"], I64),
}
#: Each task has a copy, whose `source` and `target` are the row that it has come to.
JOB = Struct(
    **CALL,
    first_rank=I64,
    last_rank=I64,
    keys=PTR,
    # For values: whether the row has equal elements with different bits.
    ambiguous=I64,
    # For positions: how a key and an index are packed into a word, and the function that
    # orders the words of a range by the bits of their keys that did not fit.
    least=I64,
    shared_bits=I64,
    index_bits=I64,
    dropped=I64,
    refine=PTR,
)

#: The most tasks that share the rows, and that share one row.
MOST_TASKS = 64
_DOUBLINGS = [1 << n for n in range(MOST_TASKS.bit_length() - 1)]
_MANY_ROWS, _PART_LENGTH = 8, 1 << 14
#: Beyond so many ranks, all the places from the first to the last are put in order.
_MOST_RANKS = 64
#: The elements of short rows that become keys together.
BATCH = 1024


def context_of(job: Record) -> Record:
    return abi.CONTEXT.at(job["context"])


def shares(rows: Number, size: Number, n: Numbers) -> tuple[Number, Number]:
    """The tasks that share the rows, and those that share each row. One of the two is 1.

    The latter are a power of two.
    """
    parts = 1 + sum(n.whole(size >= 2 * count * _PART_LENGTH) * count for count in _DOUBLINGS)
    is_long = n.whole((rows < _MANY_ROWS) & (parts >= 2 * rows))
    tasks = n.min(n.min(tasks_for_keys(rows * size // 4, n), MOST_TASKS), rows)
    return n.max(tasks * (1 - is_long), 1), n.max(parts * is_long, 1)


def run_job(
    b: Function, call: Value, body: Callable[[Function, Record, Value, Value], None]
) -> None:
    """Have threads run `body(b, job, begin, end)` on ranges of the rows."""
    job = JOB.local(b)
    b.libc("memcpy", job.address, call, len(CALL) * I64.size)
    job.set(first_rank=0, last_rank=job["size"])
    with b.if_(job["rank_count"] > 0):
        extremes = Extremes(job["ranks"][0], 4)
        for strip in strips(0, job["rank_count"], 4):
            extremes.add(strip, strip.load(job["ranks"]))
        job["first_rank"], job["last_rank"] = extremes.result()

    def rows_task(b: Function, shared: Value, task: Value, tasks: Value) -> None:
        own = JOB.local(b)
        b.libc("memcpy", own.address, shared, JOB.size)
        own["scratch"] += task * own["scratch_bytes"]
        body(b, own, *abi.share(own["rows"], task, tasks))

    run_tasks(job, rows_task, job["tasks"])


def run_tasks(
    job: Record, body: Callable[..., None], tasks: Value, data: Value | None = None
) -> None:
    """Run `body(b, data, task, tasks)` for each task. The data is the job, unless it is given."""
    b = tasks.b
    if (name := body.__name__) not in b.module.functions:
        task = b.module.function(name, VOID, abi.TASK_PARAMETERS, cpu=b.cpu)
        body(task, *task.arguments)
    abi.run_tasks(b, context_of(job), b.address(name), job.address if data is None else data, tasks)


def is_wanted(job: Record, start: Value, end: Value) -> Value:
    """Whether one of those places must get the element that a sort would put there."""
    b, count = start.b, job["rank_count"]
    wanted = b.variable((start <= job["last_rank"]) & (end > job["first_rank"]))
    with b.if_(wanted.value & (count > 2) & (count <= _MOST_RANKS)):
        wanted.value = False
        with b.loop(count) as n:
            wanted.value |= (job["ranks"][n] >= start) & (job["ranks"][n] < end)
    return wanted.value


@contextmanager
def each_batch(
    job: Record, word: Type, result: Type, begin: Value, end: Value, together: bool = False
) -> Iterator[tuple[Value, Value, Value]]:
    """A loop over rows, which gives their source, their target and their number of elements.

    With `together`, a step takes as many as fit in a batch, if there are no gaps between them.
    """
    b, size, stride = end.b, job["size"], job["stride"]
    source, target = job["source"].pointing_to(word), job["target"].pointing_to(result)
    step = b.select(stride.eq(size), size.like(BATCH) // size, 1) if together else size.like(1)

    def poll() -> None:
        with b.if_(abi.poll(context_of(job))):
            b.return_()

    countdown = abi.Countdown(b, poll)
    with b.loop(end, start=begin, step=step) as row:
        count = b.min(step, end - row) * size
        job.set(source=source + row * stride, target=target + row * size)
        yield source + row * stride, target + row * size, count
        countdown.spend((count >> 4) + 1)
