"""NumPy's ufuncs, with their methods `reduce`, `accumulate`, `outer` and `at`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...ir import dtypes
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axis, converted, operand, promotes_as, tensor
from ..functions import assignment, products, reductions
from ..functions import elementwise as e
from ..functions.creation import asarray, zeros
from ..functions.loops import scan
from ..functions.manipulation import broadcast_arrays, broadcast_to, moveaxis, reshape
from ..functions.normalising import logsumexp
from ..functions.ranges import arange
from . import statistics, unbuffered
from .results import as_numpys
from .table import signature_of, unsupported, widened, with_options, writable

_Function = Callable[..., Any]

_RENAMED = {
    "absolute": "abs",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
    **{f"arc{x}": f"a{x}" for x in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}


def _in_f32(function: _Function) -> _Function:
    """NumPy computes on half floats in f32, and rounds once."""

    def rounded_once(x: Array) -> Array:
        return converted(function(converted(x, reductions.inexact_dtypes(x.dtype)[0])), x.dtype)

    return rounded_once


_radians = _in_f32(lambda x: x * (math.pi / 180))
_degrees = _in_f32(lambda x: x * (180 / math.pi))


@_in_f32
def _cbrt(x: Array) -> Array:
    """A step of Newton's method makes up for the rounding of 1/3."""
    root = e.copysign(abs(x) ** (1 / 3), x)
    result = e.where(e.isfinite(x) & (x != 0), root - (root - x / (root * root)) / 3, x)

    def steep() -> Array:
        """Unlike `abs`, a product with the sign has a slope at 0."""
        sign = e.copysign(1, backend_of(x).with_gradient(x, None))
        return sign * (sign * x) ** (1 / 3)

    return backend_of(x).with_gradient(result, steep)


def _fmod(x: Array, y: Array) -> Array:
    if x.dtype.kind in "iu":
        rest = x % y
        return e.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)
    rest = e.copysign(abs(x) % abs(y), x)
    return backend_of(x, y).with_gradient(rest, lambda: x - e.trunc(x / y) * y)


def _modf(x: Array) -> tuple[Array, Array]:
    fraction = e.copysign(e.where(e.isinf(x), 0, x - e.trunc(x)), x)
    return backend_of(x).with_gradient(fraction, lambda: x), e.trunc(x)


#: The ufuncs that have no counterpart in `pt`. Each gets tensors of the dtype of NumPy's loop.
_COMPOSITES: dict[str, _Function] = {
    "cbrt": _cbrt,
    "deg2rad": _radians,
    "degrees": _degrees,
    "divmod": divmod,
    "exp2": lambda x: 2**x,
    "fabs": e.abs,
    "float_power": e.pow,
    "fmax": lambda x, y: e.where((x >= y) | e.isnan(y), x, y),
    "fmin": lambda x, y: e.where((x <= y) | e.isnan(y), x, y),
    "fmod": _fmod,
    "heaviside": lambda x, y: e.where(x == 0, y, e.maximum(e.sign(x), 0)),
    "modf": _modf,
    "rad2deg": _degrees,
    "radians": _radians,
    "rint": e.round,
}
_PRODUCTS: dict[str, _Function] = {"matmul": products.matmul, "vecdot": products.vecdot}
_FROM_SCIPY: dict[str, _Function] = {"erf": e.erf, "expit": e.sigmoid}

_REDUCTIONS: dict[str, _Function] = {
    "add": statistics.sum,
    "multiply": statistics.prod,
    "maximum": statistics.max,
    "minimum": statistics.min,
    "fmax": statistics.nanmax,
    "fmin": statistics.nanmin,
    "logical_and": statistics.all,
    "logical_or": statistics.any,
    "logical_xor": lambda x, axis, keepdims=False: (
        reductions.count_nonzero(x, axis, keepdims=keepdims) % 2 == 1
    ),
    "logaddexp": lambda x, axis, keepdims=False: logsumexp(
        _in_loop_dtypes(np.exp, [x])[0], axis, keepdims=keepdims
    ),
}
_ACCUMULATIONS: dict[str, _Function] = {
    "add": reductions.cumulative_sum,
    "multiply": reductions.cumulative_prod,
}


