"""An op called from an op. Its body is traced in place, after the checks that a call would make."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from ...aot.arguments import number_types, python_number, unboxed
from ...aot.interface import is_same
from ...aot.structures import builder, flattened
from ...ir import shapes
from ...ir.dtypes import U64
from ...ir.expr import Size, Symbol
from ...ir.signature import Batched, entry_text
from ...ir.sizes import all_of, eq, substitute
from ...ir.types import TensorType
from ..core import operands
from ..core.array import Array
from ..core.backend import current
from ..core.number import Number
from ..functions.manipulation import moveaxis
from ..variants import Variant
from .tracer import Traced


def inline(
    name: str,
    body: Callable[[Mapping[str, Any]], Any],
    variants: Sequence[Variant],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    errors: list[Exception] = []
    # A 0-d tensor is a number only if no overload takes it as a tensor.
    for as_number, variant in product((python_number, _unboxed), variants):
        try:
            given, out, axis = variant.case().bind(name, args, kwargs)
            if out is not None:
                raise TypeError(f"{name}: an op that another calls takes no out=")
            for own, value in variant.fixed.items():
                if not is_same(given[own], value):
                    raise ValueError(f"{name}: {own} must be {value!r}, got {given[own]!r}")
            for own, wanted in variant.types.items():
                x, is_batched = (
                    as_number(given[own]) if wanted.scalar else given[own],
                    own in variant.batched,
                )
                given[own] = (
                    _batched(name, own, wanted, x, axis, as_number is _unboxed)
                    if is_batched
                    else _fitted(name, own, wanted, x)
                )
            checks = _size_checks(name, variant, given)
        except (TypeError, ValueError) as error:
            errors.append(error)
            continue
        for condition, text, sizes in checks:
            current().require(condition, ValueError, text, *sizes)
        return _mapped(body, variant, given, axis) if variant.batched else _fresh(body(given))
    raise errors[len(variants)]


def inline_bare(body: Callable[[Mapping[str, Any]], Any], given: Mapping[str, Any]) -> Any:
    return _fresh(body(given))


def with_scalars(given: Mapping[str, Any], variant: Variant) -> dict[str, Any]:
    """For `T[...]` the function sees an element, which `+=` does not write through."""
    elements = (name for name in variant.batched if not variant.types[name].rank)
    return {**given, **{name: given[name].copy()._as_scalar() for name in elements}}


def _batched(op: str, name: str, wanted: TensorType, x: Any, axis: int, is_weak: bool) -> Array:
    """With its core last. If it `is_weak`, a Python number takes the wanted dtype."""
    is_weak &= (x.kind if isinstance(x, Number) else type(x)) in number_types(wanted.dtype)
    tensor = operands.as_dtype(x, wanted.dtype, current()) if is_weak else operands.tensor(x)
    if tensor.dtype != wanted.dtype or tensor.ndim < wanted.rank:
        error = ValueError if tensor.dtype == wanted.dtype else TypeError
        got = TensorType(tensor.dtype, tensor._shape)
        raise error(f"{op}: {name} must be {entry_text(Batched(wanted))}, got {got}")
    tensor = current().adopt(tensor)._viewable()
    return moveaxis(tensor, axis, -1) if wanted.rank == 1 else tensor


def _mapped(
    body: Callable[[Mapping[str, Any]], Any], variant: Variant, given: Mapping[str, Any], axis: int
) -> Any:
    """A loop for each batch axis."""
    backend, structures = current(), list[Any]()
    ends = {name: given[name].ndim - variant.types[name].rank for name in variant.batched}
    batch = shapes.broadcast(backend.require, (given[x]._shape[:end] for x, end in ends.items()))
    whole = {x: (*batch, *given[x]._shape[end:]) for x, end in ends.items()}
    first = {
        x: given[x] if given[x]._shape == shape else backend.expand(given[x], shape)
        for x, shape in whole.items()
    }

    def over(depth: int, tensors: Mapping[str, Array]) -> list[Array]:
        if depth == len(batch):
            leaves: list[Any] = []
            returned = body(with_scalars({**given, **tensors}, variant))
            structures[:] = [
                flattened(tuple(returned) if type(returned) is list else returned, leaves)
            ]
            return [backend.adopt(operands.tensor(x)) for x in leaves]

        def step(counter: Size, _: list[Array]) -> tuple[list[Array], list[Array]]:
            rows = {name: x[operands.as_number(counter), ...] for name, x in tensors.items()}
            return [], over(depth + 1, rows)

        return backend.for_loop(batch[depth], step, [], 0)[1]

    results, before = over(0, first), axis % (len(batch) + 1)
    after = range(before, len(batch))
    results = [moveaxis(x, [*after], [*range(-len(after), 0)]) for x in results]
    tensors, (structure,) = [_fresh(x) for x in results], structures
    return builder(structure)(tensors) if isinstance(structure, dict) else next(iter(tensors), None)


def _unboxed(x: Any) -> Any:
    if not isinstance(x, Traced) or x.ndim:
        return unboxed(x)
    return Number(x._backend, number_types(x.dtype)[-1], x.copy())


def _fresh(result: Any) -> Any:
    """As from a call, no result shares memory with an argument or with another result."""
    if type(result) is dict:
        return {key: _fresh(x) for key, x in result.items()}
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))(map(_fresh, result))
    return current().contiguous(result, True)._as_array() if isinstance(result, Array) else result


def _fitted(op: str, name: str, wanted: TensorType, x: Any) -> Array | Number:
    backend = current()
    if not wanted.scalar:
        tensor = operands.tensor(x)
        if (tensor.dtype, tensor.ndim) != (wanted.dtype, wanted.rank):
            error = ValueError if tensor.dtype == wanted.dtype else TypeError
            raise error(
                f"{op}: {name} must be {wanted}, got {TensorType(tensor.dtype, tensor._shape)}"
            )
        return backend.adopt(tensor)._viewable()
    kinds = number_types(wanted.dtype)
    if (x.kind if isinstance(x, Number) else type(x)) not in kinds:
        raise TypeError(f"{op}: {name} must be {wanted}, a Python number of that kind; got {x!r}")
    travelled = operands.as_dtype(x, wanted.dtype, backend)
    is_size = kinds[-1] in (bool, int) and wanted.dtype != U64
    return Number(backend, kinds[-1], operands.as_size(x) if is_size else travelled)


def _size_checks(
    op: str, variant: Variant, values: Mapping[str, Any]
) -> list[tuple[Size, str, shapes.Shape]]:
    """The conditions that the sizes must meet. Raises if one provably fails."""
    found = {name: getattr(values[name], "_shape", ()) for name in variant.types}
    pairs = {
        name: list(zip(x.shape, found[name][len(found[name]) - x.rank :], strict=True))
        for name, x in variant.types.items()
    }
    known = {
        w: s for row in reversed(pairs.values()) for w, s in reversed(row) if isinstance(w, Symbol)
    }
    checks = []
    for name, row in pairs.items():
        fits, shape = all_of(*(eq(substitute(w, known), s) for w, s in row)), found[name]
        wanted = entry_text(variant.entries[name])
        text = f"{op}: {name} must be {wanted}, got shape {shapes.holes(shape)}"
        shapes.require_now(fits, ValueError, text, *shape)
        checks.append((fits, text, shape))
    return checks
