"""Powers with a known exponent that a square root and a division or two make several times faster.

None rounds more than three times, so each keeps within the bound of `pow`. No step leaves the range
of floats unless the result does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ...ir.dtypes import F32, F64
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Const, Node

_times, _over = partial(k.apply, "multiply"), partial(k.apply, "divide")

#: From a base that is not negative, its square root, and 1.
_HALF_INTEGERS: dict[complex, Callable[[Node, Node, Node], Node]] = {
    1.5: lambda x, root, one: _times(x, root),
    2.5: lambda x, root, one: _times(_times(x, root), x),
    -0.5: lambda x, root, one: _over(one, root),
    -1.5: lambda x, root, one: _over(_over(one, root), x),
}


def power(x: Node, y: Node) -> Node:
    if not isinstance(y, Const) or x.dtype not in (F32, F64) or y.value not in _HALF_INTEGERS:
        return k.apply("pow", x, y)
    # As C99 has it, -0.0 and -inf give what their magnitudes do.
    is_least = k.apply("equal", x, k.const(x.dtype, -math.inf))
    base = k.apply(
        "where", is_least, k.const(x.dtype, math.inf), k.apply("add", x, k.const(x.dtype, 0))
    )
    return _HALF_INTEGERS[y.value](base, k.apply("sqrt", base), k.const(x.dtype, 1))
