"""Long builds: every core at work, and a progress bar if someone is watching."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from .. import settings

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_DELAY_SECONDS, _REDRAW_SECONDS = 1.0, 0.2
_WIDTH = 30


def in_parallel(
    label: str, work: Callable[[_Item], _Result], items: Sequence[_Item]
) -> list[_Result]:
    """`work` must spend its time in a subprocess."""
    pool, drawn = ThreadPoolExecutor(settings.usable_cores()), False
    try:
        futures = [pool.submit(work, item) for item in items]
        while True:
            timeout = _REDRAW_SECONDS if drawn else _DELAY_SECONDS
            done, pending = wait(futures, timeout, FIRST_EXCEPTION)
            if not pending or any(future.exception() for future in done):
                return [future.result() for future in futures]
            if drawn := bool(sys.stderr and sys.stderr.isatty()):
                bar = ("#" * (_WIDTH * len(done) // len(items))).ljust(_WIDTH)
                print(
                    f"\r{label} [{bar}] {len(done)}/{len(items)}",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
