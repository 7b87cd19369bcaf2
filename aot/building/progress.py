"""Long builds: every core at work, and a line that says how far they are if someone is watching."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from .. import settings

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_DELAY_SECONDS, _REDRAW_SECONDS = 1.0, 0.2
_WIDTH = 30
_ERASE = "\r\x1b[K"

#: What hears of each stage that this thread's build reaches.
listener = ContextVar[Callable[[str], None] | None]("listener", default=None)


def report(stage: str) -> None:
    if hear := listener.get():
        hear(stage)


@contextmanager
def shown(label: str, stage: str) -> Iterator[None]:
    """On a terminal, with the time so far. Within another such block, it is just a stage."""
    if listener.get() or not (sys.stderr and sys.stderr.isatty()):
        report(stage)
        yield
        return
    stages, ended, start = [stage], threading.Event(), time.monotonic()

    def draw() -> None:
        if ended.wait(_DELAY_SECONDS):
            return
        while not ended.is_set():
            line = f"{label} {stages[-1]}, {time.monotonic() - start:.0f} s"
            print(_ERASE + line, end="", file=sys.stderr, flush=True)
            ended.wait(_REDRAW_SECONDS)
        print(_ERASE, end="", file=sys.stderr, flush=True)

    (drawer := threading.Thread(target=draw)).start()
    token = listener.set(stages.append)
    try:
        yield
    finally:
        listener.reset(token)
        ended.set()
        drawer.join()


def in_parallel(
    label: str, work: Callable[[_Item], _Result], items: Sequence[_Item]
) -> list[_Result]:
    """`work` must spend its time in a subprocess. A lone item shows its stages instead of a bar."""

    def bar(done: int) -> str:
        return f"[{'#' * (_WIDTH * done // len(items)):{_WIDTH}}] {done}/{len(items)}"

    if len(items) < 2:
        return [*map(work, items)]
    pool = ThreadPoolExecutor(settings.usable_cores())
    try:
        with shown(label, bar(0)):
            futures = [pool.submit(work, item) for item in items]
            pending = set(futures)
            while pending:  # A moment at a time, as on Windows Ctrl-C does not end a wait.
                done, pending = wait(pending, _REDRAW_SECONDS, FIRST_COMPLETED)
                for future in done:
                    future.result()
                    report(bar(len(items) - len(pending)))
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
