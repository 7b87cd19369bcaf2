"""One array in every layout that NumPy allows."""

import numpy as np
from guarded import guarded


def layouts(x):
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    field = np.zeros(x.shape, [("pad", "u1"), ("x", x.dtype)])["x"]
    unaligned[...] = field[...] = x
    return {
        "read-only, before a guard page": guarded(x),
        "after a guard page": guarded(x, at_end=False),
        "strided": x.repeat(3, -1)[..., ::3],
        "spaced rows": x.repeat(2, 1)[:, ::2],
        "reversed": np.flip(np.flip(x).copy()),
        "reversed rows": x[::-1].copy()[::-1],
        "fortran": np.asfortranarray(x),
        "broadcast rows": np.broadcast_to(x[:, :1], x.shape),
        "broadcast element": np.broadcast_to(x[0, 0, 0], x.shape),
        "overlapping": np.lib.stride_tricks.as_strided(x, strides=[x.itemsize] * 3),
        "unaligned": unaligned,
        "field": field,
        "byte-swapped": x.astype(x.dtype.newbyteorder()),
    }
