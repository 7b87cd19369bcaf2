"""A compiled op as a Python callable. Plain calls stay in native code; the rest come here."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..ir import dtypes
from ..ir.errors import located
from . import arguments
from .arguments import Parameter
from .runtime import native


class Overload:
    def __init__(self, entry: Mapping[str, Any], address: int) -> None:
        self.address = address
        self.parameters = [Parameter(p["name"], p["dtype"], p["shape"]) for p in entry["arguments"]]
        self.results: int = len(entry["results"])
        self.returns_tuple: bool = entry["returns_tuple"]
        self.sized_by_data: bool = entry["sized_by_data"]
        codes = [
            dtypes.code(dtypes.parse(p.dtype)) if p.shape is None else 0 for p in self.parameters
        ]
        #: Its row in the table that `codegen.runtime.entry` reads.
        self.row = _words(address, len(codes), self.results, self.returns_tuple, *codes)


class CompiledOp:
    """`__call__` is a slot that holds a builtin function, so no Python frame lies on the way in."""

    __slots__ = ("__call__", "__dict__")
    __call__: Callable[..., Any]

    def __init__(self, name: str, entry: Mapping[str, Any], address: Callable[[str], int]) -> None:
        self.__name__, self.__doc__ = name, entry["doc"]
        self._overloads = [Overload(o, address(o["symbol"])) for o in entry["overloads"]]
        self.__call__ = self._entry(self._call)

    def __repr__(self) -> str:
        signatures = (", ".join(map(str, o.parameters)) for o in self._overloads)
        return f"<opkiln op {self.__name__}({' | '.join(signatures)})>"

    def _entry(self, fallback: Callable[..., Any]) -> Callable[..., Any]:
        """A native function that gives `fallback` every call which it cannot run as it stands."""
        return native.bind((b"".join(o.row for o in self._overloads) + _words(0), fallback))

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        name, tried, unbound = self.__name__, [], []
        for overload in self._overloads:
            names, named = [p.name for p in overload.parameters], dict(kwargs)
            out = None if "out" in names else named.pop("out", None)
            try:
                given = arguments.bind(name, names, args, named)
            except TypeError as error:
                unbound.append(error)
                continue
            values = [
                self._converted(*pair) for pair in zip(overload.parameters, given, strict=True)
            ]
            result = _run(name, overload, values, out)
            if result is not NotImplemented:
                return result
            tried.append((overload.parameters, list(map(_storage, values))))
        raise arguments.mismatch(name, tried) if tried else unbound[0]

    def _converted(self, parameter: Parameter, x: Any) -> Any:
        if parameter.shape is None:
            return arguments.python_number(x)
        try:
            return x if isinstance(x, native.TensorBase) else arguments.host_array(x)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise located(kind(error), f"{self.__name__}: {parameter.name}") from None


def _run(name: str, overload: Overload, values: list[Any], out: Any) -> Any:
    table = overload.row + _words(0)
    if out is None:
        return native.run(table, None, *values)
    outs = out if isinstance(out, tuple) else (out,)
    targets = [_writable(name, x) for x in outs]
    inputs = [array for array in map(_storage, values) if isinstance(array, np.ndarray)]
    usable = len(outs) == overload.results and not overload.sized_by_data
    direct = [
        x if _is_direct(x, [*inputs, *targets[:n], *targets[n + 1 :]]) else None
        for n, x in enumerate(targets)
    ]
    returned = native.run(table, tuple(direct) if usable else None, *values)
    if returned is NotImplemented:
        return returned
    if overload.sized_by_data:
        raise ValueError(f"{name}: out= cannot be used, as the result's size depends on the data")
    if not usable:
        raise ValueError(f"{name}: out= needs {overload.results} arrays, got {len(outs)}")
    results = list(map(_storage, returned if overload.returns_tuple else [returned]))
    for result, target in zip(results, targets, strict=True):
        if (result.dtype, result.shape) != (target.dtype.newbyteorder("="), target.shape):
            error = TypeError if result.shape == target.shape else ValueError
            wanted, got = arguments.described(result), arguments.described(target)
            raise error(f"{name}: out must be {wanted}, got {got}")
        if result is not target:
            target[...] = result
    return outs if overload.returns_tuple else outs[0]


def _writable(name: str, out: Any) -> Any:
    if not isinstance(out, np.ndarray | native.TensorBase):
        raise TypeError(
            f"{name}: out must be an ndarray or a Tensor, got {arguments.described(out)}"
        )
    array = np.asarray(_storage(out))
    if not array.flags.writeable:
        raise ValueError(f"{name}: out is read-only")
    return array


def _is_direct(target: Any, others: Sequence[Any]) -> bool:
    """Whether kernels can write straight to `target`. Otherwise the result is copied there."""
    plain = target.flags.c_contiguous and target.flags.aligned
    return bool(plain) and not any(np.may_share_memory(target, other) for other in others)


def _storage(x: Any) -> Any:
    return x._storage if isinstance(x, native.TensorBase) else x


def _words(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)
