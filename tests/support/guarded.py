"""Arrays beside a page that cannot be touched, so that reading past them is a crash."""

import ctypes
import mmap
import sys

import numpy as np


def _protect(address, length, readable, writable):
    address, length = ctypes.c_void_p(address), ctypes.c_size_t(length)
    if sys.platform == "win32":
        rights, before = 1 << readable + writable, ctypes.byref(ctypes.c_uint())
        assert not length.value or ctypes.windll.kernel32.VirtualProtect(
            address, length, rights, before
        )
    else:
        rights = mmap.PROT_READ * readable | mmap.PROT_WRITE * writable
        assert not ctypes.pythonapi.mprotect(address, length, rights)


def guarded(x, at_end=True, writable=False):
    """A copy of `x` that ends at such a page, or else starts at one."""
    room = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    start = mmap.PAGESIZE + (room - x.nbytes if at_end else 0)
    copy = pages[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    copy.flags.writeable = writable
    _protect(pages.ctypes.data, len(pages), False, False)
    _protect(pages.ctypes.data + mmap.PAGESIZE, room, True, writable)
    return copy


def margins(views):
    """The bytes that could be written around views of such copies, and between their elements."""
    rests = {id(x.base): x.base[mmap.PAGESIZE : -mmap.PAGESIZE].copy() for x in views}
    for x in (x for x in views if x.size):
        offset = x.ctypes.data - x.base.ctypes.data - mmap.PAGESIZE
        np.ndarray(x.shape, x.dtype, rests[id(x.base)], offset, x.strides).fill(0)
    return [rest.tobytes() for rest in rests.values()]
