"""The section that holds an artifact's blobs, and is verified nearly as fast as it is read."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from .. import settings
from . import files
from .elf import Data, Elf

if TYPE_CHECKING:
    from .pe import Pe

SECTION = ".weights"
#: The section's size is a multiple of this.
ROW_BYTES = 4096
#: The rows of a block.
_ROWS = 128
#: So many blocks are summed in one call. They stay in a cache between the two sums.
_BLOCKS = 4
#: One thread takes so much at a time.
_PART_BYTES = 8 << 20
#: These use up the bandwidth of most memory.
_MAX_THREADS = 8


def digest(file: Elf | Pe) -> bytes:
    """What stands for the section in the checksums. CRC-32 of it all would outlast a first call.

    Each block is a matrix of 64-bit words, which is summed along both axes. So damage goes unseen
    only if it cancels in each row and in each column. Stored checksums depend on all of this.
    """
    section = file.sections[SECTION]
    if section.size % ROW_BYTES:
        raise ValueError("it is damaged: its weights have the wrong size")
    stop, checksum = section.offset + section.size, 0

    def part(start: int) -> bytes:
        return b"".join(_sums(file.data, start, min(start + _PART_BYTES, stop)))

    for sums in _in_threads(part, range(section.offset, stop, _PART_BYTES)):
        checksum = zlib.crc32(sums, checksum)
    return struct.pack("<I", checksum)


def _sums(data: Data, start: int, stop: int) -> Iterator[bytes]:
    """Those of each block's rows, then those of its columns. The last block may be short."""
    for chunk in files.chunks(data, start, stop):
        rows = np.frombuffer(chunk, "<u8").reshape(-1, ROW_BYTES // 8)
        while height := min(len(rows), _ROWS):
            count = min(len(rows) // height, _BLOCKS)
            blocks, rows = rows[: count * height].reshape(count, height, -1), rows[count * height :]
            yield np.concatenate([blocks.sum(2), blocks.sum(1)], axis=1).tobytes()


def _in_threads(work: Callable[[int], bytes], items: range) -> list[bytes]:
    """As `ThreadPoolExecutor.map`, which takes longer to import than this takes to run.

    What a thread fails to do, perhaps for want of memory, is left to the caller's.
    """
    pending, done = iter(items), dict[int, bytes]()

    def share() -> None:
        with suppress(Exception):
            for item in pending:
                done[item] = work(item)

    if (count := min(len(items), _MAX_THREADS)) > 1:
        from threading import Thread

        helpers = []
        with suppress(RuntimeError, ValueError):  # A bad setting is for the runtime to report.
            for _ in range(min(count, settings.threads()) - 1):
                (helper := Thread(target=share)).start()
                helpers.append(helper)
        share()
        for helper in helpers:
            helper.join()
    return [done.get(item) or work(item) for item in items]
