"""The section that holds an artifact's blobs, and is verified nearly as fast as it is read."""

from __future__ import annotations

import struct
import zlib

import numpy as np

from . import files
from .elf import Elf

SECTION = ".weights"
#: The section's size is a multiple of this.
ROW_BYTES = 4096
#: Few enough to stay in a cache between the two sums.
_ROWS = 128


def digest(file: Elf) -> bytes:
    """What stands for the section in the checksums. CRC-32 of it all would outlast a first call.

    Each block is a matrix of 64-bit words, which is summed along both axes. So damage goes unseen
    only if it cancels in each row and in each column. Stored checksums depend on all of this.
    """
    section, checksum = file.sections[SECTION], 0
    if section.size % ROW_BYTES:
        raise ValueError("it is damaged: its weights have the wrong size")
    for chunk in files.chunks(file.data, section.offset, section.offset + section.size):
        rows = np.frombuffer(chunk, "<u8").reshape(-1, ROW_BYTES // 8)
        for start in range(0, len(rows), _ROWS):
            for axis in 1, 0:
                checksum = zlib.crc32(rows[start : start + _ROWS].sum(axis), checksum)
    return struct.pack("<I", checksum)
