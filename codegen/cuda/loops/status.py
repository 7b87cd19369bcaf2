"""How a nest on the GPU reports a failed check, and how it is told to end.

The status is one unsigned word for the whole call. A thread whose check fails lowers it to the
number of its step plus one, leaves a record in its own row of a table, and ends. Long loops poll
the status, and end once it is at most their own step: an earlier step has failed, or the host has
stored `CANCELLED`. So the error is the earliest step's, in whatever order the threads run.
"""

from __future__ import annotations

from typing import NamedTuple

from ....ir.dtypes import U64
from ....ir.expr import Symbol
from ....ir.shapes import Shape
from ...kernel_ir.nodes import Buffer, dense_buffer

STATUS = dense_buffer("status", "temporary", U64, (1,))
RUNNING, CANCELLED = -1, 0
LAPS_BETWEEN_POLLS = 64


class Failure(NamedTuple):
    """A record is its number, and then the values of its `symbols`."""

    error: str
    message: str
    sizes: Shape
    #: Those in `sizes` that only the thread knows.
    symbols: tuple[Symbol, ...]


class Failures(NamedTuple):
    kinds: list[Failure]
    #: A row for each thread, which holds its record.
    table: Buffer
