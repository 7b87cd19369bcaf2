"""Arrays beside a page that cannot be touched, so that reading past them is a crash."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(x, at_end=True, writable=False):
    """A copy of `x` that ends at such a page, or else starts at one."""
    room = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    start = mmap.PAGESIZE + (room - x.nbytes if at_end else 0)
    copy = pages[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    copy.flags.writeable = writable
    allowed = mmap.PROT_READ | mmap.PROT_WRITE * writable
    for offset, length, rights in (0, len(pages), 0), (mmap.PAGESIZE, room, allowed):
        if _libc.mprotect(pages.ctypes.data + offset, length, rights):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    return copy


def margins(views):
    """The bytes that could be written around views of such copies, and between their elements."""
    rests = {id(x.base): x.base[mmap.PAGESIZE : -mmap.PAGESIZE].copy() for x in views}
    for x in (x for x in views if x.size):
        offset = x.ctypes.data - x.base.ctypes.data - mmap.PAGESIZE
        np.ndarray(x.shape, x.dtype, rests[id(x.base)], offset, x.strides).fill(0)
    return [rest.tobytes() for rest in rests.values()]
