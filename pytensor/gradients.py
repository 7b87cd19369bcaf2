"""`pt.grad` and its kin, with JAX's meanings."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any

from ..ir import dtypes
from .core import trees
from .core.array import Array
from .core.backend import backend_of, tracing
from .core.number import Number
from .core.operands import tensor
from .inference import is_array
from .ops import op

_NUMBERS = (bool, int, float, complex)


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `f`, whose result is one real number.

    It is with respect to the argument at `argnums`, or is a tuple for several. Each may be a
    tensor, or a tuple, list or dict of them. If `f` `has_aux`, it returns `(value, aux)`, and this
    function `(gradient, aux)`.
    """
    return _transformed(_grad, f, argnums, has_aux)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the function gives what `f` returns, and then the gradient."""
    return _transformed(_value_and_grad, f, argnums, has_aux)


def vjp(f: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*args)`, and a function from a cotangent of that to a tuple with each argument's gradient.

    If `f` `has_aux`, it returns `(value, aux)`, and `aux` comes third.
    """
    if tracing.get():
        from .tracing.differentiation import Pullback

        pullback = Pullback(f, args, has_aux)
        return (pullback.value, pullback.gradients, *pullback.aux)

    def forward(*primals: Any) -> Any:
        return vjp(f, *primals, has_aux=has_aux)[::2]

    def backward(cotangent: Any, *primals: Any) -> Any:
        return vjp(f, *primals, has_aux=has_aux)[1](cotangent)

    args = trees.mapped(lambda x: x.copy() if hasattr(x, "copy") else x, args)
    value, *aux = _compiled(f, forward, args)
    return (value, lambda cotangent: _compiled(f, backward, (cotangent, *args)), *aux)


def stop_gradient(x: Any, /) -> Any:
    """A copy of `x` that counts as a constant in any gradient. It may be a tuple, list or dict."""
    return trees.mapped(_constant, x)


def _constant(x: Any) -> Any:
    """A Python number stays one, and so promotes nothing."""
    if isinstance(x, Number):
        return Number(x._backend, x.kind, _constant(x.value)) if isinstance(x.value, Array) else x
    if type(x) in _NUMBERS:
        return x
    source = tensor(x)
    return backend_of(source).with_gradient(source.astype(source.dtype), None)


def _transformed(
    transform: Callable[..., Any], f: Callable[..., Any], argnums: Any, has_aux: bool
) -> Callable[..., Any]:
    """A `partial`, as what checks an op's wheel and its random draws can see into one."""
    if not callable(f):
        raise TypeError(f"only a function has a gradient, got {type(f).__name__}")
    try:
        is_listed = isinstance(argnums, tuple | list)
        places = tuple(map(operator.index, argnums)) if is_listed else operator.index(argnums)
    except TypeError:
        raise TypeError(f"argnums is an integer or a tuple of them, got {argnums!r}") from None
    return update_wrapper(partial(transform, f, places, has_aux), f, updated=())


def _grad(f: Callable[..., Any], argnums: Any, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    value, gradient = _value_and_grad(f, argnums, has_aux, *args, **kwargs)
    return (gradient, value[1]) if has_aux else gradient


def _value_and_grad(
    f: Callable[..., Any], argnums: Any, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    places = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(-len(args) <= n < len(args) for n in places):
        raise TypeError(f"argnums is {argnums}, but the call has {len(args)} arguments by position")
    if len({n % len(args) for n in places}) < len(places):
        raise ValueError(f"an argument is repeated in argnums={argnums}")
    if not tracing.get():
        call = partial(_value_and_grad, f, argnums, has_aux)
        return _compiled(f, lambda args, kwargs: call(*args, **kwargs), (args, kwargs))
    from .tracing.differentiation import Pullback

    pullback = Pullback(f, args, has_aux, places, kwargs)
    if not isinstance(value := pullback.value, Array) or not _is_real_number(value):
        got = (
            f"{dtypes.name(value.dtype)} with {value.ndim} axes"
            if isinstance(value, Array)
            else type(value).__name__
        )
        raise TypeError(f"a gradient needs a function that gives one float, got {got}; use pt.vjp")
    gradients = pullback.gradients(1)
    gradient = gradients if isinstance(argnums, tuple) else gradients[0]
    return (value, *pullback.aux) if has_aux else value, gradient


def _is_real_number(x: Array) -> bool:
    return not x.ndim and dtypes.kind(x.dtype) == "f"


def _compiled(f: Callable[..., Any], function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Outside an op, a call becomes one, named after `f`. It takes the arrays and the numbers.

    It is traced each time, as what it captures may change.
    """
    given, forms = trees.leaves(args), list[Any]()
    places = [n for n, x in enumerate(given) if type(x) in _NUMBERS or is_array(x)]

    def flat(*arguments: Any) -> tuple[Any, ...]:
        traced = dict(zip(places, arguments, strict=True))
        forms[:] = [function(*trees.rebuilt(args, map(traced.get, range(len(given)), given)))]
        return tuple(trees.leaves(forms[0]))

    compiled = op(flat)
    compiled.__name__, compiled._location = getattr(f, "__name__", type(f).__name__), None
    results = compiled(*(given[n] for n in places))
    return trees.rebuilt(forms[0], results)
