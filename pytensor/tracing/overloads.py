"""Traces the function of an op for one of its signatures."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ...aot.interface import encoded
from ...ir.errors import Location
from ...ir.expr import Size, Symbol, symbol, symbols_of
from ...ir.graph import Func, Gradient
from ...ir.shapes import holes
from ...ir.signature import entry_text, size_text
from ...ir.sizes import eq, maximum
from ...ir.slices import Span
from ..core.backend import current
from ..variants import Variant
from .draws.watch import refusing_draws
from .flow.entry import with_control_flow
from .functions import trace
from .inlining import with_scalars


def trace_variant(
    name: str,
    function: Callable[..., Any],
    body: Callable[[Mapping[str, Any]], Any],
    variant: Variant,
    location: Location | None,
    has_grad: bool = False,
) -> Func:
    """`body` calls `function` with the arguments of those names. It sees no batch axes."""
    stand_ins = _stand_ins(variant)

    def run(*values: Any) -> Any:
        given = dict(zip(variant.types, values, strict=True))
        for key in given if stand_ins else ():
            given[key] = _as_declared(key, given[key], variant, stand_ins)
        given = with_scalars(given, variant) | variant.fixed
        return body({key: given[key] for key in variant.entries})

    types = {
        key: x._replace(shape=tuple(stand_ins.get(n, n) for n in x.shape))
        for key, x in variant.types.items()
    }
    reach = partial(function, *variant.fixed.values()) if variant.fixed else function
    differentiate = partial(_gradient, variant) if has_grad else None
    tracing = partial(trace, name, refusing_draws(run, reach), types, location, differentiate)
    func = with_control_flow(tracing, function, any(map(callable, variant.fixed.values())))
    return replace(func, interface={**_interface(variant, stand_ins), **func.interface})


def _gradient(variant: Variant, func: Func) -> Gradient | None:
    from ...ir.gradients.passes import gradient_of

    return gradient_of(func, variant.batched)


def in_layout(core: Func, variant: Variant, columns: bool) -> Func:
    """With the two batch axes that its machine code has, if any."""
    if not variant.batched:
        return core
    from ...ir.batching import batched

    batch = {"arguments": variant.batched, "columns": columns}
    func = batched(core, variant.batched, columns)
    gradient = None if columns else core.gradient
    return replace(func, interface={**core.interface, "batch": batch}, gradient=gradient)


def _stand_ins(variant: Variant) -> dict[Size, Symbol]:
    """A size of its own for each expression, as the IR's arguments have only names and numbers."""
    sizes = [n for x in variant.types.values() for n in x.shape]
    prefix = "size" + "_" * max((len(x.text) for x in symbols_of(*sizes)), default=0)
    expressions = dict.fromkeys(n for n in sizes if not isinstance(n, int | Symbol))
    return {size: symbol(f"{prefix}{n}") for n, size in enumerate(expressions)}


def _as_declared(name: str, x: Any, variant: Variant, stand_ins: Mapping[Size, Symbol]) -> Any:
    backend, shape = current(), variant.types[name].shape
    for axis, size in enumerate(shape):
        if size in stand_ins:
            names = sorted(symbols_of(size), key=str)
            known = " and ".join(f"{y} is {{}}" for y in names)
            wanted = entry_text(variant.entries[name])
            text = f"{name} must be {wanted}, got shape {holes(x._shape)}; {known}"
            backend.require(eq(stand_ins[size], size), ValueError, text, *x._shape, *names)
            x = backend.slice(x, axis, Span(0, 1, maximum(size, 0)))
    return x


def _interface(variant: Variant, stand_ins: Mapping[Size, Symbol]) -> dict[str, Any]:
    interface: dict[str, Any] = {}
    if variant.can_be_spelt and (variant.fixed or variant.batched):
        interface["declared"] = str(variant)
    if variant.can_be_spelt and variant.fixed:
        interface |= {"parameters": [*variant.entries], "fixed": variant.fixed}
    if stand_ins:
        interface["sizes"] = {x.text: size_text(size) for size, x in stand_ins.items()}
    for name, default in variant.defaults.items():
        with suppress(TypeError, ValueError):  # No entry could take it, so it must be passed.
            value = encoded(default)
            interface.setdefault("defaults", {})[name] = value
    return interface