def call(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """NumPy has checked the number of inputs, and has put `out` in a tuple."""
    own = getattr(np, ufunc.__name__, None) is ufunc
    name = f"np.{ufunc.__name__}" if own else f"the ufunc {ufunc.__name__}"
    options = {key: x for key, x in kwargs.items() if key != "subok"}
    if method == "outer":
        x, y = map(tensor, inputs)
        method, inputs = "__call__", [reshape(x, x._shape + (1,) * y.ndim), y]
    if method == "__call__":
        return _elementwise(name, ufunc, inputs, options)
    name = f"{name}.{method}"
    if method == "at" and ufunc.nin == 2 and ufunc.nout == 1 and _find(ufunc):
        target, key, values = inputs
        combine = partial(_applied, ufunc)
        return unbuffered.at(name, ufunc, combine, writable(name, target), key, values)
    if method == "at" and ufunc.nin == ufunc.nout == 1 and _find(ufunc):
        target, key = inputs
        return unbuffered.repeated(name, partial(_applied, ufunc), writable(name, target), key)
    table = {"reduce": _REDUCTIONS, "accumulate": _ACCUMULATIONS}.get(method, {})
    function = table.get(ufunc.__name__) if own else None
    if method == "accumulate" and not function and _find(ufunc):
        function = partial(_accumulated, ufunc)
    if not function:
        raise unsupported(name)
    return _reduced(name, function, tensor(inputs[0]), options)


def _applied(ufunc: np.ufunc, *operands: Array) -> Any:
    return call(ufunc, "__call__", operands, {})


def _reduced(name: str, function: _Function, x: Array, options: dict[str, Any]) -> Any:
    (out,), axis = options.pop("out", [None]), options.pop("axis", 0)
    if options.get("dtype") is None:
        options.pop("dtype", None)
        if out is not None:
            x = widened(x, writable(name, out))
            if "dtype" in signature_of(function).parameters:
                options["dtype"] = x.dtype
    result = as_numpys(name, [x], partial(with_options, name, function, [x, axis], options))
    return result if out is None else assignment.update(writable(name, out), name, result)


def _accumulated(ufunc: np.ufunc, x: Array, axis: int) -> Array:
    along, operands = as_axis(axis, x.ndim), (None, x.dtype, None)
    rows = moveaxis(converted(x, ufunc.resolve_dtypes(operands, reduction=True)[0]), along, 0)

    def step(carry: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        position, row = item
        carry = e.where(position == 0, row, _applied(ufunc, carry, row))
        return carry, carry

    _, results = scan(step, zeros(rows._shape[1:], rows.dtype), (arange(rows.shape[0]), rows))
    return moveaxis(results, 0, along)


def _elementwise(name: str, ufunc: np.ufunc, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    function = _find(ufunc)
    if function is None:
        raise unsupported(name)
    outs, where = options.pop("out", [None] * ufunc.nout), options.pop("where", True)
    dtype, casting = options.pop("dtype", None), options.pop("casting", "same_kind")
    order = options.pop("order", None) or "K"
    if dtype is not None or casting != "same_kind" or ufunc.__name__ in _COMPOSITES | _FROM_SCIPY:
        inputs = _in_loop_dtypes(ufunc, inputs, dtype, casting)
    results = with_options(name, function, inputs, options)
    results = [
        _fresh(result, where, order) if out is None else _written(name, out, result, where, casting)
        for result, out in zip(results if ufunc.nout > 1 else [results], outs, strict=True)
    ]
    return tuple(results) if ufunc.nout > 1 else results[0]


def _find(ufunc: np.ufunc) -> _Function | None:
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return (_COMPOSITES | _PRODUCTS).get(name) or getattr(e, _RENAMED.get(name, name), None)
    is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    return _FROM_SCIPY.get(name) if is_scipys else None


def _in_loop_dtypes(
    ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
) -> list[Array]:
    operands = [operand(x) for x in inputs]
    wanted = None if dtype is None else dtypes.supported(dtype)
    signature: Any = (None,) * ufunc.nin + (wanted,) * ufunc.nout
    kinds: Any = [promotes_as(x) for x in operands]
    if all(isinstance(kind, type) for kind in kinds):
        kinds = map(np.dtype, kinds)
    given = (*kinds, *[None] * ufunc.nout)
    loop = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    return [asarray(x, dtype) for x, dtype in zip(operands, loop, strict=False)]


def _fresh(result: Array, where: Any, order: str) -> Array:
    """With no `out`, the elements that `where` skips hold anything, but its shape counts."""
    result = result if where is True else broadcast_arrays(result, where)[0].copy()
    return (result if order == "K" else result._backend.as_result_of(result, None))._as_scalar()


def _written(name: str, out: Any, result: Array, where: Any, casting: Any) -> Array:
    target = writable(name, out)
    assignment.check_cast(name, result.dtype, target, casting)
    result = broadcast_to(converted(result, target.dtype), target._shape)
    if where is not True:
        result = e.where(statistics.mask_for(target, where), result, target)
    return assignment.update(target, name, result)
