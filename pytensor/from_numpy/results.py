"""Makes the result of a NumPy function what NumPy's is, whatever steps ours took to compute it.

That is a scalar or a 0-d array, in a layout from which a later reshape takes a view or a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.array import Array
from ..core.backend import TracingBackend, clock

#: Ours are NumPy's already, and their layouts are known better than the general rule would say.
_ALIKE = {
    *("array", "asanyarray", "asarray", "ascontiguousarray", "astype", "copy", "clip", "where"),
    *("empty_like", "full_like", "ones_like", "zeros_like", "imag", "real", "nonzero"),
    *("diag_indices", "ix_"),
}
#: These give a 0-d array, where the others give a scalar.
_ARRAYS = {
    *("broadcast_arrays", "broadcast_to", "cov", "empty", "expand_dims", "full", "isin", "ones"),
    *("ndarray", "pad", "roll", "select", "tensordot", "tile", "zeros"),
    *("unique_all", "unique_inverse"),
}
#: These may give another layout than C's, even for C-contiguous operands.
_ANY_LAYOUT = {
    *("argwhere", "cross", "einsum", "linalg.cross", "unravel_index"),
    *("nanpercentile", "nanquantile"),
}


def as_numpys(name: str, operands: Sequence[Any], compute: Callable[[], Any]) -> Any:
    start = next(clock)

    def finished(x: Any) -> Any:
        if isinstance(x, tuple | list):
            return getattr(x, "_make", type(x))(map(finished, x))
        trace = x._backend if isinstance(x, Array) else None
        if not isinstance(trace, TracingBackend) or name in _ALIKE:
            return x
        if trace.may_alias_older(x, start):
            return x if x.ndim or name != "einsum" else x[()]
        x = trace.as_result_of(x, None if name in _ANY_LAYOUT else [*_arrays(operands)])
        return x._as_array() if name in _ARRAYS else x._as_scalar()

    return finished(compute())


def _arrays(x: Any) -> Iterator[Any]:
    if isinstance(x, tuple | list):
        for item in x:
            yield from _arrays(item)
    elif isinstance(x, Array | np.ndarray):
        yield x
