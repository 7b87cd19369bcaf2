"""An op called from an op. Its body is traced in place, after the checks that a call would make."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from ...aot.arguments import bind, number_types, python_number, unboxed
from ...ir import shapes
from ...ir.dtypes import U64
from ...ir.expr import Size
from ...ir.sizes import all_of, eq
from ...ir.types import TensorType
from ..core import operands
from ..core.array import Array
from ..core.backend import current
from ..core.number import Number
from .tracer import Traced


def inline(
    name: str,
    body: Callable[..., Any],
    overloads: Sequence[Mapping[str, TensorType]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    errors: list[Exception] = []
    # A 0-d tensor is a number only if no overload takes it as a tensor.
    for as_number, parameters in product((python_number, _unboxed), overloads):
        try:
            given = bind(name, list(parameters), args, kwargs)
            values = [
                _fitted(name, own, wanted, as_number(x) if wanted.scalar else x)
                for (own, wanted), x in zip(parameters.items(), given, strict=True)
            ]
            checks = _size_checks(name, parameters, values)
        except (TypeError, ValueError) as error:
            errors.append(error)
            continue
        for condition, text, sizes in checks:
            current().require(condition, ValueError, text, *sizes)
        return _fresh(body(*values))
    raise errors[len(overloads)]


def _unboxed(x: Any) -> Any:
    if not isinstance(x, Traced) or x.ndim:
        return unboxed(x)
    return Number(x._backend, number_types(x.dtype)[-1], x.copy())


def _fresh(result: Any) -> Any:
    """As from a call, no result shares memory with an argument or with another result."""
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
    op: str, parameters: Mapping[str, TensorType], values: Sequence[Array | Number]
) -> list[tuple[Size, str, shapes.Shape]]:
    """The conditions that the sizes must meet. Raises if one provably fails."""
    known: dict[Size, Size] = {}
    checks = []
    for (name, wanted), x in zip(parameters.items(), values, strict=True):
        shape = x._shape if isinstance(x, Array) else ()
        pairs = zip(wanted.shape, shape, strict=True)
        fits = all_of(
            *(eq(w if isinstance(w, int) else known.setdefault(w, s), s) for w, s in pairs)
        )
        text = f"{op}: {name} must be {wanted}, got shape {shapes.holes(shape)}"
        shapes.require_now(fits, ValueError, text, *shape)
        checks.append((fits, text, shape))
    return checks
